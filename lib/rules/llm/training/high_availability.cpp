// --enable-high-availability: a second copy of the optimizer's state, and repair of a running job.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/rank_groups.hpp"

namespace trainplan::features::high_availability {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/high_availability/high_availability.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.optimizer.ChainedOptimizer.load_parameter_state",
   "chained_optimizer_load_parameter_state_patch"},
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.load_parameter_state",
   "distrib_optimizer_load_parameter_state_patch"},
  {"megatron.training.checkpointing._load_base_checkpoint", "checkpointing_load_base_checkpoint_patch"},
};

/// Cluster schedulers switch the feature on through this variable.
bool environment_asks_for(Reader& c, std::string_view strategy) {
  const std::string strategies = to_lower(c.env("HIGH_AVAILABILITY").value_or(""));
  return std::ranges::count(split(strategies, ','), strategy) > 0;
}

bool is_asked_for(Reader& c) {
  return c.on(flag::enable_high_availability) || environment_asks_for(c, "dump") ||
         environment_asks_for(c, "recover") || environment_asks_for(c, "retry") ||
         environment_asks_for(c, "elastic-training");
}

void switch_on_from_environment(Context& c) {
  const auto switch_on_for = [&](std::string_view strategy, Flag option) {
    if (environment_asks_for(c, strategy)) {
      c.set(option, true);
    }
  };
  c.set(flag::enable_high_availability, is_asked_for(c));
  switch_on_for("recover", flag::enable_worker_reboot);
  switch_on_for("retry", flag::enable_hbmfault_repair);
  switch_on_for("elastic-training", flag::enable_elastic_training);
}

void check_replicas(Context& c) {
  if (!c.on(flag::enable_high_availability) || !c.on(flag::use_distributed_optimizer) ||
      c.on(flag::distributed_optimizer_no_replica)) {
    return;
  }
  const Int dense = dense_replicas(c);
  const Int expert = expert_replicas(c);
  if (dense % 2 != 0 || expert % 2 != 0) {
    c.report(flag::enable_high_availability, "{} data-parallel group of size {} cannot be split into two replicas",
             dense % 2 != 0 ? "a" : "an expert", dense % 2 != 0 ? dense : expert)
      .missing(flag::distributed_optimizer_no_replica)
      .fix(flag::distributed_optimizer_no_replica, true);
  }
}

void install(Context& c) {
  if (c.is_since(release::llm(26, 0))) {
    c.patch(k_patches);
  }
  if (c.is_since(release::llm(26, 1)) && c.has(flag::mtp_num_layers)) {
    c.patch("megatron.core.transformer.multi_token_prediction.MTPLossLoggingHelper.track_mtp_metrics",
            "track_mtp_metrics");
  }
  c.need_from_machine("mindio_ttp");
}

void check_unsupported_features(Context& c) {
  struct Refused {
    Flag flag;
    Release since;
  };
  static constexpr Refused k_refused[] = {
    {flag::swap_attention, release::llm(2, 3)},
    {flag::disable_gloo_group, release::llm(26, 0)},
    {flag::swap_optimizer, release::llm(2, 2)},
    {flag::lora_target_modules, release::llm(26, 0)},
  };
  for (const auto& [other, since] : k_refused) {
    if (c.on(flag::enable_high_availability) && c.is_since(since)) {
      c.require_off(flag::enable_high_availability, other);
    }
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::enable_high_availability, flag::enable_worker_reboot, flag::enable_hbmfault_repair,
             flag::enable_elastic_training},
    .because = "the HIGH_AVAILABILITY variable asks for it",
    .apply = switch_on_from_environment,
  },
  Rule{
    .name = "repair-without-high-availability",
    .why = "Repair of memory faults and elastic training both restore a rank from the replica that high availability "
           "keeps.",
    .upstream = k_validator,
    .bad = "--enable-hbmfault-repair",
    .good = "--enable-hbmfault-repair --enable-high-availability --ckpt-format torch",
    .check =
      [](Context& c) {
        for (const Flag option : {flag::enable_hbmfault_repair, flag::enable_elastic_training}) {
          if (c.on(option)) {
            c.require_on(option, flag::enable_high_availability);
          }
        }
      },
  },
  Rule{
    .name = "high-availability-with-unsupported-feature",
    .why = "A rank is rebuilt from the device memory of its replica, with the help of Gloo groups. That does not "
           "cover state which was swapped to the host, nor a model wrapped for LoRA.",
    .upstream = k_validator,
    .bad = "--enable-high-availability --ckpt-format torch --use-distributed-optimizer --swap-optimizer",
    .good = "--enable-high-availability --ckpt-format torch",
    .check = check_unsupported_features,
  },
  Rule{
    .name = "high-availability-with-distributed-checkpoint",
    .since = release::llm(26, 1),
    .why = "The checkpoint that is written after a fault has the per-rank torch format. Megatron's default format is "
           "torch_dist, which earlier releases of MindSpeed-LLM overwrote.",
    .upstream = k_validator,
    .bad = "--enable-high-availability",
    .good = "--enable-high-availability --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_high_availability)) {
          c.require_one_of(flag::enable_high_availability, flag::ckpt_format, {"torch"});
        }
      },
  },
  Rule{
    .name = "elastic-training-with-unsupported-optimizer",
    .why = "Shrinking and growing a job moves the shards of the plain distributed optimizer, and knows no other "
           "layout of its state.",
    .upstream = k_validator,
    .bad = "--enable-high-availability --enable-elastic-training",
    .good = "--enable-high-availability --ckpt-format torch --enable-elastic-training --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_elastic_training)) {
          c.require_on(flag::enable_elastic_training, flag::use_distributed_optimizer);
          c.require_off(flag::enable_elastic_training, flag::use_custom_fsdp);
          c.require_off(flag::enable_elastic_training, flag::reuse_fp32_param);
        }
      },
  },
  Rule{
    .name = "elastic-training-with-ep-or-cp",
    .why = "A job shrinks by dropping whole data-parallel replicas, and rebuilds only its tensor, pipeline and data "
           "groups.",
    .upstream = k_validator,
    .bad = "--enable-high-availability --enable-elastic-training --use-distributed-optimizer --num-experts 8 "
           "--expert-model-parallel-size 2",
    .good = "--enable-high-availability --ckpt-format torch --enable-elastic-training --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_elastic_training)) {
          c.require_equal(flag::enable_elastic_training, flag::expert_model_parallel_size, 1);
          c.require_equal(flag::enable_elastic_training, flag::context_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "high-availability-replicas-uneven",
    .moment = Moment::groups,
    .since = release::llm(2, 3),
    .why = "The distributed optimizer keeps a whole copy of its state in each half of every data-parallel group, "
           "counted with context parallelism.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/high_availability/tft_replica_group.py:build_dp_cp_replica_group",
    .bad = "--enable-high-availability --use-distributed-optimizer --tensor-model-parallel-size 8",
    .good = "--enable-high-availability --ckpt-format torch --use-distributed-optimizer --tensor-model-parallel-size 4",
    .check = check_replicas,
  },
};

const Registration k_registration({.id = feature::high_availability, .is_installed = is_asked_for, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::high_availability
