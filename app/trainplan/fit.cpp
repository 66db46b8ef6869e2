#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "check/rule_list.hpp"
#include "commands.hpp"
#include "flags/keys.hpp"
#include "job_options.hpp"
#include "plan/memory/budget.hpp"
#include "report/fit/formats.hpp"
#include "terminal.hpp"

namespace trainplan::app {
namespace {

constexpr std::int64_t k_most_proposals = 50;

constexpr Option k_fit_options[] = {
  {"keep", "FLAG,...", "leave a flag as it is, given or absent; tp, pp, cp, ep and mbs are short for the sizes"},
  {"allow", "NAME,...", "admit proposals that bring this warning or side effect"},
  {"assume", "NAME=VALUE", "override a figure of the time estimate; the report lists them with their units"},
  {"top", "N", "the most proposals to show (default 5)"},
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

fit::Request request_from(const CommandLine& line, const Device& device, const Checked& checked) {
  fit::Request request{
    .device = device,
    .machine = fit::machine_for(with_usual_chip(device, checked.stack()).rates, checked.job->launch->cluster),
    .allowed = line.names("allow")};
  std::ranges::for_each(request.allowed, refuse_unless_allowable);
  for (const std::string& assignment : line.names("assume")) {
    fit::assume(request.machine, assignment);
  }
  for (const std::string& name : line.names("keep")) {
    request.kept.push_back(flag_to_keep(name, checked.job->setup->flags()));
  }
  if (const auto count = line.integer("top", 1, k_most_proposals)) {
    request.count = static_cast<std::size_t>(*count);
  }
  return request;
}

}  // namespace

Usage fit_usage() {
  return {
    "fit",
    "[OPTIONS] [PATH] [-- FLAG...]",
    "Searches for layouts of the same model and global batch that pass `check` and fit the device, and ranks them by\n"
    "an estimate of their step time. It needs a world size, and --device or --device-memory.",
    {job_options(), k_fit_options, k_output_options},
    R"(  trainplan fit --device Ascend910B3 pretrain.sh
  trainplan fit --device-memory 64GiB --world-size 256 --keep tp,swap-attention config.yaml
  trainplan fit --device H100 --assume network-bandwidth=25 --format json config.yaml
)"};
}

Exit run_fit(const CommandLine& line) {
  const Workspace workspace;
  const OutputGuard guard = guard_output(line, workspace, {"layouts_tried"});
  Settings settings = settings_from(line, workspace);
  const std::string path = only_path(line);
  // The search judges the memory itself.
  const std::optional<Device> device = std::exchange(settings.device, {});
  if (!device) {
    throw Error("fit needs a device: give --device CHIP or --device-memory SIZE");
  }
  const CheckedInput loaded = workspace.check_one(path, std::move(settings));
  guard.protect(loaded.dependencies);
  const Checked& checked = loaded.launches.front();
  if (!checked.world_size() && !checked.job->launch->is_unreadable) {
    throw Error("fit needs a world size: give --world-size N, or --nodes N and --devices-per-node N");
  }
  const fit::Request request = request_from(line, *device, checked);
  const fit::Result result = fit::search(checked, loaded.options, request);

  const FitReport report{loaded.input.path, checked, request, result};
  if (line.text("format") == "json") {
    write_output(line.text("output"), fit_as_json(report));
  } else {
    if (!checked.diagnostics.empty() || !checked.stack_reason.empty()) {
      tell_findings(line, report_on(loaded.input.path, checked));
    }
    write_output(line.text("output"), fit_as_text(report, wants_colour(line, Stream::out)));
  }
  return result.proposals.empty() ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
