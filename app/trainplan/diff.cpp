#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "plan_or_config.hpp"
#include "planned.hpp"
#include "report/common/redactor.hpp"
#include "report/diff/comparison.hpp"
#include "report/plan/formats.hpp"
#include "terminal.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_diff_options[] = {
  {"format", "F", "the report's form", "text json"},
  {"exit-code", "", "a difference fails too"},
};

/// Empty if the config does not pass its checks, whose findings have then been shown.
std::optional<diff::Snapshot> snapshot_of(const CommandLine& line, const std::string& path, PlanOrConfig given,
                                          bool names_flags) {
  if (given.is_plan) {
    return diff::read_snapshot(path, *given.bytes);
  }
  const Loader loader(line);
  const Planned planned(loader, path, std::move(given.bytes));
  if (planned.plan() == nullptr || (line.has("strict") && planned.checked().has(Severity::warning))) {
    planned.tell_findings(line);
    return std::nullopt;
  }
  const std::string flags = names_flags ? " with " + join(*line.job_flags(), " ") : "";
  return diff::read_snapshot(Redactor(*planned.checked().job->launch).text(planned.report().source + flags),
                             plan_as_json(*planned.plan(), planned.report()));
}

}  // namespace

Usage diff_usage() {
  return {
    "diff",
    "[OPTIONS] A [B] [-- FLAG...]",
    "Compares two configs or plans after resolution: arguments, layout and memory. Options and flags apply to each\n"
    "config. Without B, it compares A with A plus the flags.",
    {job_options(), k_strict_option, k_diff_options, k_output_options},
    R"(  trainplan diff old.sh new.yaml
  git show HEAD:pretrain.sh | trainplan diff --device-memory 64GiB - pretrain.sh
  trainplan diff config.yaml -- --micro-batch-size 2
)"};
}

Exit run_diff(const CommandLine& line) {
  const Words& paths = line.operands();
  const bool tries_flags = paths.size() == 1 && line.job_flags() && !line.job_flags()->empty();
  if ((paths.size() != 2 && !tries_flags) || paths.front().empty() || paths.back().empty()) {
    throw Error("give two configs or plans, or one config and flags after `--`");
  }
  if (!tries_flags && paths.front() == "-" && paths.back() == "-") {
    throw Error("only one side can come from standard input");
  }
  PlanOrConfig first = read_plan_or_config(paths.front());
  PlanOrConfig second = tries_flags ? first : read_plan_or_config(paths.back());
  if (first.is_plan && second.is_plan) {
    refuse_job_options(line, paths.front());
  }
  const auto a = snapshot_of(tries_flags ? line.without_job_flags() : line, paths.front(), std::move(first), false);
  const auto b = snapshot_of(line, paths.back(), std::move(second), tries_flags);
  if (!a || !b) {
    return Exit::problems;
  }
  const std::vector<diff::Change> changes = diff::compare(*a, *b);
  write_output(line.text("output"), line.text("format") == "json"
                                      ? diff::changes_as_json(*a, *b, changes)
                                      : diff::changes_as_text(*a, *b, changes, wants_colour(line, Stream::out)));
  return line.has("exit-code") && !changes.empty() ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
