// --swap-attention: what attention saves for backward waits in host memory, and is fetched back ahead of its use.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/layer_roles.hpp"
#include "job/swap_policy.hpp"
#include "rules/mindspeed/pipeline/chunk_size.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::swap_attention {
namespace {

constexpr std::string_view k_solver = "MindSpeed:mindspeed/core/memory/swap_attention/adaptor.py:solve_prefetch_policy";
constexpr std::string_view k_hooks =
  "MindSpeed:mindspeed/core/memory/swap_attention/swap_attention_apply.py:register_recursive_apply_prefetch";

constexpr PatchRow k_patches[] = {
  {"megatron.training.training.setup_model_and_optimizer", "setup_model_and_optimizer_wrapper"},
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.forward",
   "linear_forward_main_grad_wrapper"},
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.backward",
   "linear_backward_main_grad_wrapper"},
  {"megatron.core.transformer.transformer_block.TransformerBlock._checkpointed_forward",
   "transformer_block_checkpointed_forward"},
};

/// The modules inside a Megatron Core layer that hold activations.
constexpr std::string_view k_module_names[] = {
  "input_layernorm",
  "self_attention",
  "pre_mlp_layernorm",
  "mlp",
  "core_attention",
  "linear_qkv",
  "linear_proj",
  "q_layernorm",
  "k_layernorm",
  "kv_layernorm",
  "linear_q_proj",
  "linear_q_down_proj",
  "linear_q_up_proj",
  "linear_kv_down_proj",
  "linear_kv_up_proj",
  "linear_fc1",
  "linear_fc2",
  "router",
  "experts",
  "post_attn_norm",
  "post_mlp_layernorm",
};

bool lists_module(std::string_view modules, std::string_view name) {
  return std::ranges::count(split(modules, ','), name, trim) > 0;
}

/// Other layer specs have modules of their own.
bool swaps_in_stock_layers(Reader& c) {
  return uses_swap_attention(c) && c.is_given(flag::swap_modules) && !c.on(flag::use_legacy_models) &&
         !c.on(flag::spec);
}

constexpr Rule k_without_flash_attention{
  .name = "swap-attention-without-flash-attention",
  .severity = Severity::warning,
  .moment = Moment::model,
  .since = release::mindspeed(26, 0),
  .why =
    "MindSpeed documents flash attention as a precondition, and nothing checks it. Without it each layer's "
    "attention scores, which grow with the square of the sequence, cross to the host too.",
  .upstream = "MindSpeed:docs/zh/features/swap_attention.md",
  .bad = "--swap-attention",
  .good = "--swap-attention --use-flash-attn",
  .check =
    [](Context& c) {
      if (uses_swap_attention(c) && !c.on(flag::use_fusion_attn_v2)) {
        c.require_on(flag::swap_attention, flag::use_flash_attn);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "swap-attention-with-lora",
    .stacks = k_llm,
    .why = "The swap hooks are laid on the model's own modules, and LoRA wraps those in modules of another shape.",
    .upstream = "MindSpeed:mindspeed/features_manager/memory/swap_attention.py:validate_args",
    .bad = "--swap-attention --use-flash-attn --lora-target-modules linear_qkv",
    .good = "--swap-attention --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::swap_attention)) {
          c.require_off(flag::swap_attention, flag::lora_target_modules);
        }
      },
  },
  Rule{
    .name = "swap-attention-virtual-stage-count",
    .moment = Moment::model,
    .when = "when it solves the swap policy, after the model and the optimizer are built",
    .why =
      "The swap solver takes a chunk's size from --num-layers-per-virtual-pipeline-stage, which stays unset when the "
      "interleaving is given as a number of stages or by a layout.",
    .upstream = "MindSpeed:mindspeed/core/memory/swap_attention/adaptor.py:granular_module_allocation",
    .bad =
      "--swap-attention --use-flash-attn --pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .good =
      "--swap-attention --use-flash-attn --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (uses_swap_attention(c) && c.trains()) {
          require_chunk_size(c, flag::swap_attention);
        }
      },
  },
  Rule{
    .name = "swap-attention-swaps-nothing",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "With --recompute-method block, the solver swaps only as many layers as it recomputes.",
    .upstream = k_solver,
    .bad = "--swap-attention --use-flash-attn --recompute-method block --disable-bias-linear",
    .good = "--swap-attention --use-flash-attn --recompute-method block --recompute-num-layers 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (uses_swap_attention(c) && c.is(flag::recompute_method, "block") &&
            c.value_or(flag::recompute_num_layers, 0) < 1) {
          c.report(
             flag::recompute_method,
             "no layer is swapped: --recompute-method block swaps only --recompute-num-layers layers, and that is {}",
             c.has(flag::recompute_num_layers) ? c.value(flag::recompute_num_layers).to_string() : "not set")
            .missing(flag::recompute_num_layers)
            .also(flag::swap_attention)
            .fix_by_removing(flag::recompute_method);
        }
      },
  },
  Rule{
    .name = "swap-attention-cancels-full-recompute",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Swap-attention turns whole-layer recomputation off and recomputes only each MLP, so a layer keeps more on "
           "the device than its flags suggest.",
    .upstream = "MindSpeed:mindspeed/core/memory/common.py:transformer_block_checkpointed_forward",
    .bad = "--swap-attention --use-flash-attn --recompute-granularity full --recompute-method block "
           "--recompute-num-layers 2 --disable-bias-linear",
    .good = "--swap-attention --use-flash-attn --recompute-num-layers 2 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (uses_swap_attention(c) && c.is(flag::recompute_granularity, "full")) {
          Finding& finding = c.report(
            flag::recompute_granularity,
            "with --swap-attention, --recompute-granularity full recomputes only the MLPs, not whole layers");
          if (c.is(flag::recompute_method, "block")) {
            finding.note("under --recompute-method block, only the recomputed layers are swapped; without it, all are")
              .also(flag::recompute_method);
          }
          finding.also(flag::swap_attention)
            .fix({{flag::recompute_granularity, Value()}, {flag::recompute_method, Value()}});
        }
      },
  },
  Rule{
    .name = "swap-attention-uneven-stages",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why =
      "The solver gives every stage the layer count of an even split, so the layers that a larger stage has beyond "
      "that are neither swapped nor recomputed.",
    .upstream = k_solver,
    .bad = "--swap-attention --use-flash-attn --pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 2",
    .good = "--swap-attention --use-flash-attn --pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (!uses_swap_attention(c) || c[flag::pipeline_model_parallel_size] == 1 ||
            c.is(flag::recompute_method, "block") || lacks_chunk_size(c)) {
          return;
        }
        const Placement placement = place_layers(c);
        const Int assumed = c[flag::num_layers] / c[flag::pipeline_model_parallel_size];
        for (std::size_t stage = 0; stage < placement.size(); ++stage) {
          Int held = 0;
          for (const ChunkLayers& chunk : placement[stage]) {
            held += chunk.count;
          }
          if (held > assumed) {
            c.report(flag::swap_attention, "stage {} holds {} layers, but --swap-attention swaps at most {} on a stage",
                     stage, held, assumed)
              .help("make the stages equal, with --noop-layers where a stage should do less");
            return;
          }
        }
      },
  },
  k_without_flash_attention,
  variant_of(k_without_flash_attention,
             {
               .before = release::mindspeed(26, 0),
               .upstream = "MindSpeed:docs/features/swap_attention.md",
             }),
  Rule{
    .name = "swap-modules-without-swap-attention",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Only the swap-attention hooks read the list.",
    .upstream = "MindSpeed:mindspeed/core/memory/swap_attention/adaptor.py:prefetch_hook",
    .bad = "--use-flash-attn --swap-modules self_attention",
    .good = "--use-flash-attn --swap-modules self_attention --swap-attention",
    .check =
      [](Context& c) {
        if (c.is_given(flag::swap_modules) && !c.on(flag::swap_attention)) {
          c.report(flag::swap_modules, "--swap-modules has no effect without --swap-attention")
            .missing(flag::swap_attention)
            .fix(flag::swap_attention, true)
            .fix_by_removing(flag::swap_modules);
        }
      },
  },
  Rule{
    .name = "swap-modules-match-nothing",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "A module is swapped if its name occurs in the list's text. The names input_norm and post_attention_norm "
           "belong to the legacy model, and match nothing in a Megatron Core one.",
    .upstream = k_hooks,
    .bad = "--swap-attention --use-flash-attn --swap-modules attention",
    .good = "--swap-attention --use-flash-attn --swap-modules self_attention",
    .check =
      [](Context& c) {
        if (!swaps_in_stock_layers(c)) {
          return;
        }
        const std::string_view modules = c[flag::swap_modules];
        if (std::ranges::none_of(k_module_names, [&](std::string_view name) { return contains(modules, name); })) {
          c.report(flag::swap_modules, "nothing is swapped, because '{}' names no module of a layer", abridged(modules))
            .note("a layer's modules are input_layernorm, self_attention, pre_mlp_layernorm and mlp")
            .fix(flag::swap_modules, "self_attention");
        }
      },
  },
  Rule{
    .name = "swap-modules-capture-mlp",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "A module is swapped if its name occurs anywhere in the list's text, and \"mlp\" occurs in "
           "\"pre_mlp_layernorm\". An MLP that is swapped is not recomputed.",
    .upstream = k_hooks,
    .bad = "--swap-attention --use-flash-attn --swap-modules self_attention,pre_mlp_layernorm",
    .good = "--swap-attention --use-flash-attn --swap-modules self_attention,input_layernorm",
    .check =
      [](Context& c) {
        if (!swaps_in_stock_layers(c) || !swaps_mlp(c)) {
          return;
        }
        const bool recomputes = c.value_or(flag::recompute_num_layers, 0) > 0 ||
                                c.is(flag::recompute_method, "uniform");
        if (!lists_module(c[flag::swap_modules], "mlp")) {
          c.report(flag::swap_modules, "the whole MLP is swapped too{}, because 'mlp' occurs in '{}'",
                   recomputes ? ", and no longer recomputed" : "", abridged(c[flag::swap_modules]))
            .help("leave out the names that contain mlp");
        } else if (recomputes) {
          c.report(flag::swap_modules, "no MLP is recomputed, because --swap-modules has them swapped")
            .help("leave out mlp, or remove the recompute flags");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::swap_attention,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::swap_attention); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::swap_attention
