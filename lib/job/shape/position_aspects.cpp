// The model's rotary positions and their scaling, as flags.

#include <cmath>
#include <cstdint>

#include "job/shape/aspect_rows.hpp"
#include "job/traits.hpp"

namespace trainplan::shape {
namespace {

/// Each has flags of its own for the scaling.
enum class Rope : std::uint8_t { llm, megatron, megatron_latent };

/// Megatron's scaling for Llama 3 has these built in.
constexpr double k_llama3_factor = 8;
constexpr double k_llama3_low = 1;
constexpr double k_llama3_high = 4;
constexpr std::int64_t k_llama3_length = 8192;
/// Its YaRN has these where no flag gives others.
constexpr std::int64_t k_yarn_length = 4096;
constexpr double k_yarn_fast = 32;
constexpr double k_yarn_slow = 1;

Rope rope_of(const Stack& stack, bool is_latent) {
  return traits_of(stack).has_own_rope_scaling ? Rope::llm : is_latent ? Rope::megatron_latent : Rope::megatron;
}

Rope rope_of(const Reader& c) {
  Reader copy = c;
  return rope_of(c.stack(), copy.on(flag::multi_latent_attention));
}

Rope rope_of(const Target& target, const Shape& model) {
  return rope_of(target.stack, model.has(Field::latent_attention));
}

bool interpolates(const Stack& stack, std::string_view entry) {
  return traits_of(stack).pretraining_interpolates_positions || entry != k_default_program;
}

/// Nothing unless the number is whole, for a flag that takes no other.
Ways write_whole(IntFlag target, double number) {
  return std::floor(number) == number && number < 1e18 ? Ways{{{target, static_cast<std::int64_t>(number)}}} : Ways();
}

std::string_view scaling_kind(Reader& c) {
  const Rope rope = rope_of(c);
  if (rope == Rope::megatron_latent) {
    return !c.is(flag::rope_type, "rope") && c[flag::rotary_scaling_factor] != 1 ? "yarn" : "none";
  }
  if (rope == Rope::llm && c.has(flag::rope_scaling_type)) {
    return c[flag::rope_scaling_type];
  }
  if (rope == Rope::megatron && c.on(flag::use_rope_scaling)) {
    return "llama3";
  }
  if (Reader copy = c; copy.is(flag::position_embedding_type, "yarn")) {
    return c[flag::position_embedding_type];
  }
  const bool is_linear = c.value_or(flag::rotary_seq_len_interpolation_factor, 1) != 1;
  return is_linear && interpolates(c.stack(), c.entry()) ? "linear" : "none";
}

Ways write_scaling(const Target& target, const Shape& model, const Value& value) {
  const std::string_view kind = value.text();
  const Rope rope = rope_of(target, model);
  if (rope == Rope::megatron_latent) {
    const bool has_type = traits_of(target.stack).latent_rope_has_type;
    return kind == "yarn" ? Ways{{{flag::rope_type, has_type ? value : Value()}}}
           : kind == "none"
             ? Ways{{{flag::rope_type, has_type ? "rope" : Value()}, {flag::rotary_scaling_factor, Value()}}}
             : Ways();
  }
  if (kind == "linear") {
    return interpolates(target.stack, target.entry)
             ? Ways{{{flag::rope_scaling_type, Value()}, switched(flag::use_rope_scaling, false)}}
             : Ways();
  }
  std::vector<Edit> edits{{flag::rotary_seq_len_interpolation_factor, Value()},
                          switched(flag::use_rope_scaling, rope == Rope::megatron && kind == "llama3")};
  if (rope == Rope::llm) {
    edits.emplace_back(flag::rope_scaling_type, kind == "none" ? Value() : value);
  } else {
    edits.emplace_back(flag::position_embedding_type, kind == "yarn" ? "yarn" : "rope");
  }
  if (rope == Rope::megatron && kind == "yarn") {
    // One release takes that type and has no flags for its values.
    edits.emplace_back(flag::yarn_original_max_position_embeddings,
                       model.knows(Field::original_length) ? model.value(Field::original_length) : k_yarn_length);
  }
  if (kind == "none") {
    edits.emplace_back(flag::rope_scaling_factor, Value());
  }
  return {edits};
}

bool is_scaled_by(const Shape& model, std::string_view kind) {
  return model.value(Field::rope_scaling).text() == kind;
}

Value read_factor(Reader& c) {
  const std::string_view kind = scaling_kind(c);
  const Rope rope = rope_of(c);
  if (kind == "linear") {
    return c[flag::rotary_seq_len_interpolation_factor].real();
  }
  if (rope != Rope::llm) {
    // An entry script of the user's own may hand the factor on.
    return kind == "yarn"                   ? c[flag::rotary_scaling_factor]
           : c.entry() == k_default_program ? k_llama3_factor
                                            : c[flag::rope_scaling_factor];
  }
  if (kind == "yarn" && traits(c).yarn_factor_follows_lengths && !c.on(flag::multi_latent_attention)) {
    return c[flag::max_position_embeddings].real() / c[flag::rope_scaling_original_max_position_embeddings].real();
  }
  return c[flag::rope_scaling_factor];
}

Ways write_factor(const Target& target, const Shape& model, const Value& value) {
  if (is_scaled_by(model, "linear")) {
    return write_whole(flag::rotary_seq_len_interpolation_factor, value.real());
  }
  if (rope_of(target, model) != Rope::llm) {
    return is_scaled_by(model, "yarn")         ? Ways{{{flag::rotary_scaling_factor, value}}}
           : target.entry == k_default_program ? only_if(value.real() == k_llama3_factor)
                                               : Ways{{{flag::rope_scaling_factor, value}}};
  }
  if (!is_scaled_by(model, "yarn") || !traits_of(target.stack).yarn_factor_follows_lengths ||
      model.has(Field::latent_attention) || !model.knows(Field::original_length)) {
    return {{{flag::rope_scaling_factor, value}}};
  }
  Ways ways = write_whole(flag::max_position_embeddings,
                          value.real() * Int(model.value(Field::original_length).integer()).real());
  for (std::vector<Edit>& way : ways) {
    way.emplace_back(flag::rope_scaling_factor, value);
  }
  return ways;
}

Value read_original_length(Reader& c) {
  const bool is_yarn = scaling_kind(c) == "yarn";
  switch (rope_of(c)) {
    case Rope::llm:
      return is_yarn ? c.value(flag::rope_scaling_original_max_position_embeddings)
                     : c.value(flag::original_max_position_embeddings);
    case Rope::megatron:
      return is_yarn ? c.value_or(flag::yarn_original_max_position_embeddings, k_yarn_length).value() : k_llama3_length;
    case Rope::megatron_latent:
      break;
  }
  return traits(c).latent_rope_has_type ? k_yarn_length : c[flag::max_position_embeddings].value();
}

Ways write_original_length(const Target& target, const Shape& model, const Value& value) {
  const bool is_yarn = is_scaled_by(model, "yarn");
  switch (rope_of(target, model)) {
    case Rope::llm:
      return is_yarn ? Ways{{{flag::rope_scaling_original_max_position_embeddings, value}}}
                     : Ways{{{flag::original_max_position_embeddings, Value(Int(value.integer()).real())}}};
    case Rope::megatron:
      return is_yarn ? Ways{{{flag::yarn_original_max_position_embeddings, value}}}
                     : only_if(value.integer() == k_llama3_length);
    case Rope::megatron_latent:
      break;
  }
  return traits_of(target.stack).latent_rope_has_type ? only_if(value.integer() == k_yarn_length)
                                                      : Ways{{{flag::max_position_embeddings, value}}};
}

template <RealFlag k_flag, const double& k_built_in>
constexpr Aspect frequency_aspect(Field field, std::string_view name) {
  return {
    .field = field,
    .name = name,
    .effect = Effect::positions,
    .part_of = Field::rope_scaling,
    .read = [](Reader& c) { return rope_of(c) == Rope::llm ? c.value(k_flag) : k_built_in; },
    .write =
      [](const Target& target, const Shape& model, const Value& value) {
        return rope_of(target, model) == Rope::llm ? Ways{{{k_flag, value}}} : only_if(value.real() == k_built_in);
      },
  };
}

template <IntFlag k_llm_flag, RealFlag k_megatron_flag, const double& k_built_in>
constexpr Aspect beta_aspect(Field field, std::string_view name) {
  return {
    .field = field,
    .name = name,
    .effect = Effect::positions,
    .part_of = Field::rope_scaling,
    .read =
      [](Reader& c) {
        const Rope rope = rope_of(c);
        return rope == Rope::llm                                  ? c.value(k_llm_flag)
               : rope == Rope::megatron && c.has(k_megatron_flag) ? c.value(k_megatron_flag)
                                                                  : k_built_in;
      },
    .write =
      [](const Target& target, const Shape& model, const Value& value) {
        const Rope rope = rope_of(target, model);
        return rope == Rope::llm        ? write_whole(k_llm_flag, value.real())
               : rope == Rope::megatron ? Ways{{{k_megatron_flag, value}}}
                                        : only_if(value.real() == k_built_in);
      },
  };
}

template <RealFlag k_llm_flag, RealFlag k_megatron_flag>
constexpr Aspect mscale_aspect(Field field, std::string_view name) {
  return {
    .field = field,
    .name = name,
    .effect = Effect::positions,
    .part_of = Field::rope_scaling,
    .read = [](Reader& c) { return c.value(rope_of(c) == Rope::llm ? k_llm_flag : k_megatron_flag); },
    .write =
      [](const Target& target, const Shape& model, const Value& value) {
        return Ways{{{rope_of(target, model) == Rope::llm ? k_llm_flag : k_megatron_flag, value}}};
      },
  };
}

/// A job with longer sequences than the model knows has to stretch its positions.
bool extends_context(Reader& c, const Shape& model) {
  return model.knows(Field::longest_sequence) && c.is_known(flag::seq_length) && c.has(flag::seq_length) &&
         Reader(c)[flag::seq_length] > model.value(Field::longest_sequence).integer();
}

constexpr Aspect k_position_aspects[] = {
  {
    .field = Field::positions,
    .name = "kind of positions",
    .effect = Effect::positions,
    .read =
      [](Reader& c) {
        const bool is_rotary = c.is_one_of(flag::position_embedding_type, {"rope", "yarn"}) ||
                               (rope_of(c) == Rope::megatron_latent && c.is(flag::position_embedding_type, "none"));
        return is_rotary ? "rope" : c.value(flag::position_embedding_type);
      },
    .write = write_flag<flag::position_embedding_type>,
  },
  {
    .field = Field::rope_base,
    .name = "rope base",
    .effect = Effect::positions,
    .part_of = Field::positions,
    .read = read_flag<flag::rotary_base>,
    .write = [](const Target& /*target*/, const Shape& /*model*/,
                const Value& value) { return write_whole(flag::rotary_base, value.real()); },
    .is_as_good =
      [](Reader& c, const Shape& model, const Value& own) {
        return c.is_given(flag::rotary_base) && Int(own.integer()).real() > model.value(Field::rope_base).real() &&
               extends_context(c, model);
      },
  },
  {
    .field = Field::rope_share,
    .name = "rotary share of a head",
    .effect = Effect::positions,
    .part_of = Field::positions,
    .read =
      [](Reader& c) {
        return Value(c[flag::rotary_percent] *
                     (c.on(flag::partial_rotary_factor) ? c[flag::partial_rotary_factor] : 1));
      },
    .write =
      [](const Target& /*target*/, const Shape& /*model*/, const Value& value) {
        const Value share = value.real() == 1 ? Value() : value;
        return Ways{{{flag::rotary_percent, share}, {flag::partial_rotary_factor, Value()}},
                    {{flag::partial_rotary_factor, share}, {flag::rotary_percent, Value()}}};
      },
  },
  {
    .field = Field::rope_interleaved,
    .name = "rotary pairs that lie side by side",
    .effect = Effect::positions,
    .part_of = Field::positions,
    .read = [](Reader& c) { return Value(c.on(flag::rotary_interleaved) || c.on(flag::use_glm_rope)); },
    .write =
      [](const Target& /*target*/, const Shape& /*model*/, const Value& value) {
        return Ways{{switched(flag::rotary_interleaved, value.is_truthy()), switched(flag::use_glm_rope, false)}};
      },
  },
  {
    .field = Field::rope_scaling,
    .name = "rope scaling",
    .effect = Effect::positions,
    .part_of = Field::positions,
    .follows = {Field::latent_attention},
    .read = [](Reader& c) { return Value(scaling_kind(c)); },
    .write = write_scaling,
    .is_as_good = [](Reader& c, const Shape& model,
                     const Value& /*own*/) { return is_scaled_by(model, "none") && extends_context(c, model); },
  },
  {
    .field = Field::scaling_factor,
    .name = "factor of the rope scaling",
    .effect = Effect::positions,
    .part_of = Field::rope_scaling,
    .read = read_factor,
    .write = write_factor,
    .is_as_good =
      [](Reader& c, const Shape& model, const Value& own) {
        return own.real() > model.value(Field::scaling_factor).real() && extends_context(c, model);
      },
  },
  {
    .field = Field::original_length,
    .name = "length from which the rope is scaled",
    .effect = Effect::positions,
    .part_of = Field::rope_scaling,
    .read = read_original_length,
    .write = write_original_length,
  },
  frequency_aspect<flag::low_freq_factor, k_llama3_low>(Field::low_frequency_factor, "rope's low-frequency factor"),
  frequency_aspect<flag::high_freq_factor, k_llama3_high>(Field::high_frequency_factor, "rope's high-frequency factor"),
  beta_aspect<flag::beta_fast, flag::yarn_beta_fast, k_yarn_fast>(Field::beta_fast, "fast beta of YaRN"),
  beta_aspect<flag::beta_slow, flag::yarn_beta_slow, k_yarn_slow>(Field::beta_slow, "slow beta of YaRN"),
  mscale_aspect<flag::rope_scaling_mscale, flag::mscale>(Field::mscale, "mscale of YaRN"),
  mscale_aspect<flag::rope_scaling_mscale_all_dim, flag::mscale_all_dim>(Field::mscale_all_dim,
                                                                         "all-dimension mscale of YaRN"),
};

}  // namespace

std::span<const Aspect> position_aspects() {
  return k_position_aspects;
}

}  // namespace trainplan::shape
