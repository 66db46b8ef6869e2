// Flags that describe a model, and that the entry script's model is built without.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::unread_model_flags {
namespace {

using cited::k_provider;

constexpr Flag k_expert_options[] = {flag::moe_router_topk, flag::moe_ffn_hidden_size,
                                     flag::moe_shared_expert_intermediate_size};
constexpr Flag k_legacy_options[] = {flag::openai_gelu, flag::onnx_safe,
                                     flag::apply_residual_connection_post_layernorm};

void check_expert_options(Context& c) {
  for (const Flag option : k_expert_options) {
    // Later releases refuse the experts' width in a dense model.
    if (option == flag::moe_ffn_hidden_size && c.is_since(release::megatron(0, 13))) {
      continue;
    }
    if (c.is_given(option) && !c.is_given(flag::num_experts) && !c.has(flag::num_experts) &&
        c[flag::expert_model_parallel_size] == 1 && architecture::builds_gpt(c)) {
      c.report(option, "{} has no effect, because without --num-experts the model is dense", c.spelling(option))
        .missing(flag::num_experts)
        .help("add --num-experts");
      return;
    }
  }
}

constexpr Rule k_groups_without_gqa{
  .name = "query-groups-without-gqa",
  .severity = Severity::warning,
  .moment = Moment::model,
  .before = cited::k_from_args_moved,
  .why =
    "Without the switch the number of groups is dropped, and every attention head gets keys and values of its own.",
  .upstream = cited::k_from_args,
  .bad = "--num-query-groups 4",
  .good = "--num-query-groups 4 --group-query-attention",
  .check =
    [](Context& c) {
      if (c.is_given(flag::num_query_groups) && !c.on(flag::group_query_attention) &&
          !c.on(flag::multi_latent_attention) && c[flag::num_query_groups] != c[flag::num_attention_heads]) {
        c.report(flag::num_query_groups, "{} is ignored without --group-query-attention",
                 c.shown(flag::num_query_groups))
          .note(
            fmt::format("the model gets {} key/value heads, one for each attention head", c[flag::num_attention_heads]))
          .missing(flag::group_query_attention)
          .fix(flag::group_query_attention, true);
      }
    },
};

constexpr Rule k_flash_attn_ignored{
  .name = "flash-attn-ignored",
  .severity = Severity::warning,
  .moment = Moment::model,
  .stacks = k_megatron,
  .before = release::megatron(0, 18),
  .why =
    "Only the legacy models read the flag. In Megatron Core, flash attention comes from Transformer Engine, and "
    "--attention-backend chooses it.",
  .upstream = "Megatron-LM:megatron/legacy/model/transformer.py:ParallelAttention.__init__",
  .bad = "--use-flash-attn",
  .good = "--use-flash-attn --transformer-impl transformer_engine",
  .check =
    [](Context& c) {
      if (c.on(flag::use_flash_attn) && !c.on(flag::use_legacy_models) && !c.has(flag::spec) &&
          (c.is(flag::transformer_impl, "local") || !c.is_one_of(flag::attention_backend, {"auto", "flash"}))) {
        c.report(flag::use_flash_attn, "--use-flash-attn is ignored, and attention runs without it")
          .help("use --transformer-impl transformer_engine with --attention-backend flash");
      }
    },
};

constexpr Rule k_option_without_experts{
  .name = "expert-option-without-experts",
  .severity = Severity::warning,
  .moment = Moment::model,
  .before = cited::k_provider_moved,
  .why = "Only --num-experts gives the layers experts. The flags that shape them are accepted without it.",
  .upstream = k_provider,
  .bad = "--moe-router-topk 4",
  .good = "--moe-router-topk 4 --num-experts 8 --disable-bias-linear",
  .check = check_expert_options,
};

constexpr Rule k_legacy_flag_ignored{
  .name = "legacy-model-flag-ignored",
  .severity = Severity::warning,
  .moment = Moment::model,
  .before = release::megatron(0, 18),
  .why = "Only the legacy models read these choices of activation and residual. Megatron Core builds its usual layer.",
  .upstream = "Megatron-LM:megatron/legacy/model/transformer.py:ParallelTransformerLayer",
  .bad = "--openai-gelu",
  .good = "--openai-gelu --use-legacy-models --ckpt-format torch --no-masked-softmax-fusion",
  .check =
    [](Context& c) {
      for (const Flag option : k_legacy_options) {
        if (c.on(option) && architecture::is_known_model(c)) {
          c.report(option, "{} has no effect on Megatron Core's models", c.spelling(option)).fix_by_removing(option);
        }
      }
    },
};

constexpr Rule k_document_mask_ignored{
  .name = "document-mask-ignored",
  .severity = Severity::warning,
  .moment = Moment::model,
  // The Ascend stacks pass the documents' lengths to their kernel.
  .stacks = k_megatron,
  .before = release::megatron(0, 17),
  .why =
    "The dataset builds a mask that keeps documents apart, but the layer declares its mask causal, and "
    "Transformer Engine then does not look at the one that it is given.",
  .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_with_transformer_engine_spec",
  .bad = "--reset-attention-mask --transformer-impl transformer_engine",
  .good = "--reset-attention-mask --transformer-impl local --no-masked-softmax-fusion",
  .check =
    [](Context& c) {
      if (c.on(flag::reset_attention_mask) && architecture::uses_transformer_engine(c) &&
          c.entry() == "pretrain_gpt.py" && architecture::is_known_model(c) && !c.on(flag::sft) &&
          !c.on(flag::dataloader_inter_document_masking)) {
        c.report(flag::reset_attention_mask, "tokens attend across documents in spite of --reset-attention-mask")
          .help(c.has_flag(flag::dataloader_inter_document_masking)
                  ? "--dataloader-inter-document-masking keeps them apart in Transformer Engine"
                  : "the mask is applied by --transformer-impl local with --no-masked-softmax-fusion");
      }
    },
};

constexpr Step k_steps[] = {
  k_groups_without_gqa,
  cited::in_argument_utils(k_groups_without_gqa),
  k_flash_attn_ignored,
  variant_of(
    k_flash_attn_ignored,
    {
      .since = release::megatron(0, 18),
      .why =
        "No model reads the flag. Flash attention comes from Transformer Engine, and --attention-backend chooses it.",
      .upstream = "Megatron-LM:megatron/core/models/common/language_module/language_module.py:_set_attention_backend",
    }),
  k_option_without_experts,
  cited::in_builder(k_option_without_experts),
  cited::in_model_config(k_option_without_experts),
  k_legacy_flag_ignored,
  variant_of(k_legacy_flag_ignored,
             {
               .since = release::megatron(0, 18),
               .why = "These choices of activation and residual outlived the legacy models, which alone read them.",
               .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.__init__",
               .upstream_names = "activation_func",
               .good = "--swiglu",
             }),
  k_document_mask_ignored,
  variant_of(
    k_document_mask_ignored,
    {
      .since = release::megatron(0, 17),
      .upstream =
        "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_with_transformer_engine_submodules",
    }),
};

const Registration k_registration(part::unread_model_flags, k_steps);

}  // namespace
}  // namespace trainplan::features::unread_model_flags
