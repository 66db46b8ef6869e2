// Configs under which TP-2D runs, but trains another model than was asked for.

#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tp_2d_results {
namespace {

bool is_2d(Reader& c) {
  return is_enabled_by(c, flag::tp_2d) && !c.on(flag::use_legacy_models);
}

void check_exchange_over_y(Context& c) {
  if (!is_2d(c) || c[flag::tp_y] <= 1 || c[flag::context_parallel_size] > 1) {
    return;
  }
  // Here the only code that joins the y ranks is the Ulysses wrapper in the flash attention feature.
  if (c.is_installed(feature::fusion_attention) && c.is(flag::context_parallel_algo, "megatron_cp_algo")) {
    c.report(flag::tp_y, "with {} and no context parallelism, each rank attends to its own 1/{} of the sequence only",
             c.shown(flag::tp_y), c[flag::tp_y])
      .also(flag::context_parallel_algo)
      .fix(flag::context_parallel_algo, "ulysses_cp_algo");
  }
}

constexpr Rule k_one_dimensional_grid{
  .name = "tp-2d-grid-is-one-dimensional",
  .severity = Severity::warning,
  .moment = Moment::train,
  .since = release::mindspeed(26, 0),
  .why =
    "The feature's guide asks for both sides above 1. A single row or column saves no communication over "
    "ordinary tensor parallelism, and still brings all of TP-2D's limits.",
  .upstream = "MindSpeed:docs/zh/features/tensor-parallel-2d.md",
  .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --use-flash-attn",
  .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn",
  .check =
    [](Context& c) {
      if (is_2d(c) && (c[flag::tp_x] == 1 || c[flag::tp_y] == 1)) {
        c.report(flag::tp_2d, "a grid of --tp-x {} by --tp-y {} is not two-dimensional", c[flag::tp_x], c[flag::tp_y])
          .fix({{flag::tp_x, c[flag::tensor_model_parallel_size] / 2}, {flag::tp_y, 2}})
          .help("use ordinary tensor parallelism: remove --tp-2d and its options");
      }
    },
};

constexpr Rule k_drops_te_layer_norms{
  .name = "tp-2d-drops-te-layer-norms",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "Transformer Engine layers, Megatron's default, keep their two norms inside the QKV and first MLP linears. "
    "TP-2D overwrites both with plain 2D linears.",
  .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/self_attention_2d.py:self_attention_2d_init",
  .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-flash-attn --transformer-impl transformer_engine",
  .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-flash-attn",
  .check =
    [](Context& c) {
      if (is_2d(c) && c.is(flag::transformer_impl, "transformer_engine") && !c.has(flag::spec)) {
        c.report(flag::tp_2d, "with --transformer-impl transformer_engine, --tp-2d builds layers that have no norms")
          .also(flag::transformer_impl)
          .fix(flag::transformer_impl, "local");
      }
    },
};

constexpr Step k_steps[] = {
  k_drops_te_layer_norms,
  // Before that, MindSpeed-LLM always builds local layers.
  variant_of(k_drops_te_layer_norms, {.stacks = k_llm, .since = release::llm(26, 0)}),
  Rule{
    .name = "tp-2d-with-linear-bias",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "A 2D linear returns the whole bias gradient and its caller adds the local part again, which differs between "
      "ranks, so the copies of a bias drift apart. Attention never adds the QKV bias at all.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/linear_2d_split_along_first_dim.py:backward",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (is_2d(c) && c.on(flag::add_bias_linear)) {
          c.report(flag::tp_2d, "--tp-2d trains the biases of the linear layers wrongly, and they are on by default")
            .missing(flag::add_bias_linear)
            .fix(flag::add_bias_linear, false);
        }
      },
  },
  Rule{
    .name = "tp-2d-drops-qkv-bias",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "The 2D QKV linear creates a bias only if all linears have one, so a model such as Qwen2 loses its own.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/self_attention_2d.py:self_attention_2d_init",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --disable-bias-linear --add-qkv-bias",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (is_2d(c) && c.on(flag::add_qkv_bias) && !c.on(flag::add_bias_linear)) {
          c.report(flag::add_qkv_bias, "--tp-2d ignores --add-qkv-bias: the model is built without that bias")
            .help("train a model that has a QKV bias with ordinary tensor parallelism");
        }
      },
  },
  Rule{
    .name = "tp-2d-attention-not-joined-over-y",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "Attention sees 1/y of the tokens and must fetch the rest. Without context parallelism MindSpeed-LLM "
           "installs no ring, and installs Ulysses only as a part of flash attention.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/flash_attention/fusion_attention_feature.py:"
                "register_patches",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn "
            "--context-parallel-algo ulysses_cp_algo",
    .check = check_exchange_over_y,
  },
  Rule{
    .name = "tp-2d-ulysses-exchanges-twice",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "TP-2D and context parallelism each put a Ulysses exchange around attention. The second one joins copies of "
           "the sequence that belong to different heads, so tokens attend to other heads' keys, later tokens included.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/adaptor.py:attention_init_wrapper",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn --context-parallel-size 2 "
           "--context-parallel-algo ulysses_cp_algo",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn --context-parallel-size 2",
    .check =
      [](Context& c) {
        // With a cache policy both wrappers of the local attention stand aside for its own exchange.
        if (is_2d(c) && c[flag::context_parallel_size] > 1 && c.is(flag::context_parallel_algo, "ulysses_cp_algo") &&
            !c.on(flag::context_parallel_kv_cache_policy)) {
          c.report(flag::context_parallel_algo, "with --tp-2d and {}, Ulysses trades tokens for heads twice",
                   c.shown(flag::context_parallel_size))
            .also(flag::tp_2d)
            .fix(flag::context_parallel_algo, "megatron_cp_algo");
        }
      },
  },
  k_one_dimensional_grid,
  variant_of(k_one_dimensional_grid,
             {.before = release::mindspeed(26, 0), .upstream = "MindSpeed:docs/features/tensor-parallel-2d.md"}),
};

const Registration k_registration(part::tp_2d_results, k_steps);

}  // namespace
}  // namespace trainplan::features::tp_2d_results
