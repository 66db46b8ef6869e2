// MindSpeed-LLM's own multi-token prediction, which unlike Megatron's works with context parallelism.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::multi_token_prediction {
namespace {

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.multi_token_prediction.MTPLossLoggingHelper.reduce_loss_in_tracker",
   "mtp_reduce_loss_in_tracker"},
  {"megatron.core.transformer.multi_token_prediction.MultiTokenPredictionBlock.forward", "mtp_block_forward"},
};
constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/mtp.py:validate_args";

void install(Context& c) {
  c.patch(k_patches);
  if (c.on(flag::mtp_mem_efficient_logits)) {
    c.patch("megatron.core.tensor_parallel.cross_entropy.VocabParallelCrossEntropy.calculate_logits_max",
            "calculate_logits_max");
  }
  const bool is_forced = c.is_since(release::llm(26, 0));
  if (is_forced ? !c.on(flag::moe_fb_overlap) : !c.is(flag::schedules_method, "dualpipev")) {
    const PatchRow layer[] = {
      {"megatron.core.transformer.multi_token_prediction.MultiTokenPredictionLayer.forward", "mtp_layer_forward",
       is_forced},
    };
    c.patch(layer);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "mtp-with-ling-mini",
    .since = release::llm(2, 3),
    .before = release::llm(26, 0),
    .why = "Ling-mini-2.0 has no prediction layers. The validator takes every Bailing model of its width for it.",
    .upstream = k_validator,
    .bad = "--mtp-num-layers 1 --position-embedding-type rope --use-flash-attn --hidden-size 2048 "
           "--spec mindspeed_llm.tasks.models.spec.bailing_spec layer_spec",
    .good = "--position-embedding-type rope --use-flash-attn --hidden-size 2048 "
            "--spec mindspeed_llm.tasks.models.spec.bailing_spec layer_spec",
    .check =
      [](Context& c) {
        constexpr std::string_view k_spec[] = {"mindspeed_llm.tasks.models.spec.bailing_spec", "layer_spec"};
        if (c.value_or(flag::mtp_num_layers, 0) >= 1 && c.has(flag::spec) &&
            std::ranges::equal(c[flag::spec], k_spec) && c[flag::hidden_size] == 2048) {
          c.report(flag::mtp_num_layers, "multi-token prediction is refused for a Bailing model with {}",
                   c.shown(flag::hidden_size))
            .fix_by_removing(flag::mtp_num_layers);
        }
      },
  },
  Rule{
    .name = "dualpipev-mtp-without-fb-overlap",
    .moment = Moment::train,
    .during = During::training,
    .before = release::llm(26, 0),
    .why =
      "MindSpeed-LLM takes the last norm out of a prediction layer. Under DualPipeV it leaves the matching forward "
      "pass to --moe-fb-overlap, and without that Megatron's own calls the missing norm.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/mtp.py:register_patches",
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--position-embedding-type rope --spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec "
           "--mtp-num-layers 1",
    .good = "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --position-embedding-type rope "
            "--spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec --mtp-num-layers 1",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::dualpipev) && c.on(flag::mtp_num_layers) && !c.on(flag::moe_fb_overlap) &&
            architecture::builds_gpt(c)) {
          c.report(flag::mtp_num_layers,
                   "under DualPipeV, this release runs prediction layers only with --moe-fb-overlap")
            .missing(flag::moe_fb_overlap)
            .fix(flag::moe_fb_overlap, true)
            .fix_by_removing(flag::schedules_method)
            .fix_by_removing(flag::mtp_num_layers);
        }
      },
  },
  Rule{
    .name = "mtp-with-packed-context-parallel",
    .since = release::llm(26, 0),
    .why = "Each prediction layer shifts the document boundaries by a token, and the shifted documents no longer "
           "split evenly across context-parallel ranks.",
    .upstream = k_validator,
    .bad = "--mtp-num-layers 1 --position-embedding-type rope --context-parallel-size 2 --use-flash-attn "
           "--reset-attention-mask",
    .good = "--mtp-num-layers 1 --position-embedding-type rope --context-parallel-size 2 --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::mtp_num_layers) && c.on(flag::reset_attention_mask) && c[flag::context_parallel_size] > 1) {
          c.report(flag::mtp_num_layers,
                   "multi-token prediction cannot split packed documents across {} context-parallel ranks",
                   c[flag::context_parallel_size])
            .fix(flag::context_parallel_size, 1)
            .fix_by_removing(flag::mtp_num_layers);
        }
      },
  },
};

const Registration k_registration({.id = feature::multi_token_prediction, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::multi_token_prediction
