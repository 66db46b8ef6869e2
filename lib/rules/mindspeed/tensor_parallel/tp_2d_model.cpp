// What TP-2D needs of the model and the sequence, and checks only by crashing.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tp_2d_model {
namespace {

using architecture::Spec;

bool builds_2d_layers(Reader& c) {
  return c.on(flag::tp_2d) && c.is_installed(feature::tp_2d) && !c.on(flag::use_legacy_models);
}

void check_level(Context& c) {
  if (c.on(flag::tp_2d) && !c.on(flag::use_legacy_models)) {
    c.require_equal(flag::tp_2d, flag::optimization_level, 2);
  }
}

/// All core attentions but the Transformer Engine one that MindSpeed has since 26.0 start with Megatron's constructor.
bool builds_megatron_attention(Reader& c) {
  return c.is(flag::transformer_impl, "local") || !c.is_since(release::mindspeed(26, 0)) ||
         c.replacement_of("megatron.core.extensions.transformer_engine.TEDotProductAttention") ==
           "MindSpeedCPDotProductAttention" ||
         (c.is_stack(k_llm) &&
          (c.is_installed(feature::fusion_attention) || c.is_installed(feature::context_parallel)));
}

void check_heads_over_grid(Context& c) {
  if (!builds_2d_layers(c) || !builds_megatron_attention(c)) {
    return;
  }
  const Int tp = c[flag::tp_x] * c[flag::tp_y];
  const bool are_heads_split = c[flag::num_attention_heads] % tp == 0;
  if (are_heads_split && !c.on(flag::group_query_attention)) {
    return;
  }
  if (const IntFlag count = are_heads_split ? flag::num_query_groups : flag::num_attention_heads; c[count] % tp != 0) {
    c.report(count, "{} {} must be a multiple of all {} tensor-parallel ranks, not only of --tp-x {}", c[count],
             are_heads_split ? "query groups" : "attention heads", tp, c[flag::tp_x])
      .also(flag::tensor_model_parallel_size)
      .fix_to_multiple(count, tp);
  }
}

void check_projections_over_grid(Context& c) {
  if (!builds_2d_layers(c) || builds_megatron_attention(c) || architecture::layer_spec(c) != Spec::stock ||
      architecture::has_latent_attention(c)) {
    return;
  }
  const Int tp = c[flag::tp_x] * c[flag::tp_y];
  const Int queries = c[flag::num_attention_heads] * c[flag::kv_channels];
  for (const Int width : {queries, queries + 2 * architecture::query_groups(c) * c[flag::kv_channels]}) {
    if (width % tp != 0) {
      c.report(flag::tensor_model_parallel_size,
               "an attention projection of {} features cannot be split across {} tensor-parallel ranks", width, tp)
        .fix_to_multiple(flag::kv_channels, tp)
        .invalidates(flag::num_attention_heads);
      return;
    }
  }
}

void check_groups_in_engine_attention(Context& c) {
  if (!builds_2d_layers(c) || builds_megatron_attention(c) || architecture::layer_spec(c) != Spec::stock ||
      architecture::has_latent_attention(c) || c[flag::context_parallel_size] > 1) {
    return;
  }
  const IntFlag count = c.on(flag::group_query_attention) ? flag::num_query_groups : flag::num_attention_heads;
  if (const Int tp = c[flag::tp_x] * c[flag::tp_y];
      c[flag::num_attention_heads] % c[count] == 0 && c[count] % tp != 0) {
    c.report(count, "{} key/value heads must be a multiple of all {} tensor-parallel ranks, not only of --tp-x {}",
             c[count], tp, c[flag::tp_x])
      .also(flag::tensor_model_parallel_size)
      .fix_to_multiple(count, tp);
  }
}

bool builds_query_key_norms(Reader& c) {
  return architecture::has_head_norms(c) && !architecture::has_latent_attention(c);
}

/// The number of equal pieces into which something cuts a whole sequence, and what does so.
struct Cut {
  Int pieces;
  std::string_view reason;
};

std::vector<Cut> cuts_of_sequence(Reader& c) {
  const Int cp = c[flag::context_parallel_size];
  const Int y = c[flag::tp_y];
  std::vector<Cut> cuts = {{cp * c[flag::tp_x], "CP x --tp-x, between the layers"},
                           {cp * y, "CP x --tp-y, inside attention and the MLP"}};
  if (y > 1 && c.is(flag::context_parallel_algo, "megatron_cp_algo") && c.is(flag::attention_mask_type, "causal") &&
      (c.is_installed(feature::context_parallel) || c.is(flag::position_embedding_type, "rope"))) {
    cuts.push_back({2 * cp * y, "2 x CP x --tp-y, for causal ring attention"});
  }
  if (c.on(flag::enable_overlap_matmul_with_rs)) {
    cuts.push_back({cp * y * y, "CP x --tp-y squared, for --enable-overlap-matmul-with-rs"});
  }
  return cuts;
}

void check_sequence(Context& c) {
  if (!builds_2d_layers(c) || c.on(flag::variable_seq_lengths) || c.on(flag::no_pad_to_seq_lengths)) {
    return;
  }
  const std::vector<Cut> cuts = cuts_of_sequence(c);
  const Int length = c[flag::seq_length];
  for (const Cut& cut : cuts) {
    if (length % cut.pieces != 0) {
      c.report(flag::seq_length, "a sequence of {} tokens cannot be cut into {} equal pieces ({})", length, cut.pieces,
               cut.reason)
        .fix_to_multiple(flag::seq_length, cut.pieces)
        .fix_to_multiple(flag::seq_length, 2 * cuts[0].pieces * c[flag::tp_y] * c[flag::tp_y]);
      return;
    }
  }
}

void check_stray_y(Context& c) {
  if (c[flag::tp_y] <= 1 || c.on(flag::tp_2d) || !c.is_installed(feature::context_parallel)) {
    return;
  }
  const bool splits_batch = c.is(flag::context_parallel_algo, "megatron_cp_algo") &&
                            c.is(flag::attention_mask_type, "causal") && !c.on(flag::reset_attention_mask);
  const bool splits_rotary_table = c.is(flag::context_parallel_algo, "ulysses_cp_algo") &&
                                   c.is(flag::position_embedding_type, "rope") && !c.on(flag::reset_attention_mask);
  if (splits_batch || splits_rotary_table) {
    c.report(flag::tp_y, "{} without --tp-2d crashes {}", c.shown(flag::tp_y), c.shown(flag::context_parallel_size))
      .missing(flag::tp_2d)
      .fix_by_removing(flag::tp_y)
      .fix(flag::tp_2d, true);
  }
}

constexpr Rule k_with_latent_attention{
  .name = "tp-2d-with-latent-attention",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "Latent attention builds its projections as 1D linear layers, which expect all features and tokens. They are "
    "handed 1/y of the features and 1/x of the tokens.",
  .upstream = "Megatron-LM:megatron/core/transformer/multi_latent_attention.py:MLASelfAttention.__init__",
  .bad =
    "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --position-embedding-type rope --multi-latent-attention "
    "--use-flash-attn --q-lora-rank 64",
  .good =
    "--tensor-model-parallel-size 4 --position-embedding-type rope --multi-latent-attention --use-flash-attn "
    "--q-lora-rank 64",
  .check =
    [](Context& c) {
      if (!builds_2d_layers(c) || !architecture::has_latent_attention(c) || !architecture::is_known_model(c)) {
        return;
      }
      // MindSpeed-LLM's does not cut the rotary table down to the 1/x of the tokens that it is handed.
      const bool rotates_too_few = c.is_stack(k_llm) && c[flag::tp_x] > 1 &&
                                   c.is(flag::position_embedding_type, "rope") &&
                                   (!c.on(flag::reset_attention_mask) || c.on(flag::reset_position_ids));
      // Its uncompressed queries are whole, and are read as one rank's heads.
      const bool has_whole_queries = c.is_stack(k_llm) && c[flag::tp_x] > 1 && !c.on(flag::q_lora_rank);
      // MindSpeed's is given the documents of the whole sequence.
      const bool has_other_documents = c.is_stack(k_mindspeed) && c[flag::tp_x] > 1 &&
                                       c.is_installed(feature::reset_attention_mask);
      if (c[flag::tp_y] > 1 || rotates_too_few || has_whole_queries || has_other_documents) {
        c.report(flag::tp_2d, "latent attention cannot work with --tp-2d and {}",
                 c.shown(c[flag::tp_y] > 1 ? flag::tp_y : flag::tp_x))
          .help("use ordinary tensor parallelism: replace --tp-2d and its options with --sequence-parallel");
      }
    },
};

constexpr Rule k_with_qk_layernorm{
  .name = "tp-2d-with-qk-layernorm",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why = "Every norm becomes a 2D norm with 1/y of its weights, but the query and key norms get whole heads.",
  .upstream = "MindSpeed:mindspeed/core/megatron_basic/megatron_basic.py:PTNorm",
  .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --qk-layernorm --normalization RMSNorm",
  .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --qk-layernorm --normalization RMSNorm",
  .check =
    [](Context& c) {
      if (builds_2d_layers(c) && c[flag::tp_y] > 1 && builds_query_key_norms(c)) {
        c.report(flag::qk_layernorm, "--qk-layernorm cannot work with {}", c.shown(flag::tp_y))
          .fix({{flag::tp_x, c[flag::tensor_model_parallel_size]}, {flag::tp_y, 1}});
      }
    },
};

constexpr Rule k_with_distributed_checkpoint{
  .name = "tp-2d-with-distributed-checkpoint",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_mindspeed,
  .why =
    "An MLP asks each of its linear layers how its weight is sharded. The 2D linear has no such method, so the "
    "save in Megatron's default format stops with an AttributeError.",
  .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.sharded_state_dict",
  .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --save out --save-interval 50",
  .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --save out --save-interval 50 --ckpt-format torch",
  .check =
    [](Context& c) {
      if (builds_2d_layers(c) && c.is(flag::ckpt_format, "torch_dist") && architecture::has_dense_layers(c)) {
        c.report(flag::tp_2d, "--tp-2d cannot write checkpoints in the torch_dist format")
          .also(flag::ckpt_format)
          .missing(flag::ckpt_format)
          .fix(flag::ckpt_format, "torch");
      }
    },
};

constexpr Rule k_tp_2d_head_norms_change_their_input{
  .name = "tp-2d-head-norms-change-their-input",
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_llm,
  .why =
    "TP-2D's LayerNorm works in place. Before a head norm its input is a view of the projection, which autograd does "
    "not let it change.",
  .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/layernorm_2d.py:_ParallelLayerNorm2D.forward",
  .bad =
    "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --qk-layernorm --spec mindspeed_llm.tasks.models.spec.qwen3_spec "
    "layer_spec",
  .good =
    "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --qk-layernorm --spec mindspeed_llm.tasks.models.spec.qwen3_spec "
    "layer_spec --normalization RMSNorm",
  .check =
    [](Context& c) {
      if (builds_2d_layers(c) && c[flag::tp_y] == 1 && builds_query_key_norms(c) &&
          c.is(flag::normalization, "LayerNorm")) {
        c.report(flag::qk_layernorm, "--qk-layernorm cannot train with LayerNorm under --tp-2d")
          .missing(flag::normalization)
          .fix(flag::normalization, "RMSNorm");
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "tp-2d-below-optimization-level-2",
    .moment = Moment::model,
    .why = "The norms become 2D at every level, but the patch that creates their process groups is of level 2.",
    .upstream = "MindSpeed:mindspeed/core/megatron_basic/megatron_basic.py:PTNorm",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --optimization-level 1",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .check = check_level,
  },
  Rule{
    .name = "hidden-size-not-divisible-by-tp-y",
    .moment = Moment::model,
    .why = "The y axis splits the features of the residual stream, and with them the norms and the linear layers.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/parallel_linear_2d.py:ParallelLinear2D",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-y 4 --kv-channels 64 --hidden-size 1022 --ffn-hidden-size 4096 "
           "--use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-y 4 --kv-channels 64 --hidden-size 1024 --ffn-hidden-size "
            "4096 --use-flash-attn",
    .check =
      [](Context& c) {
        if (builds_2d_layers(c)) {
          c.require_multiple(flag::hidden_size, flag::tp_y);
        }
      },
  },
  Rule{
    .name = "tp-2d-heads-not-divisible-by-tp",
    .moment = Moment::model,
    .why = "TP-2D's config asks only that --tp-x divide the heads and query groups, but core attention is still built "
           "by Megatron's constructor, which divides both by the whole tensor-parallel size.",
    .upstream = "Megatron-LM:megatron/core/transformer/dot_product_attention.py:DotProductAttention.__init__",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --group-query-attention --num-query-groups 2 "
           "--use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --group-query-attention --num-query-groups 4 "
            "--use-flash-attn",
    .check = check_heads_over_grid,
  },
  Rule{
    .name = "tp-2d-projection-not-divisible-by-tp",
    .moment = Moment::model,
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 0),
    .why = "Attention's linear layers are first built as 1D ones over the whole tensor-parallel group, and only then "
           "replaced.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/adaptor.py:mindspeed_self_attention_init_wrapper",
    .bad = "--tensor-model-parallel-size 8 --tp-2d --tp-x 2 --tp-y 4 --context-parallel-algo ulysses_cp_algo "
           "--use-flash-attn --transformer-impl transformer_engine --num-attention-heads 2 --kv-channels 6",
    .good = "--tensor-model-parallel-size 8 --tp-2d --tp-x 2 --tp-y 4 --context-parallel-algo ulysses_cp_algo "
            "--use-flash-attn --transformer-impl transformer_engine --num-attention-heads 8 --kv-channels 6",
    .check = check_projections_over_grid,
  },
  Rule{
    .name = "tp-2d-groups-rejected-by-engine-attention",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 0),
    .why = "MindSpeed's Transformer Engine attention is built for any count, but then asserts that it is handed the "
           "key/value heads divided by the whole tensor-parallel size.",
    .upstream = "MindSpeed:mindspeed/te/pytorch/attention/dot_product_attention/dot_product_attention.py:"
                "DotProductAttention.forward",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
           "--use-flash-attn --transformer-impl transformer_engine --group-query-attention --num-query-groups 2",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
            "--use-flash-attn --transformer-impl transformer_engine --group-query-attention --num-query-groups 4",
    .check = check_groups_in_engine_attention,
  },
  Rule{
    .name = "tp-2d-sequence-not-divisible",
    .moment = Moment::train,
    .during = During::forward,
    .why = "A context-parallel rank's tokens are split along x between the layers and along y inside them. Causal ring "
           "attention and the reduce-scatter overlap each cut the y share once more.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/comm_utils.py:sync_reduce_scatter_along_first_dim",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --seq-length 4094",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --seq-length 4092",
    .check = check_sequence,
  },
  k_with_latent_attention,
  variant_of(k_with_latent_attention,
             {
               .stacks = k_llm,
               .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:"
                           "CustomMLASelfAttention.__init__",
               .upstream_names = "linear_qkv linear_proj",
               .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --position-embedding-type rope "
                      "--multi-latent-attention --spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec "
                      "--use-flash-attn --q-lora-rank 64",
               .good = "--tensor-model-parallel-size 4 --position-embedding-type rope --multi-latent-attention --spec "
                       "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --use-flash-attn --q-lora-rank 64",
             }),
  k_with_qk_layernorm,
  variant_of(k_with_qk_layernorm,
             {
               .stacks = k_llm,
               .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/custom_layers/transformer_engine.py:PTNorm",
               .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --qk-layernorm --spec "
                      "mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec --normalization RMSNorm",
               .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --qk-layernorm --spec "
                       "mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec --normalization RMSNorm",
             }),
  Rule{
    .name = "tp-y-without-tp-2d-under-cp",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "The code that deals tokens out to context-parallel ranks looks at --tp-y alone, and then asks for a process "
      "group that only --tp-2d creates.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/get_batch_utils.py:get_batch_on_this_cp_rank",
    .bad = "--context-parallel-size 2 --tp-y 2",
    .good = "--context-parallel-size 2",
    .check = check_stray_y,
  },
  k_with_distributed_checkpoint,
  // Before that, MindSpeed-LLM always saves in the torch format.
  variant_of(k_with_distributed_checkpoint, {.stacks = k_llm, .since = release::llm(26, 1)}),
  k_tp_2d_head_norms_change_their_input,
  variant_of(k_tp_2d_head_norms_change_their_input,
             {.stacks = k_mindspeed,
              .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --qk-layernorm",
              .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --qk-layernorm --normalization RMSNorm"}),
};

const Registration k_registration(part::tp_2d_model, k_steps);

}  // namespace
}  // namespace trainplan::features::tp_2d_model
