// Flags that describe a model, and that the entry script's model is built without.

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::unread_model_flags {
namespace {

constexpr std::string_view k_provider = "Megatron-LM:pretrain_gpt.py:model_provider";

constexpr Flag k_rotary_options[] = {flag::rotary_base, flag::rotary_percent, flag::rotary_interleaved,
                                     flag::use_rope_scaling};
constexpr Flag k_expert_options[] = {flag::moe_router_topk, flag::moe_ffn_hidden_size,
                                     flag::moe_shared_expert_intermediate_size};
constexpr Flag k_legacy_options[] = {flag::openai_gelu, flag::onnx_safe,
                                     flag::apply_residual_connection_post_layernorm};

bool builds_stock_gpt(Reader& c) {
  return c.entry() == "pretrain_gpt.py" && architecture::builds_gpt(c);
}

void check_rotary_options(Context& c) {
  for (const Flag option : k_rotary_options) {
    // Latent attention has rotary positions of its own.
    if (c.is_given(option) && !c.is_given(flag::position_embedding_type) &&
        c.is(flag::position_embedding_type, "learned_absolute") && !c.on(flag::multi_latent_attention) &&
        architecture::builds_gpt(c)) {
      c.report(option, "{} has no effect, because the positions are learned and not rotary", c.spelling(option))
        .missing(flag::position_embedding_type)
        .fix(flag::position_embedding_type, "rope");
      return;
    }
  }
}

void check_expert_options(Context& c) {
  for (const Flag option : k_expert_options) {
    if (c.is_given(option) && !c.is_given(flag::num_experts) && !c.has(flag::num_experts) &&
        c[flag::expert_model_parallel_size] == 1 && architecture::builds_gpt(c)) {
      c.report(option, "{} has no effect, because without --num-experts the model is dense", c.spelling(option))
        .missing(flag::num_experts)
        .help("add --num-experts");
      return;
    }
  }
}

void check_position_kind(Context& c) {
  const bool is_unknown_kind = c.is(flag::position_embedding_type, "relative") ||
                               (c.is_stack(k_llm) && c.is(flag::position_embedding_type, "mrope"));
  if (is_unknown_kind && c.is_entry_given() && builds_stock_gpt(c)) {
    c.report(flag::position_embedding_type, "{} builds a model with no positions at all for {}", c.entry(),
             c.shown(flag::position_embedding_type))
      .fix(flag::position_embedding_type, "rope");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "query-groups-without-gqa",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why =
      "Without the switch the number of groups is dropped, and every attention head gets keys and values of its own.",
    .upstream = "Megatron-LM:megatron/training/arguments.py:core_transformer_config_from_args",
    .bad = "--num-query-groups 4",
    .good = "--num-query-groups 4 --group-query-attention",
    .check =
      [](Context& c) {
        if (c.is_given(flag::num_query_groups) && !c.on(flag::group_query_attention) &&
            !c.on(flag::multi_latent_attention) && c[flag::num_query_groups] != c[flag::num_attention_heads]) {
          c.report(flag::num_query_groups, "{} is ignored without --group-query-attention",
                   c.shown(flag::num_query_groups))
            .note(fmt::format("the model gets {} key/value heads, one for each attention head",
                              c[flag::num_attention_heads]))
            .missing(flag::group_query_attention)
            .fix(flag::group_query_attention, true);
        }
      },
  },
  Rule{
    .name = "rope-scaling-factor-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_megatron | k_mindspeed,
    .why = "The entry script does not hand the factor to the model, which keeps its default of 8. Llama 3.2 needs 32.",
    .upstream = k_provider,
    .bad = "--position-embedding-type rope --use-rope-scaling --rope-scaling-factor 32",
    .good = "--position-embedding-type rope --use-rope-scaling --rope-scaling-factor 8",
    .check =
      [](Context& c) {
        if (c.is_given(flag::rope_scaling_factor) && c[flag::rope_scaling_factor] != 8 &&
            c.entry() == "pretrain_gpt.py") {
          c.report(
             flag::rope_scaling_factor, "{} is ignored, and {}", c.shown(flag::rope_scaling_factor),
             c.on(flag::use_rope_scaling) ? "the model scales by 8" : "the model does not scale its positions by it")
            .help("pass rope_scaling_factor to GPTModel in the entry script");
        }
      },
  },
  Rule{
    .name = "flash-attn-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_megatron,
    .why = "Only the legacy models read the flag. In Megatron Core, flash attention comes from Transformer Engine, and "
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
  },
  Rule{
    .name = "rope-scaling-switch-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM's model drops Megatron's switch, and scales its positions by --rope-scaling-type alone.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .bad = "--position-embedding-type rope --use-rope-scaling",
    .good = "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.on(flag::use_rope_scaling) && c.is(flag::position_embedding_type, "rope") &&
            !c.has(flag::rope_scaling_type) && architecture::builds_gpt(c)) {
          c.report(flag::use_rope_scaling, "--use-rope-scaling is ignored, and the positions are not scaled")
            .missing(flag::rope_scaling_type)
            .help("use --rope-scaling-type llama3 with its factors");
        }
      },
  },
  Rule{
    .name = "rotary-interpolation-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "pretrain_gpt.py does not hand the factor to the model. MindSpeed-LLM's fine-tuning, inference and "
           "evaluation do, so the same flags give them other positions.",
    .upstream = k_provider,
    .bad = "--position-embedding-type rope --rotary-seq-len-interpolation-factor 4",
    .good = "--position-embedding-type rope",
    .check =
      [](Context& c) {
        constexpr IntFlag k_factor = flag::rotary_seq_len_interpolation_factor;
        if (c.value_or(k_factor, 1) != 1 && builds_stock_gpt(c)) {
          c.report(k_factor, "{} is ignored, and the positions are not interpolated", c.shown(k_factor))
            .help("pass seq_len_interpolation_factor to GPTModel in the entry script");
        }
      },
  },
  Rule{
    .name = "rotary-option-without-rope",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The default is a learned table of positions, and tuning the rotary ones does not switch them on.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .bad = "--rotary-base 500000",
    .good = "--rotary-base 500000 --position-embedding-type rope",
    .check = check_rotary_options,
  },
  Rule{
    .name = "position-kind-not-built",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Only T5 has relative positions, and MindSpeed-LLM's model has no multimodal ones. GPT treats a kind that "
           "it does not know as none.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .bad = "pretrain_gpt.py --position-embedding-type relative --transformer-impl transformer_engine --use-flash-attn",
    .good = "pretrain_gpt.py --position-embedding-type rope --transformer-impl transformer_engine --use-flash-attn",
    .check = check_position_kind,
  },
  Rule{
    .name = "expert-option-without-experts",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Only --num-experts gives the layers experts. The flags that shape them are accepted without it.",
    .upstream = k_provider,
    .bad = "--moe-router-topk 4",
    .good = "--moe-router-topk 4 --num-experts 8 --disable-bias-linear",
    .check = check_expert_options,
  },
  Rule{
    .name = "legacy-model-flag-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why =
      "Only the legacy models read these choices of activation and residual. Megatron Core builds its usual layer.",
    .upstream = "Megatron-LM:megatron/legacy/model/transformer.py:ParallelTransformerLayer",
    .bad = "--openai-gelu",
    .good = "--openai-gelu --use-legacy-models --ckpt-format torch",
    .check =
      [](Context& c) {
        for (const Flag option : k_legacy_options) {
          if (c.on(option) && architecture::is_known_model(c)) {
            c.report(option, "{} has no effect on Megatron Core's models", c.spelling(option)).fix_by_removing(option);
          }
        }
      },
  },
  Rule{
    .name = "document-mask-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    // The Ascend stacks pass the documents' lengths to their kernel.
    .stacks = k_megatron,
    .why = "The dataset builds a mask that keeps documents apart, but the layer declares its mask causal, and "
           "Transformer Engine then does not look at the one that it is given.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_with_transformer_engine_spec",
    .bad = "--reset-attention-mask --transformer-impl transformer_engine",
    .good = "--reset-attention-mask --transformer-impl local --no-masked-softmax-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::reset_attention_mask) && architecture::uses_transformer_engine(c) && builds_stock_gpt(c) &&
            architecture::is_known_model(c)) {
          c.report(flag::reset_attention_mask, "tokens attend across documents in spite of --reset-attention-mask")
            .help("the mask is applied by --transformer-impl local with --no-masked-softmax-fusion");
        }
      },
  },
};

const Registration k_registration(part::unread_model_flags, k_steps);

}  // namespace
}  // namespace trainplan::features::unread_model_flags
