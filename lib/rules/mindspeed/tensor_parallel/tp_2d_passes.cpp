// Features that know nothing of TP-2D's layout, and stop the first forward pass under it.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tp_2d_passes {
namespace {

constexpr std::string_view k_use_ordinary =
  "use ordinary tensor parallelism: replace --tp-2d and its options with --sequence-parallel";

bool has_2d_layers(Reader& c) {
  return c.on(flag::tp_2d) && c.is_installed(feature::tp_2d) && architecture::is_known_model(c);
}

bool has_rotary_table(Reader& c) {
  return c.is(flag::position_embedding_type, "rope") && !architecture::has_latent_attention(c);
}

void check_flash_attention_over_y(Context& c) {
  if (!has_2d_layers(c) || c[flag::tp_y] <= 1 || c[flag::context_parallel_size] > 1 || c.on(flag::use_flash_attn) ||
      c.is_installed(feature::alibi) || architecture::has_latent_attention(c)) {
    return;
  }
  c.report(flag::tp_y, "{} needs --use-flash-attn", c.shown(flag::tp_y))
    .missing(flag::use_flash_attn)
    .fix({{flag::use_flash_attn, true}, {flag::context_parallel_algo, Value("ulysses_cp_algo")}});
}

/// Without --reset-position-ids, MindSpeed-LLM takes the table as it is, which has a row for 1/x of the tokens.
bool packed_table_fits(Reader& c) {
  return c.is_stack(k_llm) && !c.on(flag::reset_position_ids) ? c[flag::tp_x] == c[flag::tp_y]
                                                              : c[flag::tensor_model_parallel_size] == 1;
}

void check_packed_documents(Context& c) {
  if (!has_2d_layers(c) || !c.is_installed(feature::reset_attention_mask)) {
    return;
  }
  const auto report = [&](std::string_view what) -> Finding& {
    return c.report(flag::tp_2d, "--tp-2d cannot {} of --reset-attention-mask", what)
      .also(flag::reset_attention_mask)
      .help(std::string(k_use_ordinary));
  };
  if (c[flag::tp_x] > 1 && c[flag::pipeline_model_parallel_size] > 1 &&
      c.replacement_of("megatron.core.pipeline_parallel.p2p_communication._p2p_ops") == "_p2p_ops_eod") {
    report("hand the next pipeline stage the positions");
  } else if (has_rotary_table(c) && !packed_table_fits(c)) {
    Finding& finding = report("apply rotary embeddings to the packed documents");
    if (c[flag::tp_y] == 1 && c.on(flag::reset_position_ids)) {
      finding.note(
        fmt::format("it stops at the first document of more than {} tokens", c[flag::seq_length] / c[flag::tp_x]));
    }
  }
}

void check_general_mask(Context& c) {
  if (has_2d_layers(c) && c[flag::tp_y] > 1 && c.is(flag::attention_mask_type, "general") &&
      c.is(flag::context_parallel_algo, "megatron_cp_algo") && !c.on(flag::reset_attention_mask) &&
      has_rotary_table(c)) {
    c.report(flag::attention_mask_type, "with a general mask, the ring does not split the rotary table over {}",
             c.shown(flag::tp_y))
      .also(flag::context_parallel_algo)
      .fix_by_removing(flag::attention_mask_type)
      .fix(flag::context_parallel_algo, "ulysses_cp_algo");
  }
}

/// A chunk's first layers are recomputed in full, and the next ones recompute their norms.
bool surely_recomputes_a_norm(Reader& c) {
  if (!is_enabled_by(c, flag::recompute_norm) || c.on(flag::recompute_in_bubble) || c.on(flag::recompute_in_advance)) {
    return false;
  }
  const Int whole = c.value_or(flag::recompute_num_layers, 0);
  if (whole == 0 && !c.has(flag::recompute_norm_num_layers)) {
    return true;
  }
  const Int chunk = c.value_or(flag::num_layers_per_virtual_pipeline_stage,
                               c[flag::num_layers] / c[flag::pipeline_model_parallel_size]);
  return whole < chunk && c.value_or(flag::recompute_norm_num_layers, 1) > 0 && !c.on(flag::noop_layers);
}

void check_recomputed_norms(Context& c) {
  if (has_2d_layers(c) && joins_norms_to_linears(c) && surely_recomputes_a_norm(c)) {
    c.report(flag::recompute_norm, "under --tp-2d, the Transformer Engine layers have no norms for --recompute-norm")
      .also(flag::transformer_impl)
      .fix(flag::transformer_impl, "local")
      .fix_by_removing(flag::recompute_norm);
  }
}

constexpr Rule k_with_packed_documents{
  .name = "tp-2d-with-packed-documents",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "Packed documents size the rotary table, and the positions that a stage receives, by the 1/x of the tokens "
    "that a rank holds between layers. The positions cover all tokens, and attention has 1/y of them.",
  .upstream =
    "MindSpeed:mindspeed/core/transformer/flash_attention/reset_attention_mask/adaptor.py:"
    "Eod_get_rotary_seq_len",
  .bad =
    "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-flash-attn --position-embedding-type rope "
    "--reset-attention-mask",
  .good = "--tensor-model-parallel-size 2 --use-flash-attn --position-embedding-type rope --reset-attention-mask",
  .check = check_packed_documents,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "tp-2d-y-without-flash-attention",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "A rank holds 1/x of the heads. Only the flash attention feature knows that; any other attention expects "
           "them to be split over the whole grid.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/flash_attention/fusion_attention_feature.py:"
                "register_patches",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
            "--use-flash-attn",
    .check = check_flash_attention_over_y,
  },
  k_with_packed_documents,
  variant_of(k_with_packed_documents, {.stacks = k_llm, .since = release::llm(2, 3)}),
  Rule{
    .name = "tp-2d-ring-with-general-mask",
    .moment = Moment::train,
    .during = During::forward,
    .why = "For a ring with a general mask, the rotary table is cut for context parallelism alone, although the y axis "
           "cuts the tokens further.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/embeddings_2d.py:forward",
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn --context-parallel-size 2 "
           "--position-embedding-type rope --attention-mask-type general",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn --context-parallel-size 2 "
            "--position-embedding-type rope",
    .check = check_general_mask,
  },
  Rule{
    .name = "tp-2d-with-mtp",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The decoder gathers its output from the whole grid. A prediction layer then hands that to a 2D norm, and "
           "joins it with an embedding that is still split.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/adaptor.py:mindspeed_transformer_block_forward_wrapper",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --position-embedding-type rope --mtp-num-layers 1",
    .good = "--tensor-model-parallel-size 2 --position-embedding-type rope --mtp-num-layers 1",
    .check =
      [](Context& c) {
        if (c.value_or(flag::mtp_num_layers, 0) > 0 && has_2d_layers(c) && c[flag::tensor_model_parallel_size] > 1) {
          c.report(flag::tp_2d, "multi-token prediction cannot work with --tp-2d").help(std::string(k_use_ordinary));
        }
      },
  },
  Rule{
    .name = "tp-2d-recompute-norm-with-engine",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::mindspeed(26, 0),
    .why = "In Transformer Engine's layers a norm is recomputed by the linear layer that holds it. TP-2D has put a "
           "plain 2D linear in that one's place, which the feature refuses.",
    .upstream = "MindSpeed:mindspeed/core/memory/recompute/norm/norm_recompute_forward.py:"
                "enable_recompute_norm_checkpoint",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-flash-attn --recompute-norm "
           "--transformer-impl transformer_engine",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --use-flash-attn --recompute-norm --normalization RMSNorm",
    .check = check_recomputed_norms,
  },
};

const Registration k_registration(part::tp_2d_passes, k_steps);

}  // namespace
}  // namespace trainplan::features::tp_2d_passes
