#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/error.hpp"
#include "base/output.hpp"
#include "commands.hpp"
#include "input/form.hpp"
#include "job/shape/model_config.hpp"
#include "job_options.hpp"
#include "plan/memory/budget.hpp"
#include "report/init/formats.hpp"
#include "terminal.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_init_options[] = {
  {"stack", "NAME", "NAME or NAME@VERSION; by default the newest mindspeed-llm, or for a GPU the newest megatron"},
  {"device", "CHIP", "the chip that the job must fit, such as Ascend910B3 or H100; by default the stack's usual one"},
  {"device-memory", "SIZE", "a device's whole memory, such as 64GiB; overrides the chip's"},
  {"memory-margin", "PERCENT", "the room to leave above the estimate (default 10; 20 with MoE or MLA)"},
  {"world-size", "N", "devices in all; by default as few nodes as hold the job"},
  {"nodes", "N", "with --devices-per-node, another way to give the world size"},
  {"devices-per-node", "N", "devices on each node"},
  {"from-scratch", "", "load no weights, and take the learning rate of a new model"},
  {"format", "F", "a config, or a launch script, which an output named *.sh implies", "yaml shell"},
};

const Stack& stack_for(const Settings& settings, const Device& device) {
  const StackSet possible = device.stacks();
  if (settings.check.stack.empty()) {
    return *std::ranges::find_if(all_stacks() | std::views::reverse,
                                 [&](const Stack& stack) { return stack.is(possible); });
  }
  const Stack& stack = stack_named(settings.check.stack);
  if (!stack.is(possible)) {
    throw Error(fmt::format("{} does not run on {}", stack.title, device.name));
  }
  return stack;
}

}  // namespace

Usage init_usage() {
  return {"init",
          "[OPTIONS] MODEL [-- FLAG...]",
          "Writes a launch for a Hugging Face config.json or its folder, on the fastest layout that `fit` finds. Flags "
          "after\n"
          "`--` replace or add to those that it writes, and the search leaves them as they are.",
          {k_init_options, k_output_options},
          R"(  trainplan init --stack mindspeed-llm@26.1 --device Ascend910B3 --nodes 2 -o qwen3.yaml models/Qwen3-8B
  trainplan init --device H100 --world-size 64 --format shell models/Mixtral-8x7B -- --seq-length 8192
)"};
}

Exit run_init(const CommandLine& line) {
  if (line.operands().size() != 1) {
    throw Error("init takes one model: a Hugging Face config.json, or its folder");
  }
  const Workspace workspace;
  const OutputGuard guard = guard_output(line, workspace, {});
  Settings settings = settings_from(line, workspace);
  Device device = chosen_device(settings.device.value_or(DeviceChoice()));
  const Stack& stack = stack_for(settings, device);
  const std::string output = line.text("output");
  const bool is_script = line.has("format") ? line.text("format") == "shell" : has_script_ending(output);
  const auto files = std::make_shared<RecordingFiles>(workspace.files());
  device = settings.device ? device : usual_device(stack);
  device.margin = settings.memory_margin;
  const init::Request request{.stack = &stack,
                              .model = shape::read_model_config(*files, line.operands().front()),
                              .device = device,
                              .cluster = settings.overrides.cluster,
                              .job_flags = settings.overrides.job_flags,
                              .is_from_scratch = line.has("from-scratch"),
                              .needs_converter = is_script};
  guard.protect(files->dependencies());
  const init::Outcome outcome = init::write_starter(request);
  if (!outcome.starter) {
    const bool is_sized = request.cluster.world_size || request.cluster.nodes;
    complain(outcome.obstacle +
             (is_sized ? "; leave out the cluster's size to get the smallest that holds the job" : ""));
    return Exit::problems;
  }
  const std::string text = is_script ? starter_as_shell(*outcome.starter, request)
                                     : starter_as_yaml(*outcome.starter, request);

  // What is written is read back as any user's file is, so that its findings have its lines.
  const std::string name = has_input_ending(output) && has_script_ending(output) == is_script ? output : "<output>";
  const CheckedInput written = workspace.check_one(
    name, {.check = {.stack = stack.label(), .model = request.model}, .uses_project_file = false}, text);
  const Checked& checked = written.launches.front();
  if (!checked.diagnostics.empty()) {
    tell_findings(line, report_on(name, checked));
  }
  if (checked.has(Severity::error)) {
    return Exit::problems;
  }
  write_output(output, text);
  return Exit::clean;
}

}  // namespace trainplan::app
