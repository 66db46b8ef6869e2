// --tp-2d: tensor parallelism over a grid of --tp-x by --tp-y devices. Its patches and start-up checks.

#include <algorithm>

#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::tp_2d {
namespace {

constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/tensor_parallel/tp_2d.py:validate_args";

constexpr PatchRow k_self_attention = {"megatron.core.transformer.attention.SelfAttention.__init__",
                                       "mindspeed_self_attention_init_wrapper"};
constexpr PatchRow k_module = {"megatron.core.transformer.module.MegatronModule.__init__",
                               "megatron_module_init_wrapper"};

constexpr PatchRow k_shared[] = {
  {"megatron.legacy.model.utils.get_norm", "get_norm_tp_2d"},
  {"megatron.core.distributed.finalize_model_grads._allreduce_layernorm_grads",
   "mindspeed_allreduce_layernorm_grads_wrapper"},
  {"megatron.core.transformer.mlp.MLP.__init__", "mindspeed_mlp_init_wrapper"},
  {"megatron.core.models.common.embeddings.language_model_embedding.LanguageModelEmbedding.forward",
   "mindspeed_language_model_embedding_forward_wrapper"},
  {"megatron.core.pipeline_parallel.schedules.get_tensor_shapes", "mindspeed_get_tensor_shapes_wrapper"},
  {"megatron.core.pipeline_parallel.schedules.forward_backward_pipelining_with_interleaving",
   "mindspeed_forward_backward_pipelining_with_interleaving_tp2d"},
  {"megatron.core.transformer.transformer_block.TransformerBlock.forward",
   "mindspeed_transformer_block_forward_wrapper"},
  {"megatron.core.transformer.transformer_config.TransformerConfig.__post_init__",
   "mindspeed_transformer_config_post_init"},
  {"megatron.core.parallel_state.initialize_model_parallel", "mindspeed_initialize_model_parallel_wrapper"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding", "MindSpeedRotaryEmbedding2D"},
  k_self_attention,
};

// MindSpeed does register the attention wrapper twice. The patch manager applies it once.
constexpr PatchRow k_mindspeed_only[] = {
  {"megatron.core.transformer.attention.Attention.__init__", "mindspeed_attention_init"},
  k_self_attention,
  k_module,
};

constexpr PatchRow k_llm_only[] = {
  {"mindspeed.core.tensor_parallel.tp_2d.parallel_linear_2d.ParallelLinear2D.__init__",
   "parallell_linear_2D_init_wrapper"},
  k_module,
};

void check_nanopipe(Context& c) {
  constexpr std::string_view k_nanopipe = "--use-nanopipe";
  const Job& job = *c.resolution().job;
  const auto is_nanopipe = [&](const Word& word) { return word.text == k_nanopipe; };
  if (std::ranges::none_of(job.launch->argv, is_nanopipe) || !c.on(flag::tp_2d)) {
    return;
  }
  Finding& finding = c.report(flag::tp_2d, "--tp-2d cannot be used with {}", k_nanopipe);
  finding.help(fmt::format("remove {}", k_nanopipe));
  if (std::ranges::any_of(job.arguments.unknown_flags, [&](const Word* word) { return is_nanopipe(*word); })) {
    finding.note("this release has also dropped nanopipe, so the flag stops a job without --tp-2d too");
  }
}

void check_grid(Context& c) {
  if (!c.on(flag::tp_2d)) {
    return;
  }
  const Int tp = c[flag::tensor_model_parallel_size];
  const Int x = c[flag::tp_x];
  const Int y = c[flag::tp_y];
  if (x >= 1 && tp % x == 0 && tp / x == y) {
    return;
  }
  Finding& finding = c.report(flag::tp_x,
                              "a grid of --tp-x {} by --tp-y {} does not match the {} tensor-parallel ranks", x, y, tp);
  finding.also(flag::tp_y).also(flag::tensor_model_parallel_size).invalidates(flag::tp_x).invalidates(flag::tp_y);
  if (x >= 1 && tp / x == y) {
    finding.note("MindSpeed's validator rounds the quotient down and lets this through, to crash on creating groups");
  }
  if (y >= 1 && tp % y == 0) {
    finding.fix(flag::tp_x, tp / y);
  }
  if (x >= 1 && tp % x == 0) {
    finding.fix(flag::tp_y, tp / x);
  }
  if (tp % 2 == 0) {
    finding.fix({{flag::tp_x, tp / 2}, {flag::tp_y, 2}});
  }
}

bool falls_back_to_ulysses(Reader& c) {
  return c.on(flag::tp_2d) && c.is(flag::context_parallel_algo, "megatron_cp_algo") && !c.on(flag::use_flash_attn);
}

void report_fallback(Context& c, Flag place) {
  c.report(place,
           "without --use-flash-attn, --tp-2d changes --context-parallel-algo from megatron_cp_algo (ring) to "
           "ulysses_cp_algo")
    .missing(flag::use_flash_attn)
    .fix(flag::context_parallel_algo, "ulysses_cp_algo")
    .fix(flag::use_flash_attn, true);
}

void check_split_over_x(Context& c) {
  if (!c.is_installed(feature::tp_2d)) {
    return;
  }
  if (c[flag::num_attention_heads] % c[flag::tp_x] != 0) {
    c.report(flag::tp_x, "{} attention heads cannot be split across --tp-x {}", c[flag::num_attention_heads],
             c[flag::tp_x])
      .fix({{flag::tp_x, c[flag::tp_y]}, {flag::tp_y, c[flag::tp_x]}})
      .fix_to_multiple(flag::num_attention_heads, c[flag::tensor_model_parallel_size])
      .invalidates(flag::num_attention_heads);
  } else if (c.on(flag::group_query_attention) && c[flag::num_query_groups] % c[flag::tp_x] != 0) {
    c.report(flag::tp_x, "{} query groups cannot be split across --tp-x {}", c[flag::num_query_groups], c[flag::tp_x])
      .also(flag::num_query_groups)
      .fix_to_multiple(flag::num_query_groups, c[flag::tensor_model_parallel_size])
      .invalidates(flag::num_query_groups);
  }
}

void check_options_have_switch(Context& c) {
  if (c.on(flag::tp_2d)) {
    return;
  }
  std::vector<Flag> ignored;
  for (const IntFlag size : {flag::tp_x, flag::tp_y}) {
    if (c[size] != 1) {
      ignored.push_back(size);
    }
  }
  for (const Flag overlap : {flag::enable_overlap_ag_with_matmul, flag::enable_overlap_matmul_with_rs,
                             flag::enable_backward_overlap_ag_with_matmul}) {
    if (c.on(overlap)) {
      ignored.push_back(overlap);
    }
  }
  if (!ignored.empty()) {
    c.report(ignored.front(), "{} needs --tp-2d; without it the job runs ordinary tensor parallelism",
             c.shown(ignored.front()))
      .missing(flag::tp_2d)
      .fix(flag::tp_2d, true);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_shared); }},
  Patches{.stacks = k_mindspeed, .apply = [](Context& c) { c.patch(k_mindspeed_only); }},
  Patches{.stacks = k_llm, .apply = [](Context& c) { c.patch(k_llm_only); }},
  Rule{
    .name = "tp-2d-ring-patch-collision",
    .severity = Severity::warning,
    .moment = Moment::patch,
    .stacks = k_mindspeed,
    .is_stock_defect = true,
    .why = "A ring over the y axis makes the context-parallel feature replace TEDotProductAttention, which the "
           "Transformer Engine feature has replaced already because there is no context parallelism. The config is "
           "valid by TP-2D's own rules, but the stock release stops while importing, whatever --transformer-impl says. "
           "Mending that is not enough: without context parallelism, the tokens are not put in the ring's order.",
    .upstream = "MindSpeed:mindspeed/features_manager/context_parallel/context_parallel_feature.py:register_patches",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn "
            "--context-parallel-algo ulysses_cp_algo",
    .check =
      [](Context& c) {
        if (c.on(flag::tp_2d) && c.is_installed(feature::context_parallel) && c[flag::context_parallel_size] == 1) {
          c.report(flag::tp_y,
                   "stock MindSpeed cannot start --tp-2d with {} and the ring algorithm: it replaces "
                   "TEDotProductAttention twice",
                   c.shown(flag::tp_y))
            .also(flag::context_parallel_algo)
            .fix(flag::context_parallel_algo, "ulysses_cp_algo")
            .help("add --context-parallel-algo ulysses_cp_algo");
        }
      },
  },
  Rule{
    .name = "tp-2d-with-sequence-parallel",
    .why = "The 2D layers already split the sequence along the x axis, in their own way.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --sequence-parallel",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .check = excludes<flag::tp_2d, flag::sequence_parallel>,
  },
  Rule{
    .name = "tp-2d-with-fused-rmsnorm",
    .why = "Each rank holds 1/y of the features, so the norm must sum across ranks half-way. The fused kernel cannot.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --normalization RMSNorm --use-fused-rmsnorm",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --normalization RMSNorm",
    .check = excludes<flag::tp_2d, flag::use_fused_rmsnorm>,
  },
  Rule{
    .name = "tp-2d-with-nanopipe",
    .moment = Moment::parse,
    .why =
      "Nanopipe delays the weight gradients of the 1D linear layers, which TP-2D does not use. The validator still "
      "forbids the pair, although this release no longer has the flag.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-nanopipe",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .check = check_nanopipe,
  },
  Rule{
    .name = "tp-2d-with-coc",
    .why = "CoC overlaps the communication of the 1D linear layers. The 2D layers have their own overlap flags, and "
           "take --coc-fused-kernel without this switch.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-ascend-coc",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .check = excludes<flag::tp_2d, flag::use_ascend_coc>,
  },
  Rule{
    .name = "tp-2d-with-unsupported-cp-algo",
    .why =
      "Attention treats the y axis as more context parallelism, which only ring and Ulysses attention can take in.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --context-parallel-algo hybrid_cp_algo",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --context-parallel-algo ulysses_cp_algo",
    .check =
      [](Context& c) {
        if (c.on(flag::tp_2d)) {
          c.require_one_of(flag::tp_2d, flag::context_parallel_algo, {"ulysses_cp_algo", "megatron_cp_algo"});
        }
      },
  },
  Rule{
    .name = "tp-2d-replaces-requested-ring",
    .severity = Severity::warning,
    .why = "Ring attention needs flash attention. Without it the validator swaps the algorithm that was asked for, and "
           "says nothing.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --context-parallel-algo megatron_cp_algo",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --context-parallel-algo megatron_cp_algo --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.is_given(flag::context_parallel_algo) && falls_back_to_ulysses(c)) {
          report_fallback(c, flag::context_parallel_algo);
        }
      },
  },
  Rule{
    .name = "tp-2d-falls-back-to-ulysses",
    .severity = Severity::note,
    .why = "Ring attention, the default, needs flash attention. Without it the validator picks Ulysses.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-flash-attn",
    .check =
      [](Context& c) {
        if (!c.is_given(flag::context_parallel_algo) && falls_back_to_ulysses(c)) {
          report_fallback(c, flag::tp_2d);
        }
      },
  },
  Rewrite{
    .sets = {flag::context_parallel_algo},
    .because = "TP-2D cannot use ring attention without flash attention",
    .apply =
      [](Context& c) {
        if (falls_back_to_ulysses(c)) {
          c.set(flag::context_parallel_algo, Value("ulysses_cp_algo"));
        }
      },
  },
  Rule{
    .name = "tp-2d-grid-mismatch",
    .why = "The tensor-parallel ranks are laid out as a grid, so their number must be exactly --tp-x times --tp-y.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 8 --tp-2d --tp-x 3 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
           "--use-flash-attn",
    .good = "--tensor-model-parallel-size 8 --tp-2d --tp-x 4 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
            "--use-flash-attn",
    .check = check_grid,
  },
  Rule{
    .name = "tp-2d-with-expert-parallel",
    .why = "The token dispatchers and experts know nothing of the 2D activation layout.",
    .upstream = k_validator,
    .bad = "--tp-2d --num-experts 8 --disable-bias-linear --expert-model-parallel-size 2",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(flag::tp_2d)) {
          c.require_equal(flag::tp_2d, flag::expert_model_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "tp-2d-option-without-switch",
    .severity = Severity::warning,
    .why = "Every 2D patch hangs on --tp-2d. The grid and overlap flags are accepted without it and build no 2D layer.",
    .upstream = "MindSpeed:mindspeed/features_manager/tensor_parallel/tp_2d.py:register_patches",
    .bad = "--tensor-model-parallel-size 4 --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo --tp-2d "
            "--use-flash-attn",
    .check = check_options_have_switch,
  },
  Rule{
    .name = "heads-not-divisible-by-tp-x",
    .moment = Moment::config,
    .why = "The x axis splits the attention heads and the query groups, and each rank holds a whole number of both.",
    .upstream =
      "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/transformer_config.py:transformer_config_post_init_impl",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --group-query-attention --num-query-groups 2",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --group-query-attention --num-query-groups 4",
    .check = check_split_over_x,
  },
};

const Registration k_registration({
  .id = feature::tp_2d,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::tp_2d); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::tp_2d
