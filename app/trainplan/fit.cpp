#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "check/rule_list.hpp"
#include "commands.hpp"
#include "flags/keys.hpp"
#include "job_options.hpp"
#include "mending.hpp"
#include "report/fit/changes.hpp"
#include "terminal.hpp"
#include "workspace/cluster_sizes.hpp"

namespace trainplan::app {
namespace {

constexpr std::int64_t k_most_proposals = 50;

constexpr Option k_fit_options[] = {
  {"keep", "FLAG,...", "leave a flag as it is, given or absent; tp, pp, cp, ep and mbs are short for the sizes"},
  {"allow", "NAME,...", "admit proposals that bring this warning or side effect"},
  {"fewest-nodes", "", "find the fewest nodes that hold the job, and its time on more"},
  {"top", "N", "the most proposals to show (default 5)"},
  {"apply", "N", "write proposal N into the file"},
  {"diff", "", "with --apply, print the patch and change no file"},
  {"format", "F", "the report's form", "text json"},
};

constexpr std::pair<std::string_view, std::string_view> k_short_names[] = {
  {"--tp", "--tensor-model-parallel-size"}, {"--pp", "--pipeline-model-parallel-size"},
  {"--cp", "--context-parallel-size"},      {"--ep", "--expert-model-parallel-size"},
  {"--mbs", "--micro-batch-size"},
};

Flag flag_to_keep(std::string_view name, const FlagSet& flags) {
  std::string spelling = spelling_for_key(name);
  for (const auto& [short_name, long_name] : k_short_names) {
    spelling = spelling == short_name ? long_name : spelling;
  }
  const auto keyed = flag_for_key(spelling, {});
  for (const std::string_view form : {name, keyed ? keyed->spelling : std::string_view(spelling)}) {
    if (const FlagSpec* spec = flags.find(form)) {
      return spec->flag;
    }
  }
  const std::string_view meant = flags.meant_by(spelling);
  throw Error(fmt::format("--keep: {} has no flag {}{}", flags.stack().name, abridged(spelling),
                          meant.empty() ? "" : fmt::format("; did you mean {}?", meant)));
}

void refuse_unless_allowable(const std::string& name) {
  if (std::ranges::count(fit::serious_effect_names(), name) > 0) {
    return;
  }
  const ListedRule* rule = find_rule(name);
  if (rule == nullptr) {
    throw Error("--allow: " + (phase_named(name) ? name + " is a phase, and not a rule" : why_not_ignorable(name)));
  }
  if (rule->info->severity == Severity::error) {
    throw Error(
      fmt::format("--allow takes warnings, and {} is an error; if your site has mended it, use --ignore", name));
  }
}

fit::Request request_from(const CommandLine& line, const CheckedInput& loaded) {
  if (!loaded.device) {
    throw Error("fit needs a device: give --device CHIP or --device-memory SIZE");
  }
  fit::Request request{.device = *loaded.device, .allowed = line.names("allow")};
  std::ranges::for_each(request.allowed, refuse_unless_allowable);
  for (const std::string& name : line.names("keep")) {
    request.kept.push_back(flag_to_keep(name, loaded.launches.front().job->setup->flags()));
  }
  if (const auto count = line.integer("top", 1, k_most_proposals)) {
    request.count = static_cast<std::size_t>(*count);
  }
  return request;
}

/// Gives the settings the smallest cluster that holds the job. They keep the job's own if none does.
std::vector<fit::ClusterSize> move_to_fewest_nodes(const CommandLine& line, const Workspace& workspace,
                                                   const CheckedInput& own, Settings& settings) {
  const fit::Request request = request_from(line, own);
  std::vector<fit::ClusterSize> sizes = cluster_sizes_for(workspace, own, settings, request);
  if (sizes.empty()) {
    complain("the job fits on no number of nodes that was tried, so this is the search on its own");
  } else {
    settings.overrides.cluster = {.nodes = sizes.front().nodes, .devices_per_node = sizes.front().devices_per_node};
    settings.measurement.anchor = request.device.anchor;
  }
  return sizes;
}

/// The file may keep a size that the command line has replaced.
void tell_of_other_cluster(const Mender& mender, const std::string& path, std::int64_t fitted) {
  Settings settings = mender.settings();
  settings.overrides.cluster = {};
  const CheckedInput result = mender.workspace().check(path, settings);
  if (const auto own = result.launches.size() == 1 ? result.launches.front().world_size() : std::nullopt;
      own && *own != fitted) {
    complain(fmt::format("the layout is for {} devices, and {} still asks for {}", fitted, path, *own));
  }
}

Exit apply_proposal(const CommandLine& line, const FitReport& report, const CheckedInput& loaded, Mender& mender,
                    const std::string& piped) {
  const std::vector<fit::Proposal>& proposals = report.result.proposals;
  const auto number = static_cast<std::size_t>(line.integer("apply", 1, k_most_proposals + 1).value_or(1));
  if (number > proposals.size()) {
    throw Error(fmt::format("--apply {}: the search gives {}", number, counted(std::ssize(proposals), "proposal")));
  }
  const fit::Proposal& proposal = proposals[number - 1];
  // A file that others share is barred by a failed attempt, and the next finds another place.
  std::optional<WrittenChange> change;
  do {
    change = written_form_of(proposal, report);
  } while (change && !mender.apply(loaded, change->fix.edits));
  if (!change) {
    std::ranges::for_each(mender.refusals(), complain);
    throw Error(
      fmt::format("no edit of {} gives exactly proposal {} and leaves other launches alone; make its changes by hand",
                  report.source, number));
  }
  if (!hand_over(mender, line, piped)) {
    return Exit::could_not_check;
  }
  const std::string text = proposal_as_text(proposal, report, wants_colour(line, Stream::error));
  tell(text + (line.has("diff") || mender.changes().empty() || !piped.empty()
                 ? ""
                 : "written to " + printable(report.source) + "\n"));
  tell_of_other_cluster(mender, report.source, report.checked.world_size().value_or(0));
  return Exit::clean;
}

}  // namespace

Usage fit_usage() {
  return {
    "fit",
    "[OPTIONS] [PATH] [-- FLAG...]",
    "Searches for layouts of the same model and global batch that pass `check` and fit the device, and ranks them by\n"
    "an estimate of their step time. It needs a world size, and --device or --device-memory.",
    {job_options(), estimate_options(), k_fit_options, k_output_options},
    R"(  trainplan fit --device Ascend910B3 pretrain.sh
  trainplan fit --device Ascend910B3 --apply 1 pretrain.sh
  trainplan fit --device-memory 64GiB --world-size 256 --keep tp,swap-attention config.yaml
  trainplan fit --device H100 --fewest-nodes config.yaml
  trainplan fit --device Ascend910B3 --calibrate job.log pretrain.sh
  trainplan fit --device H100 --assume network-bandwidth=25 --format json config.yaml
)"};
}

Exit run_fit(const CommandLine& line) {
  if (line.has("diff") && (!line.has("apply") || line.has("format"))) {
    throw Error("--diff needs --apply N, and has no --format");
  }
  if (line.has("apply") && (line.job_flags() || line.has("without"))) {
    throw Error(
      "--apply edits the job that the file describes, so it goes with neither --without nor flags after `--`");
  }
  Workspace workspace;
  const std::string path = only_path(line);
  const std::string piped = take_standard_input(line, workspace);
  const OutputGuard guard = guard_output(line, workspace, {"layouts_tried"});
  Settings settings = settings_from(line, workspace);
  // The search judges the memory itself.
  settings.checks_memory = false;
  std::vector<fit::ClusterSize> sizes;
  std::optional<CheckedInput> as_stated;
  std::optional<std::string> bytes;
  if (line.has("fewest-nodes")) {
    settings.check.guesses_world_size = true;
    as_stated = workspace.check_one(path, settings);
    bytes = as_stated->request->bytes;
    sizes = move_to_fewest_nodes(line, workspace, *as_stated, settings);
  }
  Mender mender(workspace, settings, {.only_file = piped});
  const CheckedInput loaded = workspace.check_one(path, line.has("apply") ? mender.settings() : settings, bytes);
  const fit::Request request = request_from(line, loaded);
  guard.protect(loaded.dependencies);
  const Checked& checked = loaded.launches.front();
  if (line.has("apply") && checked.job->launch->run) {
    throw Error("--apply cannot edit a log; give the job's script, and the log with --calibrate");
  }
  if (!checked.world_size() && !checked.job->launch->is_unreadable) {
    throw Error(
      "fit needs a world size: give --world-size N, or --nodes N and --devices-per-node N, or --fewest-nodes");
  }
  const fit::Result result = fit::search(checked, loaded.options, request);

  const FitReport report{loaded.input.path, checked, request, result, loaded.options, std::move(sizes)};
  if (line.has("apply") && !result.proposals.empty()) {
    const Exit status = apply_proposal(line, report, loaded, mender, piped);
    if (line.text("format") == "json" && piped.empty()) {
      write_output(line.text("output"), fit_as_json(report));
    }
    return status;
  }
  if (line.has("diff")) {
    tell(fit_as_text(report, wants_colour(line, Stream::error)));
  } else if (line.text("format") == "json") {
    write_output(line.text("output"), fit_as_json(report));
  } else {
    // The job's layout is not at fault for a size that the search chose.
    const Checked& stated = as_stated ? as_stated->launches.front() : checked;
    if (!stated.diagnostics.empty() || !stated.stack_reason.empty()) {
      tell_findings(line, report_on(loaded.input.path, stated));
    }
    write_output(line.text("output"), fit_as_text(report, wants_colour(line, Stream::out)));
  }
  return result.proposals.empty() ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
