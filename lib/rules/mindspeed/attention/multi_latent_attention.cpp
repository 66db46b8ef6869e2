// Multi-head latent attention on Ascend: MindSpeed's older flag names, and MindSpeed-LLM's memory and overlap options.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::multi_latent_attention {
namespace {

constexpr std::string_view k_mindspeed_validator =
  "MindSpeed:mindspeed/features_manager/transformer/multi_head_latent_attention/mla_feature.py:validate_args";
constexpr std::string_view k_llm_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/multi_latent_attention/mla_feature.py:validate_args";

/// MindSpeed's name for a part of a head, and Megatron's.
constexpr std::pair<IntFlag, IntFlag> k_head_parts[] = {
  {flag::qk_rope_head_dim, flag::qk_pos_emb_head_dim},
  {flag::qk_nope_head_dim, flag::qk_head_dim},
};

void check_head_parts_are_given(Context& c) {
  if (!c.on(flag::multi_head_latent_attention)) {
    return;
  }
  for (const auto& [own, megatron] : k_head_parts) {
    if (!c.has(own)) {
      c.report(flag::multi_head_latent_attention, "--multi-head-latent-attention needs {}", c.spelling(own))
        .missing(own)
        .invalidates(own)
        .fix(own, c[megatron]);
    }
  }
}

void check_head_parts_are_used(Context& c) {
  for (const auto& [own, megatron] : k_head_parts) {
    if (c.has(own) && !c.on(flag::multi_head_latent_attention) && c.on(flag::multi_latent_attention) &&
        c[own] != c[megatron]) {
      c.report(own, "{} is ignored without --multi-head-latent-attention; the model uses {}", c.shown(own),
               c.shown(megatron))
        .fix({{own, Value()}, {megatron, c[own]}});
    }
  }
}

bool is_latent_with(Reader& c, Flag option) {
  return c.on(option) && c.on(flag::multi_latent_attention);
}

constexpr Rule k_unfused_with_tp{
  .name = "unfused-latent-attention-with-tp",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "The unfused attention is told that its output is as wide as the values of all heads, although a "
    "tensor-parallel rank has only its share of them.",
  .upstream =
    "MindSpeed:mindspeed/core/transformer/multi_head_latent_attention/adaptor.py:"
    "dot_product_attention_init_wrapper",
  .bad = "--position-embedding-type rope --multi-latent-attention --tensor-model-parallel-size 2",
  .good = "--position-embedding-type rope --multi-latent-attention --tensor-model-parallel-size 2 --use-flash-attn",
  .check =
    [](Context& c) {
      if (c.is_installed(feature::multi_latent_attention) && c[flag::tensor_model_parallel_size] > 1 &&
          architecture::has_latent_attention(c) && architecture::is_known_model(c) && uses_unfused_attention(c)) {
        c.report(flag::tensor_model_parallel_size,
                 "latent attention on {} tensor-parallel ranks needs --use-flash-attn",
                 c[flag::tensor_model_parallel_size])
          .missing(flag::use_flash_attn)
          .fix(flag::use_flash_attn, true);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{
    .stacks = k_mindspeed,
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.multi_latent_attention.MultiLatentAttention.__init__",
                "multi_latent_attention_init_impl");
      },
  },
  Rule{
    .name = "latent-head-dimension-missing",
    .stacks = k_mindspeed,
    .why =
      "This spelling of latent attention copies its own two head sizes over Megatron's, and they have no defaults.",
    .upstream = k_mindspeed_validator,
    .bad = "--position-embedding-type rope --multi-head-latent-attention --qk-rope-head-dim 64",
    .good = "--position-embedding-type rope --multi-head-latent-attention --qk-rope-head-dim 64 --qk-nope-head-dim 128",
    .check = check_head_parts_are_given,
  },
  Rule{
    .name = "latent-head-dimension-ignored",
    .severity = Severity::warning,
    .stacks = k_mindspeed,
    .why = "MindSpeed's names for the head sizes count only together with its own name for latent attention.",
    .upstream = k_mindspeed_validator,
    .bad = "--position-embedding-type rope --multi-latent-attention --qk-rope-head-dim 32",
    .good = "--position-embedding-type rope --multi-latent-attention --qk-pos-emb-head-dim 32",
    .check = check_head_parts_are_used,
  },
  Rewrite{
    .stacks = k_mindspeed,
    .sets = {flag::multi_latent_attention},
    .because = "--multi-head-latent-attention is MindSpeed's name for it",
    .apply =
      [](Context& c) {
        if (c.on(flag::multi_head_latent_attention)) {
          c.set(flag::multi_latent_attention, true);
        }
      },
  },
  Rewrite{
    .stacks = k_mindspeed,
    .sets = {flag::qk_head_dim, flag::qk_pos_emb_head_dim},
    .because = "--multi-head-latent-attention takes it from --qk-nope-head-dim or --qk-rope-head-dim",
    .apply =
      [](Context& c) {
        if (c.on(flag::multi_head_latent_attention)) {
          for (const auto& [own, megatron] : k_head_parts) {
            c.set(megatron, c[own]);
          }
        }
      },
  },
  Rule{
    .name = "mla-padded-base-length-not-positive",
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "Head sizes are padded up to a multiple of this length for the attention kernel.",
    .upstream = k_llm_validator,
    .bad = "--position-embedding-type rope --multi-latent-attention --padded-base-length 0",
    .good = "--position-embedding-type rope --multi-latent-attention --padded-base-length 64",
    .check =
      [](Context& c) {
        if (c[flag::padded_base_length] < 1 && c.on(flag::multi_latent_attention)) {
          c.report(flag::padded_base_length, "--padded-base-length must be 1 or more, not {}",
                   c[flag::padded_base_length])
            .fix_by_removing(flag::padded_base_length);
        }
      },
  },
  Rule{
    .name = "mla-up-projection-overlap-without-companions",
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why =
      "The overlap hides the gathers of sequence parallelism behind the separate matmuls that --mla-mm-split makes "
      "of the up-projection.",
    .upstream = k_llm_validator,
    .bad = "--position-embedding-type rope --multi-latent-attention --tensor-model-parallel-size 2 --sequence-parallel "
           "--mla-up-proj-tp-overlap",
    .good = "--position-embedding-type rope --multi-latent-attention --tensor-model-parallel-size 2 "
            "--sequence-parallel --mla-up-proj-tp-overlap --mla-mm-split",
    .check =
      [](Context& c) {
        if (!is_latent_with(c, flag::mla_up_proj_tp_overlap)) {
          return;
        }
        c.require_on(flag::mla_up_proj_tp_overlap, flag::mla_mm_split);
        // Megatron has cleared --sequence-parallel if there is no tensor parallelism.
        if (c[flag::tensor_model_parallel_size] == 1) {
          c.require_at_least(flag::mla_up_proj_tp_overlap, flag::tensor_model_parallel_size, 2);
        } else {
          c.require_on(flag::mla_up_proj_tp_overlap, flag::sequence_parallel);
        }
      },
  },
  Rule{
    .name = "mla-up-projection-recompute-without-overlap",
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "Only the overlapped up-projection knows how to recompute itself.",
    .upstream = k_llm_validator,
    .bad = "--position-embedding-type rope --multi-latent-attention --recompute-mla-up-proj",
    .good = "--position-embedding-type rope --multi-latent-attention --recompute-mla-up-proj "
            "--tensor-model-parallel-size 2 --sequence-parallel --mla-up-proj-tp-overlap --mla-mm-split",
    .check =
      [](Context& c) {
        if (is_latent_with(c, flag::recompute_mla_up_proj)) {
          c.require_on(flag::recompute_mla_up_proj, flag::mla_up_proj_tp_overlap);
        }
      },
  },
  Rule{
    .name = "mla-up-projection-recompute-with-zero-memory",
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "--mla-zero-memory already recomputes the whole projection, and both would discard the same tensors.",
    .upstream = k_llm_validator,
    .bad = "--position-embedding-type rope --multi-latent-attention --recompute-mla-up-proj --mla-zero-memory",
    .good = "--position-embedding-type rope --multi-latent-attention --mla-zero-memory",
    .check =
      [](Context& c) {
        if (is_latent_with(c, flag::recompute_mla_up_proj)) {
          c.require_off(flag::recompute_mla_up_proj, flag::mla_zero_memory);
        }
      },
  },
  Rule{
    .name = "mla-swap-without-overlapped-dualpipev",
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The swapped attention output is fetched back by the forward-backward overlap of the DualPipeV schedule.",
    .upstream = k_llm_validator,
    .bad = "--position-embedding-type rope --multi-latent-attention --mla-swap-core-attn-out",
    .good = "--position-embedding-type rope --multi-latent-attention",
    .check =
      [](Context& c) {
        if (is_latent_with(c, flag::mla_swap_core_attn_out)) {
          c.require_one_of(flag::mla_swap_core_attn_out, flag::schedules_method, {"dualpipev"});
          c.require_on(flag::mla_swap_core_attn_out, flag::moe_fb_overlap);
        }
      },
  },
  k_unfused_with_tp,
  variant_of(
    k_unfused_with_tp,
    {
      .stacks = k_llm,
      .before = release::llm(26, 0),
      .upstream =
        "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/mla_dot_product_attention.py:MlaDotProductAttention",
      .bad = "--position-embedding-type rope --multi-latent-attention --tensor-model-parallel-size 2 --q-lora-rank 64 "
             "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec",
      .good = "--position-embedding-type rope --multi-latent-attention --tensor-model-parallel-size 2 --q-lora-rank 64 "
              "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --use-flash-attn",
    }),
  Rule{
    .name = "latent-attention-loses-ulysses-exchange",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .before = release::mindspeed(26, 0),
    .why = "Latent attention builds its core a second time, after the first was wrapped in the Ulysses all-to-all. The "
           "job then trains with each rank blind to the tokens of the rest of its Ulysses group.",
    .upstream = "MindSpeed:mindspeed/core/transformer/multi_head_latent_attention/adaptor.py:"
                "multi_latent_attention_init_impl",
    .bad = "--position-embedding-type rope --multi-latent-attention --context-parallel-size 2 "
           "--context-parallel-algo ulysses_cp_algo",
    .good = "--position-embedding-type rope --multi-latent-attention --context-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(flag::multi_latent_attention) && c.is_installed(feature::context_parallel) && ulysses_ranks(c) > 1 &&
            architecture::layer_spec(c) == architecture::Spec::stock) {
          c.report(flag::context_parallel_algo,
                   "with latent attention, {} exchanges nothing: each token sees 1/{} of the sequence",
                   c.shown(flag::context_parallel_algo), ulysses_ranks(c))
            .fix(flag::context_parallel_algo, "megatron_cp_algo");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::multi_latent_attention,
  .is_installed =
    [](Reader& c) {
      return is_enabled_by(c, flag::multi_latent_attention) || is_enabled_by(c, flag::multi_head_latent_attention);
    },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::multi_latent_attention
