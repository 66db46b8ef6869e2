// Muon, Lion and SOAP, and the layer-wise optimizer that spreads their whole matrices over the data-parallel ranks.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/optimizer_state.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::muon {
namespace {

constexpr std::string_view k_factory =
  "Megatron-LM:megatron/core/optimizer/__init__.py:_get_megatron_emerging_optimizer";

/// Until 0.18 Lion takes Adam's path, and not Muon's.
bool needs_whole_matrices(Reader& c) {
  return uses_emerging_optimizer(c) && (c.is_since(release::megatron(0, 18)) || !c.is(flag::optimizer, "lion"));
}

void check_overlap(Context& c) {
  const bool can_be_spread = c.is_since(release::megatron(0, 17));
  if (!needs_whole_matrices(c) || (can_be_spread && c.is(flag::optimizer, "dist_muon"))) {
    return;
  }
  const Flag overlap = c.on(flag::overlap_grad_reduce) ? flag::overlap_grad_reduce : flag::overlap_param_gather;
  if (!c.on(overlap)) {
    return;
  }
  Finding& finding = c.report(overlap, "{} cannot be used with {}", c.shown(flag::optimizer), c.spelling(overlap));
  finding.fix({Edit(flag::overlap_grad_reduce, Value()), Edit(flag::overlap_param_gather, Value())});
  if (can_be_spread) {
    finding.fix(flag::optimizer, "dist_muon");
  }
}

void check_unread_flags(Context& c) {
  for (const Flag setting : std::initializer_list<Flag>{
         flag::muon_momentum, flag::muon_split_qkv, flag::muon_use_nesterov, flag::muon_nesterov, flag::muon_scale_mode,
         flag::muon_fp32_matmul_prec, flag::muon_num_ns_steps, flag::muon_tp_mode, flag::muon_extra_scale_factor,
         flag::muon_coefficient_type, flag::muon_scalar_optimizer}) {
    if (c.is_given(setting) && !uses_emerging_optimizer(c)) {
      c.report(setting, "{} has no effect with {}", c.spelling(setting), c.shown(flag::optimizer))
        .missing(flag::optimizer)
        .help("add --optimizer muon, or remove Muon's flags");
      return;
    }
  }
}

constexpr Rule k_fp16{
  .name = "muon-with-fp16",
  .moment = Moment::train,
  .during = During::optimizer,
  .since = release::megatron(0, 16),
  .before = release::megatron(0, 18),
  .why = "Muon and the optimizers that share its code have no loss scaler, and train only in bf16 or fp32.",
  .upstream = "Megatron-LM:megatron/core/optimizer/muon.py:get_megatron_muon_optimizer",
  .upstream_names = "fp16",
  .bad = "--optimizer muon --fp16 without --bf16",
  .good = "--optimizer muon",
  .check =
    [](Context& c) {
      if (c.on(flag::fp16) && needs_whole_matrices(c)) {
        c.report(flag::fp16, "{} cannot be used with --fp16", c.shown(flag::optimizer))
          .fix({Edit(flag::fp16, Value()), Edit(flag::bf16, true)});
      }
    },
};

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::optimizer},
    .because = "dist_muon is an old name for Muon in the layer-wise optimizer",
    .apply =
      [](Context& c) {
        if (c.is(flag::optimizer, "dist_muon")) {
          c.set(flag::optimizer, "muon");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::use_distributed_optimizer},
    .because = "the layer-wise optimizer takes its place, since this optimizer needs whole matrices",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_distributed_optimizer) && uses_emerging_optimizer(c)) {
          c.set(flag::use_distributed_optimizer, false);
        }
      },
  },
  Rule{
    .name = "muon-with-distributed-optimizer",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 18),
    .why = "Muon works on whole matrices, and the distributed optimizer cuts them wherever a shard ends. dist_muon "
           "gives each rank whole ones.",
    .upstream = k_validate_args,
    .upstream_names = "optimizer",
    .bad = "--optimizer muon --use-distributed-optimizer",
    .good = "--optimizer dist_muon",
    .check =
      [](Context& c) {
        if (c.on(flag::use_distributed_optimizer) && needs_whole_matrices(c)) {
          c.report(flag::use_distributed_optimizer, "{} cannot be used with --use-distributed-optimizer",
                   c.shown(flag::optimizer))
            .fix({Edit(flag::use_distributed_optimizer, Value()), Edit(flag::optimizer, "dist_muon")})
            .fix_by_removing(flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "muon-with-communication-overlap",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 18),
    .why =
      "Muon's step has not been adapted to reductions and gathers that are still under way. From 0.17 dist_muon has.",
    .upstream = k_validate_args,
    .upstream_names = "optimizer",
    .bad = "--optimizer muon --overlap-grad-reduce",
    .good = "--optimizer muon",
    .check = check_overlap,
  },
  Rule{
    .name = "muon-with-fsdp",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why =
      "Muon and the optimizers that share its code work on whole matrices, of which FSDP leaves a rank only a shard.",
    .upstream = k_validate_args,
    .upstream_names = "optimizer",
    .bad = "--optimizer muon --use-megatron-fsdp --ckpt-format fsdp_dtensor",
    .good = "--optimizer muon",
    .check =
      [](Context& c) {
        if (needs_whole_matrices(c)) {
          c.require_off(flag::optimizer, flag::use_torch_fsdp2);
          c.require_off(flag::optimizer, flag::use_megatron_fsdp);
        }
      },
  },
  k_fp16,
  variant_of(k_fp16, {.since = release::megatron(0, 18), .upstream = k_factory, .upstream_names = "fp16"}),
  Rule{
    .name = "layer-wise-optimizer-with-step-overlap",
    .moment = Moment::train,
    .during = During::optimizer,
    .since = release::megatron(0, 18),
    .why = "The overlap splits the optimizer by virtual stage, and the layer-wise one spreads all the stages at once.",
    .upstream = k_factory,
    .upstream_names = "overlap_param_gather_with_optimizer_step",
    .bad = "--overlap-param-gather-with-optimizer-step --pipeline-model-parallel-size 4 "
           "--num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch --use-distributed-optimizer "
           "--overlap-param-gather --overlap-grad-reduce --optimizer muon",
    .good = "--overlap-param-gather-with-optimizer-step --pipeline-model-parallel-size 4 "
            "--num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch --use-distributed-optimizer "
            "--overlap-param-gather --overlap-grad-reduce",
    .check =
      [](Context& c) {
        if (c.on(flag::overlap_param_gather_with_optimizer_step) && uses_layer_wise_optimizer(c)) {
          c.require_off(flag::optimizer, flag::overlap_param_gather_with_optimizer_step);
        }
      },
  },
  Rule{
    .name = "lion-without-settings",
    .moment = Moment::train,
    .during = During::optimizer,
    .since = release::megatron(0, 17),
    .before = release::megatron(0, 18),
    .why = "The parser offers Lion, but this release can make the settings only of Adam, SGD and Muon.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_megatron_optimizer_config",
    .bad = "--optimizer lion",
    .good = "--optimizer muon --muon-scalar-optimizer lion",
    .check =
      [](Context& c) {
        if (c.is(flag::optimizer, "lion")) {
          c.report(flag::optimizer, "--optimizer lion cannot be built in this release")
            .help("choose another optimizer, or move to Megatron-LM 0.18");
        }
      },
  },
  Rule{
    .name = "muon-flags-without-muon",
    .severity = Severity::warning,
    .moment = Moment::train,
    .since = release::megatron(0, 16),
    .why = "Adam is the default, and neither it nor SGD reads these flags.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_megatron_optimizer_config",
    .bad = "--muon-momentum 0.95",
    .good = "--muon-momentum 0.95 --optimizer muon",
    .check = check_unread_flags,
  },
  Rewrite{
    .moment = Moment::train,
    .since = release::megatron(0, 16),
    .because = "the optimizer comes from a library that is installed apart from the stack",
    .apply =
      [](Context& c) {
        if (uses_emerging_optimizer(c) && runs(c, During::optimizer)) {
          c.need_from_machine("emerging_optimizers");
        }
      },
  },
  Rule{
    .name = "muon-gather-with-replicas-of-experts-alone",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 19),
    .why = "With one data-parallel rank, Muon deals no weights out. The experts have replicas all the same, and their "
           "overlapped gather looks for each one's share.",
    .upstream =
      "Megatron-LM:megatron/core/distributed/param_and_grad_buffer.py:_ParamAndGradBucketGroup.start_param_sync",
    .upstream_names = "layerwise_param_flat_sizes",
    .bad = "WORLD_SIZE=2 --optimizer muon --use-distributed-optimizer --overlap-grad-reduce --num-experts 8 "
           "--disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel --expert-tensor-parallel-size 1 "
           "--overlap-param-gather",
    .good = "WORLD_SIZE=2 --optimizer muon --use-distributed-optimizer --overlap-grad-reduce --num-experts 8 "
            "--disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel --expert-tensor-parallel-size 1",
    .check =
      [](Context& c) {
        if (c.is_one_of(flag::optimizer, {"muon", "dist_muon"}) && c.on(flag::overlap_param_gather) &&
            architecture::has_stock_moe_layers(c) &&
            c[flag::data_parallel_size] * c[flag::context_parallel_size] == 1 &&
            c[flag::tensor_model_parallel_size] >
              c[flag::expert_model_parallel_size] * architecture::expert_tensor_parallel_size(c)) {
          c.report(flag::overlap_param_gather, "Muon cannot overlap its gather when only the experts have replicas")
            .fix_by_removing(flag::overlap_param_gather);
        }
      },
  },
};

const Registration k_registration({.id = feature::muon, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::muon
