#include <algorithm>

#include "base/ascii.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "report/common/redactor.hpp"
#include "report/plan/formats.hpp"

namespace trainplan {
namespace {

std::string shell_name(const std::string& name) {
  if (!is_variable_name(name)) {
    throw Error(fmt::format("a shell cannot export a variable named '{}'", abridged(name)));
  }
  return name;
}

void refuse_unknown_word(const Word& word) {
  if (!word.is_known()) {
    throw Error(fmt::format("the command cannot be written, because the word '{}' is unknown; that needs {}",
                            abridged(word.text), word.needs));
  }
}

}  // namespace

std::string plan_as_shell(const Plan& plan) {
  if (!plan.launch) {
    throw Error(
      "the command cannot be written without a world size; give --world-size N, or --nodes and --devices-per-node");
  }
  const LaunchCommand& command = *plan.launch;
  const Launch& launch = *plan.checked->job->launch;
  const Redactor redactor(launch);

  std::string out = "#!/bin/sh\n";
  for (const std::string& name : command.inherit_env) {
    out += fmt::format("# {} must come from this node's environment.\n", shell_name(name));
  }
  for (const auto& [name, value] : command.env) {
    out += fmt::format("export {}={}\n", shell_name(name), redactor.shell_word(value));
  }
  out += "exec";
  for (const std::string& word : command.launcher) {
    out += " " + redactor.shell_word(word);
  }
  if (!command.has_master) {
    out += R"( --master_addr "${MASTER_ADDR:?the address of node 0}")";
  }
  if (const auto rank = command.rank_to_start()) {
    out += fmt::format(" --node_rank {}", *rank);
  } else {
    out += R"( --node_rank "${NODE_RANK:?the rank of this node}")";
  }
  if (launch.entry) {
    refuse_unknown_word(*launch.entry);
  }
  out += " \\\n  " + redactor.shell_word(command.entry);
  for (const Word& word : launch.argv) {
    refuse_unknown_word({redactor.text(word.text), word.state, {}, {}, {}, word.needs});
    out += (word.text.starts_with("--") ? " \\\n  " : " ") + redactor.shell_word(word.text);
  }
  return out + "\n";
}

}  // namespace trainplan
