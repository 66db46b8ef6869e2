#include "man_page.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "base/version.hpp"
#include "commands.hpp"
#include "job_options.hpp"

namespace trainplan::app {
namespace {

std::string roff(std::string_view text) {
  return replace_all(replace_all(replace_all(text, "\\", "\\e"), "-", "\\-"), "`", "");
}

std::string roff_options(std::span<const Option> options) {
  std::string out;
  for (const Option& option : options) {
    const std::string letter = contains(option.name, ",") ? fmt::format("\\-{}, ", option.name.back()) : "";
    const std::string value = option.value_name.empty() ? "" : fmt::format(" \\fI{}\\fR", option.value_name);
    const std::string choices = option.choices.empty() ? "" : ": " + replace_all(option.choices, " ", ", ");
    out += fmt::format(".TP\n\\fB{}\\-\\-{}\\fR{}\n{}{}\n", letter, roff(long_name(option)), value, roff(option.help),
                       choices);
  }
  return out;
}

}  // namespace

std::string man_page() {
  std::string out = fmt::format(
    ".TH TRAINPLAN 1 \"\" \"trainplan {}\"\n.SH NAME\n"
    "trainplan \\- validate and plan Megatron and MindSpeed training launches\n.SH SYNOPSIS\n",
    version());
  for (const Command& command : all_commands()) {
    out += fmt::format(".B trainplan {}\n{}\n.br\n", command.name, roff(command.usage().operands));
  }
  out += ".SH COMMANDS\nWhere an option lists its choices, the first is the default.\n";
  for (const Command& command : all_commands()) {
    const Usage usage = command.usage();
    out += fmt::format(".SS {}\n{}\n", command.name, roff(usage.description));
    for (const auto& group : usage.options) {
      out += group.data() == job_options().data() ? "" : roff_options(group);
    }
    out += fmt::format(".PP\n.nf\n{}.fi\n", roff(usage.examples));
  }
  return out + ".SH JOB OPTIONS\nEvery command that reads a launch takes these.\n" + roff_options(job_options()) +
         R"(.SH EXIT STATUS
.TP
.B 0
Clean.
.TP
.B 1
Problems were found, a verification failed, or nothing fits.
.TP
.B 2
Could not check: a usage mistake, an unreadable file, no launch in a named file, or no device.
.TP
.B 3
A bug in trainplan.
.SH FILES
.TP
.I .trainplan.yaml
A project's stack, ignored rules, and the features and flags of its fork. The nearest one in the input's folder or above applies.
.SH ENVIRONMENT
.TP
.B NO_COLOR
Turns colour off. No variable of trainplan's own environment changes a result; a job's are given with \-\-env.
)";
}

}  // namespace trainplan::app
