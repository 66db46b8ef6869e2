// What fails while pretrain_mamba.py or pretrain_hybrid.py builds its stack of layers.

#include <algorithm>
#include <optional>
#include <string>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/hybrid_pattern.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::mamba_layers {
namespace {

using hybrid::builds_mamba;

constexpr std::string_view k_allocation =
  "Megatron-LM:megatron/core/ssm/mamba_hybrid_layer_allocation.py:allocate_layers";
/// MindSpeed-LLM's mixer has flags of its own, and its Mamba feature has the rules for them.
constexpr StackSet k_stock_mixer = k_megatron | k_mindspeed;

constexpr std::string_view k_builder = "Megatron-LM:mamba_builders.py:mamba_builder";
constexpr Release k_with_builder = release::megatron(0, 15);
constexpr Release k_with_layer_pattern = release::megatron(0, 17);
/// The Mamba model became the hybrid model.
constexpr Release k_renamed = release::megatron(0, 18);
constexpr Release k_with_default_spec = release::megatron(0, 19);

void check_ratios(Context& c) {
  if (!builds_mamba(c)) {
    return;
  }
  const double attention = c[flag::hybrid_attention_ratio];
  const double mlp = c[flag::hybrid_mlp_ratio];
  const bool is_possible = attention >= 0 && mlp >= 0 && attention + mlp <= 1;
  if (!is_possible) {
    c.report(mlp == 0 ? flag::hybrid_attention_ratio : flag::hybrid_mlp_ratio,
             "the shares of attention and MLP layers must not be negative, or add up to more than 1")
      .invalidates(flag::hybrid_attention_ratio)
      .invalidates(flag::hybrid_mlp_ratio);
  }
}

void check_pattern(Context& c) {
  constexpr TextFlag k_pattern = flag::hybrid_override_pattern;
  if (!builds_mamba(c) || !c.has(k_pattern)) {
    return;
  }
  const std::string_view given = c[k_pattern];
  if (given.find_first_not_of(hybrid::layer_symbols(c)) != std::string_view::npos) {
    c.report(k_pattern, "the pattern may hold only M (Mamba), * (attention){}",
             hybrid::layer_symbols(c) == hybrid::k_symbols ? " and - (MLP)" : ", - (MLP) and E (experts)")
      .invalidates(k_pattern);
  } else if (c[flag::num_layers] != given.size()) {
    c.report(k_pattern, "the pattern has {} for {} layers", counted(std::ssize(given), "symbol"), c[flag::num_layers])
      .fix(flag::num_layers, given.size())
      .invalidates(k_pattern);
  } else if ((c.on(flag::hybrid_attention_ratio) || c.on(flag::hybrid_mlp_ratio)) &&
             c[flag::num_layers] <= limits::k_layers) {
    const std::string implied = hybrid::pattern_from_ratios(c);
    const auto differs = [&](char symbol) {
      return std::ranges::count(given, symbol) != std::ranges::count(implied, symbol);
    };
    if (std::ranges::any_of(hybrid::layer_symbols(c), differs)) {
      c.report(k_pattern, "the pattern has other numbers of each kind of layer than the ratios give: {}",
               abridged(implied))
        .fix({{flag::hybrid_attention_ratio, Value()}, {flag::hybrid_mlp_ratio, Value()}});
    }
  }
}

bool builds_stock_mixer(Reader& c) {
  return builds_mamba(c) &&
         (c.includes(flag::spec, "megatron.core.models.mamba.mamba_layer_specs") ||
          c.includes(flag::spec, "megatron.core.models.hybrid.hybrid_layer_specs") ||
          (!c.has(flag::spec) && c.is_since(k_with_default_spec))) &&
         hybrid::pattern(c).find(hybrid::k_mixer_symbol) != std::string::npos;
}

/// What Megatron-LM 0.13 added, together with context parallelism for the mixer.
void check_head_groups(Context& c, Int heads) {
  const Int groups = c[flag::mamba_num_groups];
  const Int tp = c[flag::tensor_model_parallel_size];
  const Int cp = c[flag::context_parallel_size];
  if (heads % groups != 0) {
    c.report(flag::mamba_num_groups, "{} Mamba heads cannot be split into {} groups", heads, groups)
      .fix_to_divisor(flag::mamba_num_groups, heads);
  } else if (heads / tp % cp != 0 || (groups / tp % cp != 0 && cp % (groups / tp) != 0)) {
    c.report(flag::context_parallel_size, "{} Mamba heads in {} groups cannot be split across TP {} x CP {}", heads,
             groups, tp, cp)
      .fix_to_divisor(flag::context_parallel_size, heads / tp);
  } else if (const Int outputs = 2 * heads * c[flag::mamba_head_dim] + 2 * groups * c[flag::mamba_state_dim] + heads;
             c.on(flag::fp8) && outputs % 16 != 0) {
    c.report(flag::fp8, "FP8 needs the mixer's input projection to have a multiple of 16 outputs, not {}", outputs)
      .fix_by_removing(flag::fp8);
  }
}

void check_mixer_shape(Context& c) {
  if (!builds_stock_mixer(c)) {
    return;
  }
  const bool has_heads = c.has(flag::mamba_num_heads);
  if (has_heads && c[flag::mamba_num_heads] < 1) {
    c.report(flag::mamba_num_heads, "a mixer needs at least one head").fix_by_removing(flag::mamba_num_heads);
    return;
  }
  const Int width = has_heads ? c[flag::mamba_num_heads] * c[flag::mamba_head_dim] : 2 * c[flag::hidden_size];
  for (const IntFlag part : {flag::mamba_head_dim, flag::mamba_num_groups}) {
    if (c[part] < 1 || width % c[part] != 0) {
      c.report(part, "the mixer's width of {}{} cannot be cut up by {}", width,
               has_heads ? "" : ", twice the hidden size,", c.shown(part))
        .fix_to_divisor(part, width);
      return;
    }
  }
  const Int heads = width / c[flag::mamba_head_dim];
  const Int groups = c[flag::mamba_num_groups];
  if (const Int ranks = c[flag::tensor_model_parallel_size]; heads % ranks != 0 || groups % ranks != 0) {
    c.report(flag::tensor_model_parallel_size, "{} Mamba heads in {} groups cannot be split across {} ranks", heads,
             groups, ranks)
      .fix_to_divisor(flag::tensor_model_parallel_size, groups);
  } else if (c.is_since(release::megatron(0, 13))) {
    check_head_groups(c, heads);
  }
}

constexpr Rule k_spec{
  .name = "mamba-without-spec",
  .moment = Moment::model,
  .stacks = k_stock_mixer,
  .before = k_with_builder,
  .why = "The Mamba script has no default definition of its layers.",
  .upstream = "Megatron-LM:pretrain_mamba.py:model_provider",
  .bad = "pretrain_mamba.py",
  .good = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec",
  .check =
    [](Context& c) {
      if (builds_mamba(c) && !c.has(flag::spec) && !c.is(flag::transformer_impl, "inference_optimized") &&
          !c.is_set(flag::export_kd_teacher_load)) {
        c.report(flag::spec, "{} needs --spec", c.entry())
          .missing(flag::spec)
          .help("add --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec");
      }
    },
};

constexpr Rule k_legacy{
  .name = "mamba-with-legacy-models",
  .moment = Moment::model,
  .stacks = k_stock_mixer,
  .before = k_with_builder,
  .why = "Mamba exists only as a model of Megatron Core.",
  .upstream = "Megatron-LM:pretrain_mamba.py:model_provider",
  .bad = "pretrain_mamba.py --spec my_model.specs stack --use-legacy-models --ckpt-format torch",
  .good = "pretrain_mamba.py --spec my_model.specs stack",
  .check =
    [](Context& c) {
      if (builds_mamba(c) && c.on(flag::use_legacy_models)) {
        c.report(flag::use_legacy_models, "pretrain_mamba.py cannot be used with --use-legacy-models")
          .fix_by_removing(flag::use_legacy_models);
      }
    },
};

constexpr Rule k_no_pattern{
  .name = "hybrid-model-without-pattern",
  .severity = Severity::warning,
  .moment = Moment::model,
  .since = k_with_layer_pattern,
  .before = k_renamed,
  .why = "Only the pattern says which layers to build. Earlier releases made every layer a Mamba layer by default.",
  .upstream = "Megatron-LM:megatron/core/models/mamba/mamba_model.py:MambaModel.__init__",
  .upstream_names = "select_pipeline_segment",
  .bad = "pretrain_mamba.py --spec my_model.specs stack",
  .good = "pretrain_mamba.py --spec my_model.specs stack --hybrid-layer-pattern MMMMMMMM",
  .check =
    [](Context& c) {
      if (builds_mamba(c) && !c.has(flag::hybrid_layer_pattern) && !c.on(flag::use_checkpoint_args)) {
        const Int layers = std::clamp<Int>(c[flag::num_layers], 1, limits::k_layers);
        c.report(flag::hybrid_layer_pattern, "without --hybrid-layer-pattern, {} builds no layers", c.entry())
          .missing(flag::hybrid_layer_pattern)
          .fix(flag::hybrid_layer_pattern,
               std::string(static_cast<std::size_t>(layers.value()), hybrid::k_mixer_symbol));
      }
    },
};

constexpr Step k_steps[] = {
  k_spec,
  variant_of(k_spec, {.stacks = k_stock_mixer, .since = k_with_builder, .before = k_renamed, .upstream = k_builder}),
  variant_of(
    k_spec,
    {.since = k_renamed, .before = k_with_default_spec, .upstream = "Megatron-LM:hybrid_builders.py:hybrid_builder"}),
  k_legacy,
  variant_of(k_legacy, {.stacks = k_stock_mixer, .since = k_with_builder, .before = k_renamed, .upstream = k_builder}),
  Rule{
    .name = "hybrid-ratios-out-of-range",
    .moment = Moment::model,
    .before = k_with_layer_pattern,
    .why = "The ratios are the shares of all layers that are attention and MLP layers. The rest are Mamba layers.",
    .upstream = k_allocation,
    .bad = "pretrain_mamba.py --spec my_model.specs stack --hybrid-attention-ratio 0.75 --hybrid-mlp-ratio 0.5",
    .good = "pretrain_mamba.py --spec my_model.specs stack --hybrid-attention-ratio 0.125 --hybrid-mlp-ratio 0.5",
    .check = check_ratios,
  },
  Rule{
    .name = "hybrid-pattern-invalid",
    .moment = Moment::model,
    .before = k_with_layer_pattern,
    .why = "The pattern names the kind of every layer. Given beside the ratios, it may only put their layers in "
           "another order.",
    .upstream = k_allocation,
    .bad = "pretrain_mamba.py --spec my_model.specs stack --hybrid-override-pattern 'M-M*'",
    .good = "pretrain_mamba.py --spec my_model.specs stack --hybrid-override-pattern 'M-M*M-M-'",
    .check = check_pattern,
  },
  Rule{
    .name = "mamba-with-virtual-stages",
    .moment = Moment::model,
    .before = k_with_layer_pattern,
    .why = "The Mamba stack gives each pipeline stage one run of layers, and knows nothing of chunks.",
    .upstream = "Megatron-LM:megatron/core/ssm/mamba_block.py:_select_layers_for_pipeline_parallel",
    .bad = "pretrain_mamba.py --spec my_model.specs stack --pipeline-model-parallel-size 4 "
           "--num-layers-per-virtual-pipeline-stage 1",
    .good = "pretrain_mamba.py --spec my_model.specs stack",
    .check =
      [](Context& c) {
        if (builds_mamba(c) && c.has(flag::virtual_pipeline_model_parallel_size) &&
            c[flag::pipeline_model_parallel_size] > 1) {
          Flag cause = flag::num_virtual_stages_per_pipeline_rank;
          if (!c.has(cause)) {
            cause = c.has(flag::pipeline_model_parallel_layout) ? Flag(flag::pipeline_model_parallel_layout)
                                                                : Flag(flag::num_layers_per_virtual_pipeline_stage);
          }
          c.report(cause, "a Mamba model cannot have virtual pipeline stages").fix_by_removing(cause);
        }
      },
  },
  Rule{
    .name = "mamba-ignores-stage-sizes",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_megatron,
    .before = k_with_layer_pattern,
    .why = "The Mamba stack gives every stage the same number of layers, and drops those that are left over. "
           "Megatron-LM 0.16 obeys the sizes of the first and the last stage, but no other flag.",
    .upstream = "Megatron-LM:megatron/core/ssm/mamba_block.py:_select_layers_for_pipeline_parallel",
    .bad = "pretrain_mamba.py --spec my_model.specs stack --pipeline-model-parallel-size 2 --num-layers 7 "
           "--account-for-loss-in-pipeline-split",
    .good = "pretrain_mamba.py --spec my_model.specs stack --pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (const std::optional<Flag> ignored = hybrid::ignored_split_flag(c)) {
          c.report(*ignored, "a Mamba model ignores {}, and builds {} on every stage", c.spelling(*ignored),
                   counted((c[flag::num_layers] / c[flag::pipeline_model_parallel_size]).value(), "layer"))
            .fix_by_removing(*ignored);
        }
      },
  },
  k_no_pattern,
  variant_of(k_no_pattern, {.since = k_renamed,
                            .upstream = "Megatron-LM:megatron/core/models/hybrid/hybrid_model.py:HybridModel.__init__",
                            .upstream_names = "select_pipeline_segment"}),
  Rule{
    .name = "mamba-shape-not-divisible",
    .moment = Moment::model,
    .stacks = k_stock_mixer,
    .why = "A mixer's channels are cut into heads and into groups, and each tensor-parallel rank holds a whole number "
           "of both.",
    .upstream = "Megatron-LM:megatron/core/ssm/mamba_mixer.py:MambaMixer.__init__",
    .bad = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec "
           "--tensor-model-parallel-size 2 --mamba-num-groups 1 --hybrid-override-pattern MMMMMMMM",
    .good = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec "
            "--tensor-model-parallel-size 2 --mamba-num-groups 2 --hybrid-override-pattern MMMMMMMM",
    .check = check_mixer_shape,
  },
};

const Registration k_registration(part::mamba_layers, k_steps);

}  // namespace
}  // namespace trainplan::features::mamba_layers
