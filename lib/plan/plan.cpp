#include "plan/plan.hpp"

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "plan/memory/assessment.hpp"
#include "plan/memory/not_modelled.hpp"
#include "plan/model/parameters.hpp"

namespace trainplan {
namespace {

ParallelSizes parallel_sizes(Reader& c) {
  const auto size = [&](IntFlag flag) { return decided([&] { return c[flag].value(); }); };
  const auto grid_size = [&](IntFlag flag) { return decided([&] { return c.on(flag::tp_2d) ? c[flag].value() : 1; }); };
  return {
    .tp = size(flag::tensor_model_parallel_size),
    .cp = size(flag::context_parallel_size),
    .pp = size(flag::pipeline_model_parallel_size),
    .vpp = decided([&] { return chunks_in_stage(c).value(); }),
    .dp = size(flag::data_parallel_size),
    .ep = size(flag::expert_model_parallel_size),
    .etp = size(flag::expert_tensor_parallel_size),
    .tp_x = grid_size(flag::tp_x),
    .tp_y = grid_size(flag::tp_y),
    .num_microbatches = size(flag::num_microbatches),
  };
}

/// Runs one part of the planning, and remarks on it if it cannot be done.
template <typename Work>
void attempt(Plan& plan, std::string_view part, const Work& work) {
  try {
    work();
  } catch (const Undecided& doubt) {
    plan.remarks.push_back(fmt::format("{} not worked out: {}", part, doubt.clause()));
  }
}

void add_parameters(Plan& plan, Reader& c, const Placement& placement) {
  const StageParameters parameters = count_parameters(c, placement);
  for (std::size_t stage = 0; stage < parameters.counts.size(); ++stage) {
    plan.stages->at(stage).parameters = parameters.counts[stage];
  }
  if (!parameters.remark.empty()) {
    plan.remarks.push_back(parameters.remark);
  }
  if (!parameters.counts.empty()) {
    plan.parameters = count_whole_model(plan.checked->resolution, placement);
  }
}

std::string remark_on_foreign(std::vector<std::string> flags) {
  constexpr std::size_t k_most_named = 8;
  if (const std::size_t count = flags.size(); count > k_most_named + 1) {
    flags.resize(k_most_named);
    flags.push_back(fmt::format("{} more", count - k_most_named));
  }
  return fmt::format("the plan leaves out the effect of {}, which the stock release lacks or takes otherwise",
                     join_prose(flags, "and"));
}

void add_estimates(Plan& plan, Reader& c, const std::optional<Device>& device) {
  const memory::Assessment found = memory::assess(c, device.value_or(Device()));
  if (!found.estimate) {
    plan.remarks.push_back("memory is not estimated: " + found.obstacle);
    return;
  }
  for (std::size_t stage = 0; stage < found.estimate->stages.size(); ++stage) {
    plan.stages->at(stage).memory = found.estimate->stages[stage].memory;
  }
  plan.not_modelled = memory::flags_not_modelled(c);
  if (const auto stock = std::span(plan.not_modelled).subspan(c.foreign_flags().size()); !stock.empty()) {
    plan.remarks.push_back("the " + memory::caveat_for(stock));
  }
  // A chip's rates cannot be told from its memory.
  if (device && (device->chip != nullptr || device->anchor.time)) {
    attempt(plan, "the step's time is", [&] { plan.step = timing::step_of(c, *device, found.model, *found.estimate); });
  }
}

}  // namespace

Plan make_plan(const Checked& checked, const std::optional<Device>& device) {
  Reader c(checked.resolution);
  Plan plan{.checked = &checked, .parallel = parallel_sizes(c)};
  if (checked.is_world_size_guessed && checked.world_size()) {
    plan.remarks.push_back(
      fmt::format("the world size is not given, so this is the plan for the smallest that fits, {}; "
                  "--world-size N sets it and adds the launch command",
                  *checked.world_size()));
  } else if (checked.world_size() && !checked.job->launch->run) {
    plan.launch = launch_command(checked, device.value_or(Device()).chip_on(checked.stack()).devices_per_node);
  }
  plan.not_modelled = c.foreign_flags();
  if (!plan.not_modelled.empty()) {
    plan.remarks.push_back(remark_on_foreign(plan.not_modelled));
  }
  attempt(plan, "the epochs are", [&] { plan.epochs = training_data::count_epochs(c); });
  attempt(plan, "the rank groups are", [&] { plan.groups = make_rank_groups(c); });
  attempt(plan, "the stages are", [&] {
    const Placement placement = place_layers(c);
    plan.stages = plan_stages(c, placement);
    attempt(plan, "the parameters are", [&] { add_parameters(plan, c, placement); });
    add_estimates(plan, c, device);
  });
  if (!plan.stages) {
    plan.bare_swap_policies = decided([&] { return swap_policies(c); }).value_or(std::vector<SwapPolicy>());
  }
  plan.schedule = decided([&] { return schedule_of(c); });
  if (device) {
    plan.budget = decided([&] { return budget_for(c, *device); });
  }
  return plan;
}

}  // namespace trainplan
