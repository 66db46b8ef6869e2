// The model's depth, widths and sequence length, and the defaults that follow from them.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::model_shape {
namespace {

void check_fits_positions(Context& c, IntFlag length) {
  if (c.has(length) && c[length] > c[flag::max_position_embeddings]) {
    c.report(flag::max_position_embeddings, "{} is longer than {}", c.shown(length),
             c.shown(flag::max_position_embeddings))
      .fix(flag::max_position_embeddings, c[length]);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "layers-given-twice",
    .moment = Moment::arguments,
    .why = "--num-layers is copied to the encoder's depth, so the two flags name one value.",
    .upstream = k_validate_args,
    .upstream_names = "encoder_num_layers",
    .bad = "--num-layers 8 --encoder-num-layers 8",
    .good = "--num-layers 8",
    .check =
      [](Context& c) {
        if (c.has(flag::encoder_num_layers) && c.has(flag::num_layers)) {
          c.report(flag::encoder_num_layers, "--encoder-num-layers cannot be used with --num-layers")
            .fix_by_removing(flag::encoder_num_layers);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::encoder_num_layers},
    .because = "it is another name for --num-layers",
    .apply =
      [](Context& c) {
        if (c.has(flag::num_layers)) {
          c.set(flag::encoder_num_layers, c.value(flag::num_layers));
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::num_layers},
    .because = "it is another name for --encoder-num-layers",
    .apply =
      [](Context& c) {
        if (!c.has(flag::num_layers)) {
          c.set(flag::num_layers, c.value(flag::encoder_num_layers));
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::ffn_hidden_size},
    .because = "the default is 4 times the hidden size, or two thirds of that for SwiGLU",
    .apply =
      [](Context& c) {
        if (!c.has(flag::ffn_hidden_size)) {
          const Int plain = 4 * c[flag::hidden_size];
          c.set(flag::ffn_hidden_size, c.on(flag::swiglu) ? plain * 2 / 3 / 64 * 64 : plain);
        }
      },
  },
  Rule{
    .name = "hidden-size-not-divisible-by-heads",
    .moment = Moment::arguments,
    .why = "Unless --kv-channels gives the width of a head, it is the hidden size over the number of heads.",
    .upstream = k_validate_args,
    .upstream_names = "kv_channels",
    .bad = "--hidden-size 1000",
    .good = "--hidden-size 1000 --kv-channels 64",
    .check =
      [](Context& c) {
        if (!c.has(flag::kv_channels) && c[flag::hidden_size] % c[flag::num_attention_heads] != 0) {
          c.report(flag::num_attention_heads, "a hidden size of {} cannot be split across {} attention heads",
                   c[flag::hidden_size], c[flag::num_attention_heads])
            .missing(flag::kv_channels)
            .fix_to_divisor(flag::num_attention_heads, c[flag::hidden_size])
            .fix_to_multiple(flag::hidden_size, c[flag::num_attention_heads])
            .invalidates(flag::kv_channels);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::kv_channels},
    .because = "the default is the hidden size over the number of heads",
    .apply =
      [](Context& c) {
        if (!c.has(flag::kv_channels)) {
          c.set(flag::kv_channels, c[flag::hidden_size] / c[flag::num_attention_heads]);
        }
      },
  },
  Rule{
    .name = "seq-length-not-divisible-by-cp",
    .moment = Moment::arguments,
    .why = "Each context-parallel rank takes two pieces of the sequence, one from each half, to balance the work of "
           "causal attention.",
    .upstream = k_validate_args,
    .upstream_names = "seq_length",
    .bad = "--context-parallel-size 4 --seq-length 4092 --transformer-impl transformer_engine --use-flash-attn",
    .good = "--context-parallel-size 4 --transformer-impl transformer_engine --use-flash-attn",
    .check =
      [](Context& c) {
        if (c[flag::context_parallel_size] > 1 && c.has(flag::seq_length) &&
            c[flag::seq_length] % (2 * c[flag::context_parallel_size]) != 0) {
          c.report(flag::seq_length,
                   "a sequence of {} cannot be cut into {} equal pieces, two for each context-parallel rank",
                   c[flag::seq_length], 2 * c[flag::context_parallel_size])
            .fix_to_multiple(flag::seq_length, 2 * c[flag::context_parallel_size]);
        }
      },
  },
  Rule{
    .name = "seq-length-given-twice",
    .moment = Moment::arguments,
    .why = "--seq-length is copied to the encoder's sequence length, so the two flags name one value.",
    .upstream = k_validate_args,
    .upstream_names = "encoder_seq_length",
    .bad = "--seq-length 4096 --encoder-seq-length 4096",
    .good = "--seq-length 4096",
    .check =
      [](Context& c) {
        if (c.has(flag::encoder_seq_length) && c.has(flag::seq_length)) {
          c.report(flag::encoder_seq_length, "--encoder-seq-length cannot be used with --seq-length")
            .fix_by_removing(flag::encoder_seq_length);
        }
      },
  },
  Rule{
    .name = "sequence-longer-than-positions",
    .moment = Moment::arguments,
    .why = "Every token needs a position. Megatron checks this for rotary positions too, although they use no table.",
    .upstream = k_validate_args,
    .upstream_names = "max_position_embeddings",
    .bad = "--seq-length 8192",
    .good = "--seq-length 8192 --max-position-embeddings 8192",
    .check =
      [](Context& c) {
        check_fits_positions(c, c.has(flag::seq_length) ? flag::seq_length : flag::encoder_seq_length);
        check_fits_positions(c, flag::decoder_seq_length);
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::encoder_seq_length},
    .because = "it is another name for --seq-length",
    .apply =
      [](Context& c) {
        if (c.has(flag::seq_length)) {
          c.set(flag::encoder_seq_length, c.value(flag::seq_length));
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::seq_length},
    .because = "it is another name for --encoder-seq-length",
    .apply =
      [](Context& c) {
        if (!c.has(flag::seq_length)) {
          c.set(flag::seq_length, c.value(flag::encoder_seq_length));
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::bias_gelu_fusion},
    .because = "there is no bias to fuse",
    .apply =
      [](Context& c) {
        if (!c.on(flag::add_bias_linear)) {
          c.set(flag::bias_gelu_fusion, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::add_qkv_bias},
    .because = "all linear layers have a bias",
    .apply =
      [](Context& c) {
        if (c.on(flag::add_bias_linear)) {
          c.set(flag::add_qkv_bias, true);
        }
      },
  },
  Rule{
    .name = "local-attention-backend-without-local-spec",
    .moment = Moment::arguments,
    .why = "Megatron's own attention exists only in the local layer spec. MindSpeed-LLM hides --spec from this check, "
           "so there the backend can never be local.",
    .upstream = k_validate_args,
    .upstream_names = "attention_backend",
    .bad = "--attention-backend local",
    .good = "--attention-backend auto",
    .check =
      [](Context& c) {
        if (!c.is(flag::attention_backend, "local")) {
          return;
        }
        if (c.is_stack(k_llm)) {
          c.report(flag::attention_backend, "--attention-backend local cannot be used with MindSpeed-LLM")
            .fix_by_removing(flag::attention_backend);
        } else if (!c.on(flag::spec) || c[flag::spec].front() != "local") {
          c.report(flag::attention_backend, "--attention-backend local needs --spec local")
            .missing(flag::spec)
            .fix_by_removing(flag::attention_backend);
        }
      },
  },
};

const Registration k_registration({.id = feature::model_shape, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::model_shape
