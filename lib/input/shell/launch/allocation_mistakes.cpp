#include "input/shell/launch/allocation_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/launch/cluster_options.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan::shell {

constexpr RuleInfo k_launcher_for_each_task{
  .name = "launcher-for-each-task",
  .why =
    "srun and mpirun start their command once for each task, and a launcher starts all of a node's processes itself. "
    "The launchers that are too many fight over ports and devices. This is a warning where each would run a job of "
    "its own.",
  .upstream = "Slurm",
  .bad =
    "srun -N 2 --ntasks-per-node 8 torchrun --nnodes 2 --nproc_per_node 8 --rdzv_backend c10d --rdzv_endpoint n0 "
    "pretrain_gpt.py --num-layers 8\n",
  .good =
    "srun -N 2 --ntasks-per-node 1 torchrun --nnodes 2 --nproc_per_node 8 --rdzv_backend c10d --rdzv_endpoint n0 "
    "pretrain_gpt.py --num-layers 8\n",
  .example_file = "train.sh",
};

constexpr RuleInfo k_more_than_allocated{
  .name = "more-than-allocated",
  .why =
    "srun refuses a step that is larger than its job, a launcher waits for nodes that Slurm never starts, and a "
    "process stops if there is no device for it. This is a warning where other commands may start the other nodes, "
    "or the job may see more devices than it asked for.",
  .upstream = "Slurm",
  .bad = "#SBATCH --gres=gpu:4\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .good = "#SBATCH --gres=gpu:8\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .example_file = "train.sh",
};

namespace {

constexpr std::string_view k_exclusive_may_add = "with --exclusive the job may see all of a node's devices";

void relate(Diagnostic& finding, const Amount& amount, std::string_view label) {
  if (amount.where && amount.where != finding.primary.where) {
    finding.related.push_back({amount.where, std::string(label)});
  }
}

/// The option that gives a launcher its number of nodes, or null.
const OptionUse* nodes_option(const LauncherCheck& check) {
  const OptionUse* nodes = check.find(OptionRole::nodes);
  return nodes != nullptr ? nodes : check.find(OptionRole::processes);
}

/// srun refuses a step that needs more than its job holds.
bool has_step_beyond_job(const LauncherCheck& check) {
  const auto exceeds = [&](const Amount& wanted, const Amount& held, std::string_view unit, std::string_view scope) {
    if (!held.value || wanted.value <= held.value) {
      return false;
    }
    Diagnostic& finding = check.draft.launch.diagnostics.emplace_back(
      k_more_than_allocated, wanted.where ? wanted.where : check.draft.launch.where,
      fmt::format("srun asks for {}{}, and the job has {}", counted(*wanted.value, unit), scope, *held.value));
    relate(finding, held, "asked for here");
    finding.help = "raise the job's request, or leave the option out of srun so that the step has all of it";
    LauncherCheck::soften(finding, unit == "device" && check.job.is_exclusive, k_exclusive_may_add);
    LauncherCheck::soften(finding, !check.trace.defaults.empty(), "the job's environment may replace a default");
    return true;
  };
  // A total may be spread unevenly, so only what the job states for each node is sure.
  const bool is_even = check.job.gpus_per_node.is_stated || check.job.gres.is_stated;
  return check.step && (exceeds(check.step->nodes, check.job.nodes, "node", "") ||
                        (is_even && exceeds(check.step->devices_per_node(), check.job.devices_per_node(), "device",
                                            " on each node")));
}

bool has_too_many_launchers(const LauncherCheck& check) {
  const Amount tasks = check.step ? check.step->task_count() : mpi_process_count(check.start).value_or(Amount{});
  const Amount on_each = check.step ? check.step->task_count_per_node() : Amount{};
  const auto nodes = check.nodes();
  const bool is_counted = nodes && tasks.value;
  if (is_counted ? *tasks.value <= nodes->most
                 : !(on_each.value > 1 && check.draft.launch.cluster.devices_per_node > 1 &&
                     !check.step->gpus_per_task.is_stated)) {
    return false;
  }
  const std::string_view starter = check.step ? "srun" : "mpirun";
  const std::string_view launcher = name_of(check.options->launcher);
  Diagnostic& finding = check.report(
    k_launcher_for_each_task, nodes_option(check),
    is_counted ? fmt::format("{} starts {} {} times, for a job on {}", starter, launcher, *tasks.value,
                             counted(nodes->most, "node"))
               : fmt::format("{} starts {} {} times on each node", starter, launcher, *on_each.value));
  const Amount& cause = check.step && check.step->tasks_per_node.is_stated ? check.step->tasks_per_node : tasks;
  relate(finding, cause, "this gives the number of tasks");
  finding.help = "ask for one task on each node, and tell the launcher the number of nodes";
  LauncherCheck::soften(finding, !is_counted, "the number of nodes is not known");
  LauncherCheck::soften(finding, is_counted && nodes->most == 1, "each may run a job of its own");
  return true;
}

void check_nodes(const LauncherCheck& check, std::int64_t awaited) {
  const bool is_whole = check.step && !check.step->is_partial;
  // Other steps or commands may start further launchers, up to what the job holds.
  const Allocation& pool = is_whole || (check.step && !check.job.task_count().is_stated) ? *check.step : check.job;
  const Amount tasks = pool.task_count();
  const bool is_one_of_many_steps = &pool != &check.job && !is_whole && tasks.value == 1;
  if (!tasks.value || *tasks.value >= awaited || is_one_of_many_steps) {
    return;
  }
  Diagnostic& finding = check.report(
    k_more_than_allocated, nodes_option(check),
    fmt::format("{} waits for {} nodes, and Slurm gives it {}", name_of(check.options->launcher), awaited,
                counted(*tasks.value, pool.nodes.value == tasks.value ? "node" : "task")));
  relate(finding, tasks, "asked for here");
  finding.help = "make the two numbers the same, for example with $SLURM_NNODES";
  LauncherCheck::soften(finding, !check.step || (&pool != &check.job && !is_whole),
                        "other commands may start the other nodes");
}

/// sbatch runs the script on the first node alone.
void check_first_node_alone(const LauncherCheck& check, std::int64_t awaited) {
  const auto is_mentioned = [&](std::string_view program) {
    return std::ranges::any_of(check.trace.scripts,
                               [&](const Script* script) { return contains(script->code.bytes(), program); });
  };
  if (awaited == 1 || check.job.nodes.value != awaited || check.step || !is_torch(check.options->launcher) ||
      !check.trace.unread_files.empty() || std::ranges::any_of(split_words("srun mpi ssh pdsh clush"), is_mentioned)) {
    return;
  }
  Diagnostic& finding = check.report(
    k_more_than_allocated, nodes_option(check),
    fmt::format("the launcher waits for {} nodes, and sbatch runs it on the first alone", awaited));
  finding.help = "start it with srun";
  LauncherCheck::soften(finding, true, "another script may start this one on every node");
}

void check_devices(const LauncherCheck& check) {
  const Allocation& given = check.step ? *check.step : check.job;
  const Cluster& cluster = check.draft.launch.cluster;
  const bool is_per_node = cluster.devices_per_node && given.devices_per_node().value;
  const auto processes = is_per_node ? cluster.devices_per_node : cluster.world_size;
  const Amount devices = is_per_node ? given.devices_per_node() : given.gpus;
  // A step's total is not the job's, and without a step or a launcher the processes may be anywhere.
  if (!processes || !devices.value || *processes <= *devices.value || (!is_per_node && given.is_partial) ||
      (!check.step && !check.options)) {
    return;
  }
  Diagnostic& finding = check.report(
    k_more_than_allocated, check.find(OptionRole::processes_per_node),
    fmt::format("the launch starts {} processes{}, and Slurm gives them {}", *processes,
                is_per_node ? " on each node" : "", counted(*devices.value, "device")));
  relate(finding, devices, "asked for here");
  finding.help = "ask for one device for each process";
  LauncherCheck::soften(finding, given.is_exclusive, k_exclusive_may_add);
  LauncherCheck::soften(finding, check.chooses_devices(), "the script chooses its devices itself");
}

}  // namespace

void find_allocation_mistakes(const LauncherCheck& check) {
  if (has_step_beyond_job(check) || check.is_slurm_default(nodes_option(check)) ||
      check.is_slurm_default(check.find(OptionRole::processes_per_node))) {
    return;
  }
  if (check.options && has_too_many_launchers(check)) {
    return;
  }
  if (const auto nodes = check.nodes(); nodes && check.options && check.options->launcher != Launcher::deepspeed) {
    check_nodes(check, nodes->least);
    check_first_node_alone(check, nodes->least);
  }
  check_devices(check);
}

void find_unset_slurm_variable(const LauncherCheck& check) {
  if ((!check.job.task_count().is_stated && !check.job.devices_per_node().is_stated) ||
      !check.trace.unread_files.empty()) {
    return;
  }
  for (const Field& field : check.start.prefix) {
    const Unknown* variable = field.text.unset();
    const bool is_in_step = check.step && !check.is_expanded_once();
    const std::string_view option = variable != nullptr
                                      ? option_lacking_for(is_in_step ? *check.step : check.job, variable->name)
                                      : "";
    // Each task of a step is told the number of tasks.
    if (!option.empty() && !(is_in_step && option == "ntasks")) {
      Diagnostic& finding = check.draft.launch.diagnostics.emplace_back(
        k_variable_never_set, field.text.runs().back().source,
        fmt::format("Slurm sets ${} only for a job that asks for --{}", variable->name, option));
      finding.help = variable->name.starts_with("SLURM_GPUS")
                       ? fmt::format("ask for --{}, or use $SLURM_GPUS_ON_NODE", option)
                       : fmt::format("add #SBATCH --{}", option);
      return;
    }
  }
}

}  // namespace trainplan::shell
