#include <fmt/core.h>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "job_options.hpp"
#include "report/common/redactor.hpp"
#include "report/diff/comparison.hpp"
#include "report/diff/upgrade.hpp"
#include "report/plan/formats.hpp"
#include "terminal.hpp"
#include "workspace/plan_or_config.hpp"
#include "workspace/planned.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_diff_options[] = {
  {"format", "F", "the report's form", "text json"},
  {"to-stack", "NAME", "compare one config with itself on this stack or release"},
  {"exit-code", "", "a difference fails too"},
};

/// Empty if the config does not pass its checks, whose findings have then been shown.
std::optional<diff::Snapshot> snapshot_of(const Planned& planned, const CommandLine& line, bool names_flags) {
  if (planned.plan() == nullptr || (line.has("strict") && planned.checked().has(Severity::warning))) {
    tell_findings(line, planned.report());
    return std::nullopt;
  }
  std::string title = planned.report().source;
  if (names_flags) {
    const Redactor redactor(*planned.checked().job->launch);
    title += " with";
    for (const std::string& word : *line.job_flags()) {
      title += " " + redactor.text(word);
    }
  }
  diff::Snapshot snapshot = diff::read_snapshot(title, plan_as_json(*planned.plan(), planned.report()));
  snapshot.is_from_log = planned.checked().job->launch->run != nullptr;
  return snapshot;
}

void write_changes(const CommandLine& line, const diff::Snapshot& a, const diff::Snapshot& b,
                   const std::vector<diff::Change>& changes) {
  write_output(line.text("output"), line.text("format") == "json"
                                      ? diff::changes_as_json(a, b, changes)
                                      : diff::changes_as_text(a, b, changes, wants_colour(line, Stream::out)));
}

/// A side with errors has no plan, and its flags and findings are compared all the same.
diff::Snapshot release_side(const Planned& planned) {
  const Stack& stack = planned.checked().stack();
  const std::string title = fmt::format("{} on {} {}", planned.report().source, stack.name, stack.version);
  return planned.plan() != nullptr
           ? diff::read_snapshot(title, plan_as_json(*planned.plan(), planned.report()))
           : diff::Snapshot{.source = title, .remarks = {"the job has errors, so no layout or memory is compared"}};
}

Exit run_upgrade(const CommandLine& line) {
  const std::string path = only_path(line);
  const Workspace workspace;
  const OutputGuard guard = guard_output(line, workspace, {"changes"});
  const PlanOrConfig given = read_plan_or_config(workspace, path);
  if (given.is_plan) {
    throw Error(fmt::format("{} is a finished plan, which --to-stack cannot change; give its config instead", path));
  }
  Settings settings = settings_from(line, workspace);
  const Planned from(workspace, path, settings, given.bytes);
  settings.check.stack = stack_named(line.text("to-stack")).label();
  settings.check.is_for_other_release = true;
  settings.measurement.anchor = from.anchor();
  const Planned to(workspace, path, settings, given.bytes);
  guard.protect(from.dependencies());
  const diff::Snapshot a = release_side(from);
  const diff::Snapshot b = release_side(to);
  const bool has_plans = from.plan() != nullptr && to.plan() != nullptr;
  const auto changes = diff::upgrade_changes(from.checked(), to.checked(),
                                             has_plans ? diff::compare(a, b) : std::vector<diff::Change>());
  write_changes(line, a, b, changes);
  const bool fails = to.plan() == nullptr || (line.has("strict") && to.checked().has(Severity::warning));
  return fails || (line.has("exit-code") && !changes.empty()) ? Exit::problems : Exit::clean;
}

}  // namespace

Usage diff_usage() {
  return {
    "diff",
    "[OPTIONS] A [B] [-- FLAG...]",
    "Compares two configs, logs or plans after resolution: arguments, layout, memory and time. Options and flags\n"
    "apply to each config. Without B, it compares A with A plus the flags. With --to-stack, it says what A meets on\n"
    "another release: flags that are gone or renamed, defaults that change, and findings that come or go.",
    {job_options(), estimate_options(), k_strict_option, k_diff_options, k_output_options},
    R"(  trainplan diff old.sh new.yaml
  git show HEAD:pretrain.sh | trainplan diff --device-memory 64GiB - pretrain.sh
  trainplan diff job.log pretrain.sh
  trainplan diff config.yaml -- --micro-batch-size 2
  trainplan diff --stack megatron@0.12 --to-stack megatron@0.19 pretrain.sh
)"};
}

Exit run_diff(const CommandLine& line) {
  if (line.has("to-stack")) {
    return run_upgrade(line);
  }
  const Words& paths = line.operands();
  const bool tries_flags = paths.size() == 1 && line.job_flags() && !line.job_flags()->empty();
  if ((paths.size() != 2 && !tries_flags) || paths.front().empty() || paths.back().empty()) {
    throw Error("give two configs or plans, or one config and flags after `--`");
  }
  if (!tries_flags && paths.front() == "-" && paths.back() == "-") {
    throw Error("only one side can come from standard input");
  }
  const Workspace workspace;
  const OutputGuard guard = guard_output(line, workspace, {"changes"});
  PlanOrConfig first = read_plan_or_config(workspace, paths.front());
  PlanOrConfig second = tries_flags ? first : read_plan_or_config(workspace, paths.back());
  if (first.is_plan && second.is_plan) {
    refuse_job_options(line, paths.front());
  }
  // Both sides are anchored alike, so that only the change shows.
  std::optional<Anchor> anchor;
  const Stack* logged = nullptr;
  const auto side = [&](const std::string& path, PlanOrConfig given, bool is_first) -> std::optional<diff::Snapshot> {
    if (given.is_plan) {
      return diff::read_snapshot(path, *given.bytes);
    }
    Settings settings = settings_from(line, workspace);
    if (tries_flags && is_first) {
      settings.overrides.job_flags.clear();
    }
    settings.measurement.anchor = anchor;
    settings.measurement.uses_own_log = false;
    if (given.is_log) {
      // What made the run fail is what the comparison is to show.
      settings.check.ignored.insert(settings.check.ignored.end(), {"validate", "model", "train"});
    }
    std::optional<Planned> planned(std::in_place, workspace, path, settings, given.bytes);
    // With no sign of its release, the other side is taken to run on the log's.
    if (const Checked& own = planned->checked();
        logged != nullptr && !given.is_log && !own.is_stack_stated && own.checkouts.empty()) {
      settings.check.stack = logged->label();
      planned.emplace(workspace, path, settings, given.bytes);
    }
    logged = given.is_log ? &planned->checked().stack() : logged;
    anchor = planned->anchor();
    guard.protect(planned->dependencies());
    return snapshot_of(*planned, line, tries_flags && !is_first);
  };
  const auto a = side(paths.front(), std::move(first), true);
  const auto b = side(paths.back(), std::move(second), false);
  if (!a || !b) {
    return Exit::problems;
  }
  const std::vector<diff::Change> changes = diff::compare(*a, *b);
  write_changes(line, *a, *b, changes);
  return line.has("exit-code") && !changes.empty() ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
