// --ttp-enabled: the optimizer's state is kept twice, so that the surviving ranks can write a checkpoint after a fault.

#include "engine/context.hpp"

namespace trainplan::features::ttp {
namespace {

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.__new__", "patched_optimizer_new"},
  {"megatron.core.optimizer.optimizer.ChainedOptimizer.__init__", "patched_chained_optimizer_init"},
};

constexpr IntFlag k_positive_settings[] = {flag::ttp_heartbeat_interval_ms, flag::ttp_heartbeat_timeout_ms,
                                           flag::ttp_max_missed_count};

void check_settings(Context& c) {
  constexpr Int k_last_port = 65535;
  if (!c.is_installed(feature::ttp)) {
    return;
  }
  const auto report = [&](IntFlag setting, std::string_view range) {
    c.report(setting, "{} is not {}, so all of the --ttp flags are dropped", c.shown(setting), range)
      .fix_by_removing(setting);
  };
  for (const IntFlag setting : k_positive_settings) {
    if (c[setting] < 1) {
      report(setting, "positive");
    }
  }
  // The variable takes the flag's place.
  if (!c.env("TTP_SERVER_PORT") && (c[flag::ttp_server_port] < 1 || c[flag::ttp_server_port] > k_last_port)) {
    report(flag::ttp_server_port, "a port");
  }
}

void check_replicas(Context& c) {
  if (!c.is_installed(feature::ttp)) {
    return;
  }
  if (!c.on(flag::use_distributed_optimizer)) {
    c.report(flag::ttp_enabled, "--ttp-enabled protects nothing without the distributed Adam optimizer")
      .missing(flag::use_distributed_optimizer)
      .fix(flag::use_distributed_optimizer, true)
      .fix_by_removing(flag::ttp_enabled);
  } else if (const Int ranks = c[flag::data_parallel_size] * c[flag::context_parallel_size]; ranks % 2 != 0) {
    c.report(flag::ttp_enabled,
             "--ttp-enabled protects nothing: DP x CP is {}, which cannot be halved into two replicas", ranks)
      .fix_by_removing(flag::ttp_enabled);
  } else if (c[flag::expert_model_parallel_size] > 1) {
    c.report(flag::ttp_enabled, "--ttp-enabled fails to set up its replicas with {}",
             c.shown(flag::expert_model_parallel_size))
      .fix_by_removing(flag::ttp_enabled);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "ttp-setting-out-of-range",
    .severity = Severity::warning,
    .moment = Moment::patch,
    .why = "The feature checks its settings as a whole. If one is out of range it logs a warning and goes on with none "
           "of them.",
    .upstream = "MindSpeed:mindspeed/core/ttp/config.py:TTPConfig.validate",
    .bad = "--ttp-enabled --use-distributed-optimizer --ttp-max-missed-count 0",
    .good = "--ttp-enabled --use-distributed-optimizer --ttp-max-missed-count 5",
    .check = check_settings,
  },
  Rule{
    .name = "ttp-without-replicas",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the optimizer is built",
    .why = "Each half of a data-parallel group is meant to hold the distributed optimizer's whole state. If the halves "
           "cannot be formed, the error is only logged and the plain optimizer is built. Under expert parallelism "
           "that always happens, because a size is multiplied by a function that was never called.",
    .upstream = "MindSpeed:mindspeed/core/ttp/replica/replica_group.py:ttp_initialize_replica_dp_group",
    .bad = "--ttp-enabled",
    .good = "--ttp-enabled --use-distributed-optimizer",
    .check = check_replicas,
  },
};

const Registration k_registration({
  .id = feature::ttp,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::ttp_enabled); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::ttp
