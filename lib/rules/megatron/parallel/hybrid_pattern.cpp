// --hybrid-layer-pattern, which spells a hybrid model's layers, its pipeline stages and its prediction layers.

#include "job/hybrid_pattern.hpp"

#include <string>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::hybrid_pattern {
namespace {

using hybrid::given_pattern_flag;

constexpr Release k_first = release::megatron(0, 17);
/// The code moved from megatron/core/ssm.
constexpr Release k_moved = release::megatron(0, 18);
constexpr TextFlag k_pattern = flag::hybrid_layer_pattern;

hybrid::Parts parts(Reader& c) {
  return hybrid::parts_of(c[k_pattern]);
}

bool holds(std::string_view layers, char symbol) {
  return layers.find(symbol) != std::string_view::npos;
}

bool has_latent_layers(std::string_view layers) {
  return holds(layers, hybrid::k_sparse_attention_symbol) || holds(layers, hybrid::k_latent_attention_symbol);
}

void append_old_depths(Context& c) {
  constexpr TextFlag k_depth = flag::mtp_hybrid_override_pattern;
  if (!c.has(k_depth) || c.value_or(flag::mtp_num_layers, 0) < 1) {
    return;
  }
  std::string text(c.has(k_pattern) ? c[k_pattern] : "");
  if (holds(text, '/')) {
    return;
  }
  if (c[flag::mtp_num_layers] * (c[k_depth].size() + 1) > limits::k_list_items) {
    throw Undecided{"fewer prediction layers"};
  }
  for (Int depth = 0; depth < c[flag::mtp_num_layers]; ++depth) {
    text += fmt::format("/{}", c[k_depth]);
  }
  c.set(k_pattern, text);
  c.set(k_depth, Value());
}

/// What is wrong with the model's own layers, or with one depth's. Empty if nothing is.
std::string fault_in(std::string_view layers, std::string_view symbols) {
  if (layers.find_first_not_of(symbols) != std::string_view::npos) {
    return fmt::format(
      "may name only the layers {} on this release, with | between stages and / before each "
      "prediction depth",
      symbols);
  }
  return holds(layers, hybrid::k_attention_symbol) && has_latent_layers(layers)
           ? "cannot mix ordinary attention (*) with latent or sparse attention"
           : "";
}

void check_syntax(Context& c) {
  if (!c.has(k_pattern)) {
    return;
  }
  const hybrid::Parts given = parts(c);
  std::string fault = fault_in(given.layers(), hybrid::layer_symbols(c));
  for (std::size_t depth = 0; fault.empty() && depth < given.depths.size(); ++depth) {
    fault = given.depths[depth] != given.depths.front() ? "must give every prediction depth the same layers"
            : holds(given.depths[depth], '|')           ? "cannot split a prediction depth into stages"
                                                        : fault_in(given.depths[depth], hybrid::layer_symbols(c));
  }
  if (!fault.empty()) {
    c.report(given_pattern_flag(c), "the pattern {}", fault).invalidates(k_pattern);
  }
}

void check_overridden_counts(Context& c) {
  if (!c.has(k_pattern)) {
    return;
  }
  const auto compare = [&](IntFlag count, std::size_t spelt) {
    if (spelt > 0 && c.has(count) && c[count] != spelt) {
      c.report(count, "{} is ignored, because the pattern has {}", c.shown(count), spelt).fix(count, spelt);
    }
  };
  compare(flag::num_layers, parts(c).layers().size());
  compare(flag::mtp_num_layers, parts(c).depths.size());
}

void take_counts(Context& c) {
  if (!c.has(k_pattern)) {
    return;
  }
  const hybrid::Parts given = parts(c);
  c.set(flag::num_layers, given.layers().size());
  if (!given.depths.empty()) {
    c.set(flag::mtp_num_layers, given.depths.size());
  }
  if (has_latent_layers(c[k_pattern])) {
    c.set(flag::multi_latent_attention, true);
  }
}

void check_other_splits(Context& c) {
  if (!c.has(k_pattern)) {
    return;
  }
  const auto refuse = [&](Flag other) {
    c.report(other, "{} cannot be used with {}, whose bars place the layers", c.spelling(other),
             c.spelling(given_pattern_flag(c)))
      .also(given_pattern_flag(c))
      .fix_by_removing(other)
      .invalidates(other);
  };
  const Flag others[] = {flag::num_layers_per_virtual_pipeline_stage, flag::num_virtual_stages_per_pipeline_rank,
                         flag::pipeline_model_parallel_layout, flag::account_for_embedding_in_pipeline_split,
                         flag::account_for_loss_in_pipeline_split};
  for (const Flag other : others) {
    if (c.is_given(other)) {
      refuse(other);
    }
  }
  for (const Flag end : {flag::decoder_first_pipeline_num_layers, flag::decoder_last_pipeline_num_layers}) {
    if (c.has(end) && parts(c).stages.size() > 1) {
      refuse(end);
    }
  }
}

void check_stage_count(Context& c) {
  const Int spelt = c.has(k_pattern) ? parts(c).stages.size() : 1;
  if (spelt > 1 && spelt % c[flag::pipeline_model_parallel_size] != 0) {
    c.report(given_pattern_flag(c), "the pattern's {} stages cannot be dealt out evenly to {} pipeline ranks", spelt,
             c[flag::pipeline_model_parallel_size])
      .also(flag::pipeline_model_parallel_size)
      .fix_to_divisor(flag::pipeline_model_parallel_size, spelt);
  }
}

void check_plain_split(Context& c) {
  if (!hybrid::builds_mamba(c) || !c.has(k_pattern) || parts(c).stages.size() > 1 || has_uneven_ends(c)) {
    return;
  }
  if (const Int stages = c[flag::pipeline_model_parallel_size]; c[flag::num_layers] % stages != 0) {
    c.report(given_pattern_flag(c), "the pattern's {} cannot be split evenly across {} pipeline stages",
             counted(c[flag::num_layers].value(), "layer"), stages)
      .help("put a | in the pattern wherever a stage ends")
      .fix_to_divisor(flag::pipeline_model_parallel_size, c[flag::num_layers]);
  }
}

constexpr Rule k_malformed{
  .name = "hybrid-pattern-malformed",
  .moment = Moment::arguments,
  .since = k_first,
  .before = k_moved,
  .why =
    "Each symbol is one layer: M is Mamba, * attention, - an MLP, E experts and G a gated delta net. Later "
    "releases add D for sparse and + for latent attention, which make all attention latent. The prediction "
    "depths share one definition.",
  .upstream = "Megatron-LM:megatron/core/ssm/mamba_hybrid_layer_allocation.py:parse_hybrid_pattern",
  .bad = "--hybrid-layer-pattern 'M*X*M*M*'",
  .good = "--hybrid-layer-pattern 'M*M*M*M*'",
  .check = check_syntax,
};

constexpr Rule k_plain_split{
  .name = "hybrid-layers-not-divisible-by-pp",
  .moment = Moment::model,
  .since = k_first,
  .before = k_moved,
  .why =
    "A pattern without bars is cut into stages of one size, unless the first or last stage is given a size of its "
    "own.",
  .upstream = "Megatron-LM:megatron/core/ssm/mamba_hybrid_layer_allocation.py:select_pipeline_segment",
  .bad =
    "pretrain_mamba.py --spec my_model.specs stack --pipeline-model-parallel-size 2 --hybrid-layer-pattern "
    "'M-M*M' without --num-layers",
  .good =
    "pretrain_mamba.py --spec my_model.specs stack --pipeline-model-parallel-size 2 --hybrid-layer-pattern "
    "'M-M|*M' without --num-layers",
  .check = check_plain_split,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "hybrid-pattern-given-twice",
    .moment = Moment::arguments,
    .since = k_first,
    .why = "--hybrid-override-pattern is the older name of --hybrid-layer-pattern.",
    .upstream = k_validate_args,
    .upstream_names = "hybrid_override_pattern",
    .bad = "--hybrid-layer-pattern 'M*M*M*M*' --hybrid-override-pattern 'M*M*M*M*'",
    .good = "--hybrid-layer-pattern 'M*M*M*M*'",
    .check =
      [](Context& c) {
        if (c.has(flag::hybrid_override_pattern) && c.has(k_pattern)) {
          c.report(flag::hybrid_override_pattern,
                   "--hybrid-override-pattern cannot be used with --hybrid-layer-pattern")
            .fix_by_removing(flag::hybrid_override_pattern);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = k_first,
    .sets = {k_pattern},
    .because = "--hybrid-override-pattern is its older name",
    .apply =
      [](Context& c) {
        if (c.has(flag::hybrid_override_pattern) && !c.has(k_pattern)) {
          c.set(k_pattern, c[flag::hybrid_override_pattern]);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = k_first,
    .sets = {k_pattern, flag::mtp_hybrid_override_pattern},
    .because = "the prediction layers are written at the end of the model's pattern",
    .apply = append_old_depths,
  },
  k_malformed,
  variant_of(k_malformed,
             {.since = k_moved,
              .upstream = "Megatron-LM:megatron/core/models/hybrid/hybrid_layer_allocation.py:parse_hybrid_pattern"}),
  Rule{
    .name = "hybrid-pattern-overrides-layer-count",
    .severity = Severity::warning,
    .moment = Moment::arguments,
    .since = k_first,
    .why = "The pattern decides how many layers and prediction depths there are, whatever the flags for them say.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_in_pattern inferred_mtp_num_layers",
    .bad = "--hybrid-layer-pattern 'M*M*'",
    .good = "--hybrid-layer-pattern 'M*M*' without --num-layers",
    .check = check_overridden_counts,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = k_first,
    .sets = {flag::num_layers, flag::mtp_num_layers, flag::multi_latent_attention},
    .because = "the hybrid pattern has these layers",
    .apply = take_counts,
  },
  Rule{
    .name = "hybrid-pattern-with-other-split",
    .moment = Moment::arguments,
    .since = k_first,
    .why = "A pattern's bars give both the stages and the virtual stages. Only a pattern without bars may have first "
           "and last stages of a given size.",
    .upstream = k_validate_args,
    .upstream_names = "has_pipes",
    .bad =
      "--pipeline-model-parallel-size 2 --hybrid-layer-pattern 'M*M*M*M*' --num-virtual-stages-per-pipeline-rank 2",
    .good = "--pipeline-model-parallel-size 2 --hybrid-layer-pattern 'M*|M*|M*|M*'",
    .check = check_other_splits,
  },
  Rule{
    .name = "hybrid-stages-not-divisible-by-pp",
    .moment = Moment::arguments,
    .since = k_first,
    .why = "The stages between the bars go to the pipeline ranks in turn, and every rank takes the same number.",
    .upstream = k_validate_args,
    .upstream_names = "hybrid_pipeline_segments",
    .bad = "--pipeline-model-parallel-size 4 --hybrid-layer-pattern 'M*M*|M*M*'",
    .good = "--pipeline-model-parallel-size 2 --hybrid-layer-pattern 'M*M*|M*M*'",
    .check = check_stage_count,
  },
  Rule{
    .name = "hybrid-pattern-without-layers",
    .moment = Moment::config,
    .since = k_first,
    .why = "The pattern's layers replace --num-layers, and the scale of the initial weights is divided by their "
           "number.",
    .upstream = "Megatron-LM:megatron/core/utils.py:scaled_init_method_normal",
    .bad = "--hybrid-layer-pattern ''",
    .good = "--hybrid-layer-pattern 'M*M*M*M*'",
    .check =
      [](Context& c) {
        if (c.has(k_pattern) && c[flag::num_layers] == 0) {
          c.report(given_pattern_flag(c), "the hybrid pattern leaves the model without layers")
            .fix_by_removing(given_pattern_flag(c))
            .invalidates(flag::num_layers);
        }
      },
  },
  Rewrite{
    .moment = Moment::config,
    .since = k_moved,
    .sets = {flag::experimental_attention_variant},
    .because = "the hybrid pattern has layers of sparse attention",
    .apply =
      [](Context& c) {
        if (c.has(k_pattern) && holds(c[k_pattern], hybrid::k_sparse_attention_symbol)) {
          c.set(flag::experimental_attention_variant, Value("dsa"));
        }
      },
  },
  k_plain_split,
  variant_of(k_plain_split, {.since = k_moved,
                             .upstream = "Megatron-LM:megatron/core/models/hybrid/hybrid_layer_allocation.py:"
                                         "select_pipeline_segment"}),
  Rule{
    .name = "hybrid-pattern-for-gpt-model",
    .severity = Severity::warning,
    .moment = Moment::model,
    .since = k_first,
    .why = "Validation takes the counts of layers and stages from the pattern for any script, but a GPT model's layers "
           "are all ordinary transformer layers.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .upstream_names = "TransformerBlock",
    .bad = "pretrain_gpt.py --hybrid-layer-pattern 'M*M*M*M*'",
    .good = "pretrain_mamba.py --spec my_model.specs stack --hybrid-layer-pattern 'M*M*M*M*'",
    .check =
      [](Context& c) {
        if (c.has(k_pattern) && c.is_entry_given() && architecture::builds_gpt(c)) {
          c.report(given_pattern_flag(c), "{} builds plain transformer layers, whatever kinds the pattern names",
                   c.entry())
            .help(c.is_since(k_moved) ? "start pretrain_hybrid.py instead" : "start pretrain_mamba.py instead");
        }
      },
  },
};

const Registration k_registration({.id = feature::hybrid_pattern, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::hybrid_pattern
