// What MindSpeed-LLM's own latent attention needs, and checks only by crashing.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "job/layer_roles.hpp"

namespace trainplan::features::llm_latent_attention {
namespace {

using architecture::has_latent_attention;

constexpr std::string_view k_forward =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:CustomMLASelfAttention.forward";
constexpr std::string_view k_overlap =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/mla_up_proj_overlap_tp_comm.py:"
  "mla_up_projection_overlap_tp_comm";

/// The absorbing form has a forward pass of its own, which neither overlaps nor pads.
bool has_plain_form(Reader& c) {
  return has_latent_attention(c) && !c.on(flag::enable_mla_absorb);
}

/// PLM's spec names the local attention whatever --transformer-impl says.
bool has_engine_core(Reader& c) {
  return architecture::uses_transformer_engine(c) && architecture::layer_spec(c) != architecture::Spec::plm;
}

Int share_of(Int width, double share) {
  return static_cast<std::int64_t>(width.real() * share);
}

void check_rotary_width(Context& c) {
  // Those two scalings build a table of their own width.
  if (!has_latent_attention(c) || !c.is(flag::position_embedding_type, "rope") ||
      c.is_one_of(flag::rope_scaling_type, {"yarn", "plm"}) || c.on(flag::use_glm_rope)) {
    return;
  }
  Int width = c[flag::kv_channels];
  if (c.on(flag::partial_rotary_factor)) {
    width = share_of(width, c[flag::partial_rotary_factor]);
  }
  if (c[flag::rotary_percent] < 1) {
    width = share_of(width, c[flag::rotary_percent]);
  }
  if (const Int positional = c[flag::qk_pos_emb_head_dim]; width > positional) {
    c.report(flag::qk_pos_emb_head_dim, "the rotary table is {} wide, but a head has only {} positional features",
             width, positional)
      .also(flag::kv_channels)
      .note("the table's width follows --kv-channels, which defaults to the hidden size over the heads")
      .fix(flag::kv_channels, positional);
  }
}

/// Without a low-rank query, every rank projects the queries of all heads.
bool keeps_all_query_heads(Reader& c) {
  return has_latent_attention(c) && !c.has(flag::q_lora_rank) && c[flag::tensor_model_parallel_size] > 1 &&
         !c.on(flag::tp_2d) && !c.on(flag::mla_up_proj_tp_overlap);
}

Finding& report_whole_queries(Context& c, std::string_view what_happens) {
  return c
    .report(flag::tensor_model_parallel_size, "without --q-lora-rank, latent attention {} {} tensor-parallel ranks",
            what_happens, c[flag::tensor_model_parallel_size])
    .missing(flag::q_lora_rank)
    .fix(flag::tensor_model_parallel_size, 1);
}

void require_query_rank(Context& c, Flag option) {
  if (!c.has(flag::q_lora_rank)) {
    c.report(option, "{} needs --q-lora-rank", c.spelling(option)).missing(flag::q_lora_rank).fix_by_removing(option);
  }
}

void check_core_recompute(Context& c) {
  if (!has_latent_attention(c) || !recomputes_module(c, "core_attn")) {
    return;
  }
  if (c[flag::context_parallel_size] == 1) {
    if (!c.on(flag::use_flash_attn)) {
      c.report(flag::recompute_granularity, "selective recompute of latent attention needs --use-flash-attn")
        .missing(flag::use_flash_attn)
        .fix(flag::use_flash_attn, true);
    }
  } else if (!uses_cp_algo(c, "kvallgather_cp_algo") || has_engine_core(c) || c.on(flag::reset_attention_mask)) {
    c.report(flag::recompute_granularity, "selective recompute of latent attention cannot work with {}",
             c.shown(flag::context_parallel_size))
      .fix_by_removing(flag::recompute_granularity);
  }
}

void check_padded_heads(Context& c) {
  if (!uses_cp_algo(c, "kvallgather_cp_algo") || !has_plain_form(c) || !has_engine_core(c) ||
      !c.on(flag::multi_latent_attention) || !c.on(flag::use_flash_attn) || c.on(flag::mla_fa_without_pad) ||
      c.on(flag::mla_fa_divide_qk) || c.on(flag::reset_attention_mask)) {
    return;
  }
  if (c[flag::qk_head_dim] + c[flag::qk_pos_emb_head_dim] != c[flag::v_head_dim]) {
    c.report(flag::context_parallel_algo, "with latent attention, {} needs --mla-fa-without-pad",
             c.shown(flag::context_parallel_algo))
      .missing(flag::mla_fa_without_pad)
      .fix(flag::mla_fa_without_pad, true);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "mla-query-scale-without-query-rank",
    .moment = Moment::model,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The scale is the root of the hidden size over the query's rank.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:"
                "CustomMLASelfAttention.__init__",
    .upstream_names = "enable_mla_scale_q_lora",
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --enable-mla-scale-q-lora",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --enable-mla-scale-q-lora --q-lora-rank 64",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_mla_scale_q_lora) && has_latent_attention(c)) {
          require_query_rank(c, flag::enable_mla_scale_q_lora);
        }
      },
  },
  Rule{
    .name = "mla-rotary-wider-than-positional-head",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "The model builds one rotary table, as for ordinary heads. Only YaRN and PLM scaling rebuild it for the "
           "positional part of a latent head.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/common/embeddings/rotary_pos_embedding.py:"
                "rotary_embedding_init_wrapper",
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --qk-pos-emb-head-dim 32",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --qk-pos-emb-head-dim 32 --kv-channels 32",
    .check = check_rotary_width,
  },
  Rule{
    .name = "mla-whole-queries-with-tp",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "Only the up-projection of a low-rank query is split by heads. Without one, each rank has the queries of "
           "all heads and takes them for its own share.",
    .upstream = k_forward,
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --tensor-model-parallel-size 2 --use-flash-attn",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --tensor-model-parallel-size 2 --q-lora-rank 64 --use-flash-attn",
    .check =
      [](Context& c) {
        if (keeps_all_query_heads(c) && !c.on(flag::sequence_parallel)) {
          report_whole_queries(c, "cannot split its queries across");
        }
      },
  },
  Rule{
    .name = "mla-whole-queries-scrambled",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .when = "from the first step",
    .why = "Without a low-rank query, a rank has all heads for its share of the tokens, and reshapes that as its share "
           "of the heads for all tokens. The sizes agree, so the job runs with each query at another token's place.",
    .upstream = k_forward,
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --tensor-model-parallel-size 2 --sequence-parallel --use-flash-attn",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --tensor-model-parallel-size 2 --sequence-parallel --q-lora-rank 64 "
            "--use-flash-attn",
    .check =
      [](Context& c) {
        if (keeps_all_query_heads(c) && c.on(flag::sequence_parallel)) {
          report_whole_queries(c, "gives tokens each other's queries on");
        }
      },
  },
  Rule{
    .name = "mla-up-projection-overlap-unfit-model",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "The overlapped up-projection is written for DeepSeek-V3. It uses the low-rank query's layers and the "
           "rotary table without asking whether the model has them.",
    .upstream = k_overlap,
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --tensor-model-parallel-size 2 --sequence-parallel --mla-mm-split "
           "--mla-up-proj-tp-overlap --use-flash-attn",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --tensor-model-parallel-size 2 --sequence-parallel --mla-mm-split "
            "--mla-up-proj-tp-overlap --q-lora-rank 64 --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::mla_up_proj_tp_overlap) && has_plain_form(c)) {
          require_query_rank(c, flag::mla_up_proj_tp_overlap);
          c.require_one_of(flag::mla_up_proj_tp_overlap, flag::position_embedding_type, {"rope"});
        }
      },
  },
  Rule{
    .name = "mla-absorb-without-split",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The absorbing form multiplies by the separate key and value weights that --mla-mm-split makes. Upstream "
           "warns that it is switched off without them, but runs it all the same.",
    .upstream = k_forward,
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --use-flash-attn --enable-mla-absorb",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --use-flash-attn --mla-mm-split",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_mla_absorb) && has_latent_attention(c)) {
          c.require_on(flag::enable_mla_absorb, flag::mla_mm_split);
        }
      },
  },
  Rule{
    .name = "mla-divided-heads-without-flash-attention",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "The two parts of each query and key reach attention as a list, which only the fused kernel takes.",
    .upstream = k_forward,
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --mla-fa-divide-qk",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --mla-fa-divide-qk --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::mla_fa_divide_qk) && has_latent_attention(c) && c[flag::context_parallel_size] == 1) {
          c.require_on(flag::mla_fa_divide_qk, flag::use_flash_attn);
        }
      },
  },
  Rule{
    .name = "mla-core-recompute-with-other-attention",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The recomputed core attention is always given the arguments of sparse attention. Only flash attention "
           "without context parallelism accepts them.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:"
                "_checkpointed_attention_forward",
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --recompute-granularity selective",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --recompute-granularity selective --use-flash-attn",
    .check = check_core_recompute,
  },
  Rule{
    .name = "mla-padded-heads-with-kv-allgather",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "Queries, keys and values are padded to one width for flash attention, and this algorithm asserts that "
           "they have the model's own widths.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/te/pytorch/attention/dot_product_attention/te_cp_dot_product_attention.py:"
                "do_kvallgather_context_parallel",
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --use-flash-attn --transformer-impl transformer_engine "
           "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --use-flash-attn --transformer-impl transformer_engine "
            "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --mla-fa-without-pad",
    .check = check_padded_heads,
  },
  Rule{
    .name = "dense-deepseek-engine-layers-cannot-save",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_llm,
    .since = release::llm(26, 1),
    .why = "The spec keeps its own norm before an MLP that has one inside. Both are saved under one name, which the "
           "integrity check of torch_dist refuses.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/spec/deepseek_spec.py",
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --use-flash-attn --transformer-impl transformer_engine --save out "
           "--save-interval 50",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --use-flash-attn --save out --save-interval 50",
    .check =
      [](Context& c) {
        if (architecture::layer_spec(c) == architecture::Spec::deepseek && architecture::uses_transformer_engine(c) &&
            !c.on(flag::num_experts) && c.on(flag::use_dist_ckpt) && c.is(flag::ckpt_format, "torch_dist")) {
          c.report(flag::transformer_impl,
                   "without experts, this spec's Transformer Engine layers cannot be saved as torch_dist")
            .also(flag::spec)
            .missing(flag::ckpt_format)
            .fix(flag::transformer_impl, "local")
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
};

const Registration k_registration(part::llm_latent_attention, k_steps);

}  // namespace
}  // namespace trainplan::features::llm_latent_attention
