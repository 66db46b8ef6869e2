// The flags that every job must give, and what may stand in for them.

#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "job/placement.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::required_flags {
namespace {

constexpr Flag k_required[] = {flag::num_layers,          flag::hidden_size,
                               flag::num_attention_heads, flag::max_position_embeddings,
                               flag::seq_length,          flag::micro_batch_size};

bool has_stand_in(Reader& c, Flag flag) {
  if (flag == flag::num_layers) {
    return c.has(flag::encoder_num_layers) || has_layer_list(c) || c.has(flag::hybrid_layer_pattern) ||
           (c.has_flag(flag::hybrid_layer_pattern) && c.has(flag::hybrid_override_pattern));
  }
  return flag == flag::seq_length && c.has(flag::encoder_seq_length);
}

template <const auto& k_flag>
void require(Context& c) {
  if (!c.has(k_flag) && !has_stand_in(c, k_flag)) {
    c.require_given(k_flag);
  }
}

void apply_entry_defaults(Context& c) {
  const Program& program = c.program();
  const auto set_if_none = [&](Flag flag, const Value& value) {
    if (c.is_known(flag) && !c.has(flag)) {
      c.set(flag, value);
    }
  };
  if (c.resolution().job->entry.may_add_flags) {
    const Value unknown = Value::unknown(fmt::format("the defaults of {}", c.entry()));
    set_if_none(flag::tokenizer_type, unknown);
    for (const Flag flag : k_required) {
      if (c.is_known(flag) && !c.has(flag) && !has_stand_in(c, flag)) {
        c.set(flag, unknown);
      }
    }
    return;
  }
  if (!program.default_tokenizer.empty()) {
    set_if_none(flag::tokenizer_type, std::string(program.default_tokenizer));
  }
  if (!program.default_dataloader.empty()) {
    set_if_none(flag::dataloader_type, std::string(program.default_dataloader));
  }
  if (!program.trains()) {
    set_if_none(flag::no_load_rng, true);
    set_if_none(flag::no_load_optim, true);
  }
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::tokenizer_type, flag::dataloader_type, flag::no_load_rng, flag::no_load_optim, flag::num_layers,
             flag::hidden_size, flag::num_attention_heads, flag::max_position_embeddings, flag::seq_length,
             flag::micro_batch_size},
    .because = "that is the entry script's default",
    .apply = apply_entry_defaults,
  },
  Rule{
    .name = "num-layers-missing",
    .moment = Moment::arguments,
    .why = "The depth of the model has no default. It comes from --num-layers, or from --encoder-num-layers for a "
           "model with an encoder.",
    .upstream = k_validate_args,
    .upstream_names = "encoder_num_layers",
    .bad = "without --num-layers",
    .good = "--num-layers 8",
    .check = require<flag::num_layers>,
  },
  Rule{
    .name = "hidden-size-missing",
    .moment = Moment::arguments,
    .why = "The width of the model has no default.",
    .upstream = k_validate_args,
    .upstream_names = "required_args",
    .bad = "without --hidden-size",
    .good = "--hidden-size 1024",
    .check = require<flag::hidden_size>,
  },
  Rule{
    .name = "attention-heads-missing",
    .moment = Moment::arguments,
    .why = "The number of attention heads has no default.",
    .upstream = k_validate_args,
    .upstream_names = "required_args",
    .bad = "without --num-attention-heads",
    .good = "--num-attention-heads 16",
    .check = require<flag::num_attention_heads>,
  },
  Rule{
    .name = "max-position-embeddings-missing",
    .moment = Moment::arguments,
    .why = "Megatron compares the sequence length with it even when positions are rotary and no table is built.",
    .upstream = k_validate_args,
    .upstream_names = "required_args",
    .bad = "without --max-position-embeddings",
    .good = "--max-position-embeddings 4096",
    .check = require<flag::max_position_embeddings>,
  },
  Rule{
    .name = "seq-length-missing",
    .moment = Moment::arguments,
    .why = "The sequence length has no default. It comes from --seq-length, or from --encoder-seq-length for a model "
           "with an encoder.",
    .upstream = k_validate_args,
    .upstream_names = "encoder_seq_length",
    .bad = "without --seq-length",
    .good = "--seq-length 4096",
    .check = require<flag::seq_length>,
  },
  Rule{
    .name = "micro-batch-size-missing",
    .moment = Moment::arguments,
    .why = "The samples per forward pass have no default, and are not worked out from the global batch.",
    .upstream = k_validate_args,
    .upstream_names = "micro_batch_size",
    .bad = "without --micro-batch-size",
    .good = "--micro-batch-size 1",
    .check = require<flag::micro_batch_size>,
  },
};

const Registration k_registration({.id = feature::required_flags, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::required_flags
