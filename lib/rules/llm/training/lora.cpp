// LoRA and QLoRA: low-rank adapters beside frozen weights.

#include <algorithm>
#include <set>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::lora {
namespace {

constexpr std::string_view k_validator = "MindSpeed-LLM:mindspeed_llm/features_manager/finetune/lora.py:validate_args";
constexpr std::string_view k_adapter_builder =
  "MindSpeed-LLM:mindspeed_llm/training/training.py:model_provider_func_wrapper";

constexpr std::string_view k_stock_modules[] = {"linear_qkv",      "linear_proj",         "linear_fc1",  "linear_fc2",
                                                "word_embeddings", "position_embeddings", "output_layer"};

constexpr Flag k_options[] = {flag::lora_load, flag::lora_fusion, flag::lora_r, flag::lora_alpha,
                              flag::lu_lora_final_layer_index};

constexpr PatchRow k_qlora_patches[] = {
  {"megatron.training.training.get_model", "get_model"},
  {"megatron.core.tensor_parallel.layers.LinearWithFrozenWeight.forward", "linear_with_frozen_weight_forward"},
  {"megatron.core.tensor_parallel.layers.LinearWithFrozenWeight.backward", "linear_with_frozen_weight_backward"},
  {"mindspeed.core.transformer.moe.grouped_gemm_util.Ops.gmm", "grouped_gemm_util_ops_gmm"},
};

bool has_adapters(Reader& c) {
  return c.is_set(flag::lora_target_modules);
}

/// Upstream's view here is plain: equal stages in order, each cut into equal chunks.
void check_noop_chunks(Context& c) {
  if (!has_adapters(c) || !c.parsed(flag::noop_layers).is_truthy()) {
    return;
  }
  std::set<Int> noop;
  for (const std::string_view word : split(c.parsed(flag::noop_layers).text(), ',')) {
    const auto layer = parse_python_int(word);
    if (!layer) {
      return;  // The noop-layers feature reports it.
    }
    noop.insert(*layer);
  }
  const Int layers = c[flag::num_layers];
  const Int stages = c[flag::pipeline_model_parallel_size];
  const Int per_stage = layers / stages;
  if (per_stage < 1 || stages < 1 || layers > limits::k_layers) {
    return;
  }
  const auto report_if_empty = [&](Int first, Int count, std::string_view unit) {
    const bool is_empty = count == std::distance(noop.lower_bound(first), noop.lower_bound(first + count));
    if (is_empty) {
      c.report(flag::noop_layers, "the {} of layers {} to {} is all noop, so LoRA has nothing to adapt in it", unit,
               first, first + count - 1)
        .also(flag::lora_target_modules)
        .help("spread the noop layers so that each stage and chunk keeps a real one");
    }
    return is_empty;
  };
  const Int chunk = c.value_or(flag::num_layers_per_virtual_pipeline_stage, 0);
  for (Int start = 0; start < stages * per_stage; start += per_stage) {
    if (report_if_empty(start, per_stage, "stage")) {
      return;
    }
    for (Int first = start; chunk > 0 && first + chunk <= start + per_stage; first += chunk) {
      if (report_if_empty(first, chunk, "chunk")) {
        return;
      }
    }
  }
}

constexpr Rule k_fusion_with_overlap{
  .name = "lora-fusion-with-overlap-param-gather",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .since = release::llm(26, 0),
  .when = "during training",
  .why =
    "Upstream documents the pair as a conflict, and no code checks it. The fused forward reads the adapters' "
    "weights directly, past the hooks that wait for their gather.",
  .upstream = "MindSpeed-LLM:docs/zh/pytorch/features/mcore/cc_lora.md:CCLoRA",
  .bad =
    "--lora-target-modules linear_qkv --lora-fusion --use-distributed-optimizer --overlap-grad-reduce "
    "--overlap-param-gather",
  .good = "--lora-target-modules linear_qkv --lora-fusion --use-distributed-optimizer --overlap-grad-reduce",
  .check =
    [](Context& c) {
      if (c.on(flag::lora_fusion) && has_adapters(c)) {
        c.require_off(flag::lora_fusion, flag::overlap_param_gather);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch("megatron.core.distributed.finalize_model_grads._allreduce_word_embedding_grads",
                      "_allreduce_word_embedding_grads");
            }},
  Patches{.apply =
            [](Context& c) {
              if (c.on(flag::qlora)) {
                c.patch(k_qlora_patches);
                c.need_from_machine("bitsandbytes");
              }
            }},
  Patches{.apply =
            [](Context& c) {
              if (has_adapters(c)) {
                c.patch("megatron.core.transformer.moe.moe_layer.MoELayer.__init__", "lora_moe_layer_init");
              }
            }},
  Rule{
    .name = "lora-chunk-all-noop",
    .moment = Moment::pre_validate,
    .since = release::llm(26, 0),
    .why = "Adapters are added to each chunk of the model on its own, and a chunk with no real layer has no module "
           "to take one.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/utils.py:check_pipeline_config",
    .bad = "--lora-target-modules linear_qkv --pipeline-model-parallel-size 4 --noop-layers 6,7",
    .good = "--lora-target-modules linear_qkv --pipeline-model-parallel-size 4 --noop-layers 0,7",
    .check = check_noop_chunks,
  },
  Rule{
    .name = "lora-moe-with-other-dispatcher",
    .why = "LoRA builds MoE layers with a constructor of its own, which is written for the alltoall_seq dispatcher.",
    .upstream = k_validator,
    .bad =
      "--lora-target-modules linear_qkv --num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall",
    .good = "--lora-target-modules linear_qkv --num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq",
    .check =
      [](Context& c) {
        if (has_adapters(c) && c.on(flag::num_experts)) {
          c.require_one_of(flag::lora_target_modules, flag::moe_token_dispatcher_type, {"alltoall_seq"});
        }
      },
  },
  Rule{
    .name = "lora-with-tp-extend-ep",
    .since = release::llm(2, 3),
    .why = "The adapters of an expert are split over the tensor-parallel group, which --moe-tp-extend-ep uses to "
           "hold different experts.",
    .upstream = k_validator,
    .bad = "--lora-target-modules linear_qkv --moe-tp-extend-ep",
    .good = "--lora-target-modules linear_qkv",
    .check =
      [](Context& c) {
        if (has_adapters(c)) {
          c.require_off(flag::lora_target_modules, flag::moe_tp_extend_ep);
        }
      },
  },
  Rule{
    .name = "lora-moe-without-grouped-gemm",
    .moment = Moment::train,
    .during = During::forward,
    .before = release::llm(2, 3),
    .why = "LoRA's constructor for MoE layers builds the experts only in their grouped form. Otherwise the layer has "
           "none, and calls None in their place.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/moe_layer.py:lora_moe_layer_init",
    .bad = "--lora-target-modules linear_qkv --num-experts 8 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall_seq",
    .good = "--lora-target-modules linear_qkv --num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq",
    .check =
      [](Context& c) {
        if (has_adapters(c) && architecture::has_stock_moe_layers(c) &&
            c.is(flag::moe_token_dispatcher_type, "alltoall_seq")) {
          c.require_on(flag::lora_target_modules, flag::moe_grouped_gemm);
        }
      },
  },
  Rule{
    .name = "lora-rank-not-positive",
    .moment = Moment::model,
    .why = "The rank is the inner size of each adapter's two matrices, and divides --lora-alpha.",
    .upstream = k_adapter_builder,
    .bad = "--lora-target-modules linear_qkv --lora-r 0",
    .good = "--lora-target-modules linear_qkv --lora-r 8",
    .check =
      [](Context& c) {
        if (has_adapters(c)) {
          c.require_at_least(flag::lora_target_modules, flag::lora_r, 1);
        }
      },
  },
  Rule{
    .name = "lora-target-unknown",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Targets are the names of Megatron's modules, not Hugging Face's, with blanks between them. A name that "
           "matches nothing is skipped, and the job stops if none matches.",
    .upstream = k_adapter_builder,
    .bad = "--lora-target-modules linear_qkv o_proj",
    .good = "--lora-target-modules linear_qkv linear_proj",
    .check =
      [](Context& c) {
        // Other layer definitions have names of their own.
        if (!has_adapters(c) || c.has(flag::spec) || c.on(flag::use_legacy_models) || c.on(flag::num_experts) ||
            c.on(flag::mtp_num_layers)) {
          return;
        }
        for (const std::string_view target : c[flag::lora_target_modules]) {
          if (std::ranges::count(k_stock_modules, split(target, '.').back()) == 0) {
            c.report(flag::lora_target_modules, "the model has no module named '{}'", abridged(target))
              .help("the linear layers are linear_qkv, linear_proj, linear_fc1 and linear_fc2");
            return;
          }
        }
      },
  },
  Rule{
    .name = "lora-filter-without-adapters",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::saving,
    .when = "at the first checkpoint",
    .why = "The filter keeps only the weights with \"lora\" in their name, whether or not the model has any.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/lora/utils.py:filter_lora_keys",
    .bad = "--lora-ckpt-filter --save out --save-interval 50",
    .good = "--lora-ckpt-filter --save out --save-interval 50 --lora-target-modules linear_qkv",
    .check =
      [](Context& c) {
        if (c.on(flag::lora_ckpt_filter) && !has_adapters(c) && c.has(flag::save)) {
          c.report(flag::lora_ckpt_filter, "with no adapters, --lora-ckpt-filter saves checkpoints without weights")
            .missing(flag::lora_target_modules)
            .fix_by_removing(flag::lora_ckpt_filter);
        }
      },
  },
  Rule{
    .name = "lora-option-without-targets",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "LoRA is switched on by naming its target modules. Without them the model has no adapters, and training "
           "changes every weight.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/lora/utils.py:is_enable_lora",
    .bad = "--lora-r 8",
    .good = "--lora-r 8 --lora-target-modules linear_qkv",
    .check =
      [](Context& c) {
        const auto* given = std::ranges::find_if(k_options, [&](Flag option) { return c.is_given(option); });
        if (given != std::end(k_options) && !has_adapters(c)) {
          c.report(*given, "{} has no effect, because no module has an adapter", c.spelling(*given))
            .missing(flag::lora_target_modules)
            .help("add --lora-target-modules linear_qkv linear_proj linear_fc1 linear_fc2");
        }
      },
  },
  k_fusion_with_overlap,
  variant_of(k_fusion_with_overlap,
             {.before = release::llm(26, 0), .upstream = "MindSpeed-LLM:docs/pytorch/features/cc_lora.md:CCLoRA"}),
};

constexpr std::string_view k_lu_scheduler =
  "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/lu_lora/bootstrap.py:_get_lu_lora_scheduler";

constexpr Step k_lu_steps[] = {
  Rule{
    .name = "lu-lora-without-warmup",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "LU-LoRA's own scheduler takes the warm-up from --lr-warmup-fraction unless --lr-warmup-iters is positive, "
           "and multiplies by it even when it is None.",
    .upstream = k_lu_scheduler,
    .bad = "--lora-target-modules linear_qkv --lu-lora-final-layer-index 3",
    .good = "--lora-target-modules linear_qkv --lu-lora-final-layer-index 3 --lr-warmup-fraction 0",
    .check =
      [](Context& c) {
        if (c.has(flag::lu_lora_final_layer_index) && c[flag::lr_warmup_iters] <= 0 &&
            !c.has(flag::lr_warmup_fraction)) {
          c.report(flag::lu_lora_final_layer_index, "LU-LoRA needs --lr-warmup-fraction or --lr-warmup-iters")
            .missing(flag::lr_warmup_fraction)
            .fix(flag::lr_warmup_fraction, Value(0.0));
        }
      },
  },
  Rule{
    .name = "lu-lora-decay-style-unknown",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "The style's name is handed to Hugging Face's schedulers, which share only three names with Megatron's.",
    .upstream = k_lu_scheduler,
    .bad = "--lora-target-modules linear_qkv --lu-lora-final-layer-index 3 --lr-warmup-iters 5 "
           "--lr-decay-style inverse-square-root",
    .good = "--lora-target-modules linear_qkv --lu-lora-final-layer-index 3 --lr-warmup-iters 5 "
            "--lr-decay-style cosine",
    .check =
      [](Context& c) {
        if (c.has(flag::lu_lora_final_layer_index)) {
          c.require_one_of(flag::lu_lora_final_layer_index, flag::lr_decay_style, {"cosine", "linear", "constant"});
        }
      },
  },
};

const Registration k_lora({.id = feature::lora, .is_installed = always, .steps = k_steps});

const Registration k_lu_lora({
  .id = feature::lulora,
  .is_installed = [](Reader& c) { return c.has(flag::lu_lora_final_layer_index); },
  .steps = k_lu_steps,
});

}  // namespace
}  // namespace trainplan::features::lora
