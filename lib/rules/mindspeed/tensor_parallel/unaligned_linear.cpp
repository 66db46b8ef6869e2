// --unaligned-linear: tensor parallelism over heads and sequences that do not divide evenly.

#include "engine/context.hpp"
#include "rules/mindspeed/tensor_parallel/engine_linears.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::unaligned_linear {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/tensor_parallel/unaligned_linear_feature.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.tensor_parallel.layers.ColumnParallelLinear", "UnalignedColumnParallelLinearAdaptor"},
  {"megatron.core.tensor_parallel.layers.RowParallelLinear", "UnalignedRowParallelLinearAdaptor"},
  {"megatron.core.utils.divide", "divide_adaptor"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding.get_rotary_seq_len",
   "get_rotary_seq_len"},
  {"megatron.core.transformer.transformer_config.TransformerConfig.__post_init__", "transformer_config_post_init"},
  {"megatron.core.tensor_parallel.mappings.gather_from_sequence_parallel_region",
   "gather_from_sequence_parallel_region_adaptor"},
  {"megatron.core.tensor_parallel.mappings.scatter_to_sequence_parallel_region",
   "scatter_to_sequence_parallel_region_adaptor"},
  {"megatron.core.tensor_parallel.mappings.reduce_scatter_to_sequence_parallel_region",
   "reduce_scatter_to_sequence_parallel_region_adaptor"},
};

void check_other_linears(Context& c) {
  if (c.on(flag::unaligned_linear)) {
    for (const Flag other : {flag::use_ascend_mc2, flag::use_ascend_coc, flag::tp_2d}) {
      c.require_off(flag::unaligned_linear, other);
    }
  }
}

void check_documented_limits(Context& c) {
  if (!c.on(flag::unaligned_linear)) {
    return;
  }
  const auto report = [&](Flag other) {
    c.report(flag::unaligned_linear, "--unaligned-linear has not been adapted to {}", c.shown(other))
      .fix_by_removing(flag::unaligned_linear);
  };
  if (c[flag::context_parallel_size] > 1) {
    report(flag::context_parallel_size);
  }
  for (const Flag other : {flag::multi_latent_attention, flag::use_legacy_models}) {
    if (c.on(other)) {
      report(other);
    }
  }
}

constexpr Rule k_outside_its_scope{
  .name = "unaligned-linear-outside-its-scope",
  .severity = Severity::warning,
  .moment = Moment::train,
  .since = release::mindspeed(26, 0),
  .why = "The feature's guide rules out context parallelism, latent attention and legacy models, and no code checks.",
  .upstream = "MindSpeed:docs/zh/features/unaligned_linear.md",
  .bad = "--unaligned-linear --context-parallel-size 2",
  .good = "--unaligned-linear",
  .check = check_documented_limits,
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "unaligned-linear-with-other-linears",
    .why = "MC2, CoC and TP-2D each bring their own parallel linear layers, which take equal shares only.",
    .upstream = k_validator,
    .bad = "--unaligned-linear --use-ascend-coc",
    .good = "--unaligned-linear",
    .check = check_other_linears,
  },
  Rule{
    .name = "unaligned-linear-with-experts",
    .why = "The token dispatchers assume that every tensor-parallel rank holds equally many tokens.",
    .upstream = k_validator,
    .bad = "--unaligned-linear --num-experts 8 --disable-bias-linear",
    .good = "--num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::unaligned_linear) && c.value_or(flag::num_experts, 0) > 1) {
          c.report(flag::unaligned_linear, "--unaligned-linear cannot be used with {}", c.shown(flag::num_experts))
            .fix_by_removing(flag::unaligned_linear);
        }
      },
  },
  Rule{
    .name = "unaligned-linear-breaks-engine-linears",
    .moment = Moment::model,
    .why = "The Transformer Engine layers, which are the default, are built from Megatron's own linears. Their "
           "constructor raises a TypeError once this feature has taken the class's name.",
    .upstream = "MindSpeed:mindspeed/features_manager/tensor_parallel/unaligned_linear_feature.py:register_patches",
    .bad = "--unaligned-linear --use-flash-attn --transformer-impl transformer_engine",
    .good = "--unaligned-linear --use-flash-attn --transformer-impl local",
    .check =
      [](Context& c) {
        if (is_enabled_by(c, flag::unaligned_linear)) {
          require_local_linears(c, flag::unaligned_linear);
        }
      },
  },
  k_outside_its_scope,
  variant_of(k_outside_its_scope,
             {.before = release::mindspeed(26, 0), .upstream = "MindSpeed:docs/features/unaligned_linear.md"}),
};

const Registration k_registration({
  .id = feature::unaligned_linear,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::unaligned_linear); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::unaligned_linear
