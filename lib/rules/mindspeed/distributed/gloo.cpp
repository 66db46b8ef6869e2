// --disable-gloo-group: no Gloo groups, and HCCL in their place when the optimizer's state is saved or loaded.

#include "engine/context.hpp"

namespace trainplan::features::gloo {
namespace {

constexpr std::string_view k_megatron_gather =
  "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:get_parameter_state_dp_zero";
constexpr std::string_view k_hccl_gather = "MindSpeed:mindspeed/utils.py:_gather_hccl";

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.get_parameter_state_dp_zero",
   "get_parameter_state_dp_zero_hccl"},
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.load_parameter_state_from_dp_zero",
   "load_parameter_state_from_dp_zero_hccl"},
  {"megatron.core.utils.check_param_hashes_across_dp_replicas", "check_param_hashes_across_dp_replicas_hccl"},
  {"megatron.core.parallel_state.get_data_parallel_group_gloo", "get_data_parallel_group_gloo_replace"},
  {"megatron.core.parallel_state.get_data_modulo_expert_parallel_group_gloo",
   "get_data_modulo_expert_parallel_group_gloo_replace"},
  {"torch.distributed.new_group", "new_group_wrapper"},
};

/// Whether a save collects the distributed optimizer's state on the first rank of each data-parallel group.
bool gathers_state(Reader& c) {
  return c.on(flag::use_distributed_optimizer) && !c.on(flag::no_save_optim) &&
         (!c.on(flag::use_dist_ckpt) || !c.on(flag::ckpt_fully_parallel_save));
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rewrite{
    .sets = {flag::enable_gloo_process_groups},
    .because = "--disable-gloo-group is given",
    .apply =
      [](Context& c) {
        if (c.on(flag::disable_gloo_group)) {
          c.set(flag::enable_gloo_process_groups, false);
        }
      },
  },
  Rule{
    .name = "gloo-removed-without-replacement",
    .moment = Moment::train,
    .during = During::saving,
    .why = "The flag removes the Gloo groups at every optimization level, but the HCCL code that stands in for them "
           "is installed only at level 2.",
    .upstream = k_megatron_gather,
    .bad = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
           "--optimization-level 1",
    .good = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.on(flag::disable_gloo_group) && c[flag::optimization_level] < 2 && gathers_state(c)) {
          c.require_equal(flag::disable_gloo_group, flag::optimization_level, 2);
        }
      },
  },
  Rule{
    .name = "forced-torch-format-needs-gloo",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_llm,
    .before = release::llm(26, 1),
    .why = "Megatron allows its own switch because the format is still torch_dist when it looks. MindSpeed-LLM then "
           "forces the torch format, which gathers the optimizer's state over Gloo.",
    .upstream = k_megatron_gather,
    .bad = "--disable-gloo-process-groups --use-distributed-optimizer --save out --save-interval 50",
    .good = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50",
    .check =
      [](Context& c) {
        if (!c.on(flag::enable_gloo_process_groups) && !c.on(flag::disable_gloo_group) &&
            c.parsed(flag::ckpt_format) != Value("torch") && gathers_state(c)) {
          c.report(flag::enable_gloo_process_groups,
                   "the distributed optimizer's state cannot be saved with --disable-gloo-process-groups")
            .fix({Edit(flag::enable_gloo_process_groups, Value()), Edit(flag::disable_gloo_group, true)})
            .fix_by_removing(flag::enable_gloo_process_groups);
        }
      },
  },
  Rule{
    .name = "optimizer-still-needs-gloo",
    .moment = Moment::train,
    .during = During::saving,
    .why = "The EMA optimizer and the swap optimizer gather their state with code of their own, which reads the Gloo "
           "group that is no longer there. In MindSpeed-LLM the HCCL code displaces the swap optimizer's, and reads "
           "device tensors whose storage has been freed.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/fused_ema_adamw/adaptor.py:get_ema_state_dp_zero",
    .bad = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
           "--optimizer-selection fused_ema_adamw",
    .good = "--use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
            "--optimizer-selection fused_ema_adamw",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::disable_gloo_group)) {
          return;
        }
        const bool swaps = c.on(flag::swap_optimizer);
        if ((swaps || c.is(flag::optimizer_selection, "fused_ema_adamw")) && gathers_state(c)) {
          c.report(flag::disable_gloo_group, "{} cannot save its state with --disable-gloo-group",
                   swaps ? c.shown(flag::swap_optimizer) : c.shown(flag::optimizer_selection))
            .fix_by_removing(flag::disable_gloo_group);
        }
      },
  },
  Rule{
    .name = "weight-hash-check-without-gloo",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_mindspeed,
    .when = "just before the first step",
    .why = "The HCCL version of the hash check lacks a parameter that Megatron's training loop passes.",
    .upstream = "MindSpeed:mindspeed/utils.py:check_param_hashes_across_dp_replicas_hccl",
    .bad = "--disable-gloo-group --check-weight-hash-across-dp-replicas-interval 10",
    .good = "--check-weight-hash-across-dp-replicas-interval 10",
    .check =
      [](Context& c) {
        constexpr Flag interval = flag::check_weight_hash_across_dp_replicas_interval;
        if (c.is_installed(feature::disable_gloo_group) && c.has(interval)) {
          c.report(interval, "{} cannot be used with --disable-gloo-group", c.spelling(interval))
            .also(flag::disable_gloo_group)
            .fix_by_removing(interval);
        }
      },
  },
  Rule{
    .name = "hccl-slice-size-zero",
    .moment = Moment::train,
    .during = During::saving,
    .why = "The optimizer's state is sent in slices of this many numbers, and its length is divided by it.",
    .upstream = k_hccl_gather,
    .bad = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
           "--hccl-slice-size 0",
    .good = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
            "--hccl-slice-size 1048576",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::disable_gloo_group) && c[flag::hccl_slice_size] == 0 && gathers_state(c)) {
          c.report(flag::hccl_slice_size, "the optimizer's state cannot be sent in slices of 0")
            .fix_by_removing(flag::hccl_slice_size);
        }
      },
  },
  Rule{
    .name = "hccl-slice-size-negative",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "at the first checkpoint",
    .why = "With a negative size the loop over the slices never runs. Saving succeeds and writes zeros, and loading "
           "fills the master weights with zeros.",
    .upstream = k_hccl_gather,
    .bad = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
           "--hccl-slice-size -1",
    .good = "--disable-gloo-group --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::disable_gloo_group) && c[flag::hccl_slice_size] < 0 &&
            ((gathers_state(c) && runs(c, During::saving)) ||
             (c.has(flag::load) && c.on(flag::use_distributed_optimizer)))) {
          c.report(flag::hccl_slice_size, "with {} none of the optimizer's state is saved or loaded",
                   c.shown(flag::hccl_slice_size))
            .fix_by_removing(flag::hccl_slice_size);
        }
      },
  },
  Rule{
    .name = "hccl-slice-size-ignored",
    .severity = Severity::warning,
    .why = "Only the HCCL code that stands in for Gloo reads the slice size.",
    .upstream = k_hccl_gather,
    .bad = "--hccl-slice-size 31457280",
    .good = "--hccl-slice-size 31457280 --disable-gloo-group",
    .check =
      [](Context& c) {
        if (c.is_given(flag::hccl_slice_size)) {
          c.require_on(flag::hccl_slice_size, flag::disable_gloo_group);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::disable_gloo_group,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::disable_gloo_group); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::gloo
