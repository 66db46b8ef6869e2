// MindSpeed-LLM's rotary embeddings and --rope-scaling-type.

#include <cmath>

#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"

namespace trainplan::features::rotary_embedding {
namespace {

constexpr std::string_view k_validator = "MindSpeed-LLM:mindspeed_llm/features_manager/common/rotary.py:validate_args";
constexpr std::string_view k_embedding =
  "MindSpeed-LLM:mindspeed_llm/core/models/common/embeddings/rotary_pos_embedding.py:rotary_embedding_init_wrapper";

constexpr PatchRow k_patches[] = {
  {"megatron.core.models.common.embeddings.rope_utils._apply_rotary_pos_emb_bshd", "apply_rotary_pos_emb_bshd"},
  {"megatron.core.models.common.embeddings.rope_utils.apply_rotary_pos_emb", "apply_rotary_pos_emb"},
};

constexpr std::string_view k_forward =
  "MindSpeed-LLM:mindspeed_llm/core/models/common/embeddings/rotary_pos_embedding.py:rotary_embedding_forward";
constexpr std::string_view k_yarn =
  "MindSpeed-LLM:mindspeed_llm/core/models/common/embeddings/rotary_pos_embedding.py:apply_yarn_scaling";

/// From 2.3, packed documents bring a forward pass of their own.
bool replaces_forward(Reader& c) {
  return !c.is_since(release::llm(2, 3)) || !c.on(flag::reset_attention_mask);
}

void patch(Context& c) {
  c.patch(k_patches);
  if (replaces_forward(c)) {
    c.patch("megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding.forward",
            "rotary_embedding_forward");
  }
}

bool is_longrope(Reader& c) {
  return c.is(flag::rope_scaling_type, "longrope");
}

/// Whether the model builds a rotary table with this scaling.
bool builds_table(Reader& c, std::string_view scaling) {
  return c.is(flag::rope_scaling_type, scaling) && c.is(flag::position_embedding_type, "rope");
}

template <TextFlag factors>
void check_factors_are_numbers(Context& c) {
  if (!is_longrope(c) || !c.has(factors)) {
    return;
  }
  for (const std::string_view item : split(c[factors], ',')) {
    if (!parse_python_float(item)) {
      c.report(factors, "'{}' in {} is not a number", abridged(item), c.spelling(factors))
        .help("write numbers with commas between them and no brackets, such as 1.0,1.05,1.1")
        .invalidates(factors);
      return;
    }
  }
}

template <TextFlag factors>
void split_factors(Context& c) {
  if (!is_longrope(c) || !c.has(factors)) {
    return;
  }
  Value::List numbers;
  for (const std::string_view item : split(c[factors], ',')) {
    const std::optional<double> number = parse_python_float(item);
    if (!number) {
      throw Undecided{};
    }
    numbers.emplace_back(*number);
  }
  c.set(factors, Value(std::move(numbers)));
}

void require_settings(Context& c, std::initializer_list<Flag> settings) {
  for (const Flag setting : settings) {
    if (!c.has(setting)) {
      c.report(flag::rope_scaling_type, "{} needs {}", c.shown(flag::rope_scaling_type), c.spelling(setting))
        .missing(setting)
        .invalidates(setting)
        .help(fmt::format("add {} with the value from the model's config.json", c.spelling(setting)));
    }
  }
}

void check_mscale_pair(Context& c) {
  if (is_longrope(c) && c.on(flag::long_mscale) != c.on(flag::short_mscale)) {
    const bool has_long = c.on(flag::long_mscale);
    const RealFlag given = has_long ? flag::long_mscale : flag::short_mscale;
    const RealFlag absent = has_long ? flag::short_mscale : flag::long_mscale;
    c.report(given, "{} needs a non-zero {} as well", c.shown(given), c.spelling(absent))
      .missing(absent)
      .fix(absent, Value(c[given]))
      .fix_by_removing(given);
  }
}

void check_factor_count(Context& c) {
  // These features bring another forward pass or another width.
  if (!builds_table(c, "longrope") || !replaces_forward(c) || c.on(flag::tp_2d) || c.on(flag::multi_latent_attention) ||
      c.on(flag::partial_rotary_factor)) {
    return;
  }
  Int width = c[flag::kv_channels];
  if (const double part = c[flag::rotary_percent]; part > 0 && part < 1 && !c.is(flag::longrope_freqs_type, "outer")) {
    width = static_cast<std::int64_t>(width.real() * part);
  }
  const bool is_long = c[flag::seq_length] > c[flag::rope_scaling_original_max_position_embeddings];
  const Flag factors = is_long ? flag::long_factor : flag::short_factor;
  const Int count = c.value(factors).list().size();
  if (const Int frequencies = (width + 1) / 2; count != frequencies && count != 1 && frequencies != 1) {
    c.report(factors, "{} has {} factors for {} rotary frequencies", c.spelling(factors), count, frequencies)
      .help(fmt::format("give one factor for each pair of a head's {} rotary features", width));
  }
}

void check_yarn_factor(Context& c) {
  if (!c.is_given(flag::rope_scaling_factor) || !builds_table(c, "yarn") || c.on(flag::multi_latent_attention)) {
    return;
  }
  const Int original = c[flag::rope_scaling_original_max_position_embeddings];
  if (original <= 0) {
    return;
  }
  const double actual = c[flag::max_position_embeddings].real() / original.real();
  if (std::abs(actual - c[flag::rope_scaling_factor]) > 1e-6 * actual) {
    c.report(flag::rope_scaling_factor, "{} is ignored: YaRN scales by {}, which is {} over the original {}",
             c.shown(flag::rope_scaling_factor), format_float(actual), c.shown(flag::max_position_embeddings), original)
      .help("set --max-position-embeddings to the original length times the factor");
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = patch},
  Rule{
    .name = "longrope-factor-not-a-number",
    .moment = Moment::pre_validate,
    .why = "The text is split at commas and each piece is read as a float, with no check.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/common/rotary.py:pre_validate_args",
    .bad = "--rope-scaling-type longrope --rope-scaling-original-max-position-embeddings 2048 --long-factor [1,2] "
           "--short-factor 1,1",
    .good = "--rope-scaling-type longrope --rope-scaling-original-max-position-embeddings 2048 --long-factor 1,2 "
            "--short-factor 1,1",
    .check =
      [](Context& c) {
        check_factors_are_numbers<flag::long_factor>(c);
        check_factors_are_numbers<flag::short_factor>(c);
      },
  },
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::long_factor},
    .because = "LongRoPE reads it as a list",
    .apply = split_factors<flag::long_factor>,
  },
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::short_factor},
    .because = "LongRoPE reads it as a list",
    .apply = split_factors<flag::short_factor>,
  },
  Rule{
    .name = "longrope-setting-missing",
    .why =
      "LongRoPE picks the long or the short factors by comparing the sequence with the original length, and has no "
      "default for any of the three.",
    .upstream = k_validator,
    .bad = "--rope-scaling-type longrope --long-factor 1,2 --short-factor 1,1",
    .good = "--rope-scaling-type longrope --long-factor 1,2 --short-factor 1,1 "
            "--rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (is_longrope(c)) {
          require_settings(
            c, {flag::rope_scaling_original_max_position_embeddings, flag::long_factor, flag::short_factor});
        }
      },
  },
  Rule{
    .name = "longrope-mscale-unpaired",
    .why = "The attention scale is either given for both long and short sequences, or worked out for both.",
    .upstream = k_validator,
    .bad = "--rope-scaling-type longrope --long-factor 1,2 --short-factor 1,1 "
           "--rope-scaling-original-max-position-embeddings 2048 --long-mscale 1.2",
    .good = "--rope-scaling-type longrope --long-factor 1,2 --short-factor 1,1 "
            "--rope-scaling-original-max-position-embeddings 2048 --long-mscale 1.2 --short-mscale 1.2",
    .check = check_mscale_pair,
  },
  Rule{
    .name = "rope-scaling-setting-missing",
    .moment = Moment::model,
    .why = "Llama 3 and YaRN scaling compute with settings that default to None and that no validator asks for, so "
           "building the rotary table dies with a TypeError. The two spell the original length differently.",
    .upstream = k_embedding,
    .bad = "--position-embedding-type rope --rope-scaling-type yarn",
    .good = "--position-embedding-type rope --rope-scaling-type yarn "
            "--rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (builds_table(c, "llama3")) {
          require_settings(c, {flag::original_max_position_embeddings, flag::low_freq_factor, flag::high_freq_factor});
        } else if (builds_table(c, "yarn")) {
          require_settings(c, {flag::rope_scaling_original_max_position_embeddings});
        }
      },
  },
  Rule{
    .name = "longrope-factor-count-mismatch",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The factors are multiplied with the rotary frequencies one by one.",
    .upstream = k_forward,
    .bad = "--position-embedding-type rope --kv-channels 8 --rope-scaling-type longrope --long-factor 1,2 "
           "--short-factor 1,1 --rope-scaling-original-max-position-embeddings 2048",
    .good = "--position-embedding-type rope --kv-channels 8 --rope-scaling-type longrope --long-factor 1,2,3,4 "
            "--short-factor 1,1,1,1 --rope-scaling-original-max-position-embeddings 2048",
    .check = check_factor_count,
  },
  Rule{
    .name = "yarn-scaling-factor-overwritten",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(2, 3),
    .why = "Only latent attention takes the factor as given. Other models work it out from the two lengths and "
           "overwrite the flag.",
    .upstream = k_yarn,
    .bad = "--position-embedding-type rope --rope-scaling-type yarn "
           "--rope-scaling-original-max-position-embeddings 2048 --rope-scaling-factor 4",
    .good = "--position-embedding-type rope --rope-scaling-type yarn "
            "--rope-scaling-original-max-position-embeddings 2048 --rope-scaling-factor 2",
    .check = check_yarn_factor,
  },
  Rule{
    .name = "yarn-ignores-head-width",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .before = release::llm(2, 3),
    .when = "from the first step",
    .why = "YaRN takes a head's width for the hidden size over the heads. A wider head is rotated only in part, and a "
           "narrower one does not fit the table.",
    .upstream = k_yarn,
    .bad = "--position-embedding-type rope --rope-scaling-type yarn "
           "--rope-scaling-original-max-position-embeddings 2048 --kv-channels 128",
    .good = "--position-embedding-type rope --rope-scaling-type yarn "
            "--rope-scaling-original-max-position-embeddings 2048 --kv-channels 64",
    .check =
      [](Context& c) {
        if (!builds_table(c, "yarn") || c.on(flag::multi_latent_attention)) {
          return;
        }
        if (const Int width = c[flag::hidden_size] / c[flag::num_attention_heads]; width != c[flag::kv_channels]) {
          c.report(flag::rope_scaling_type, "YaRN builds its table for heads of width {}, but they have {}", width,
                   c[flag::kv_channels])
            .help("use MindSpeed-LLM 2.3.0 or later");
        }
      },
  },
  Rule{
    .name = "longrope-factors-discarded",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .before = release::llm(2, 3),
    .when = "from the first step",
    .why = "The scaled frequencies are worked out, and then overwritten with the plain ones.",
    .upstream = k_forward,
    .bad = "--position-embedding-type rope --kv-channels 8 --rope-scaling-type longrope --long-factor 1,2,3,4 "
           "--short-factor 1,1,1,1 --rope-scaling-original-max-position-embeddings 2048",
    .good = "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (builds_table(c, "longrope") && !c.on(flag::tp_2d)) {
          c.report(flag::rope_scaling_type, "LongRoPE's factors have no effect in this release")
            .help("use MindSpeed-LLM 2.3.0 or later");
        }
      },
  },
};

const Registration k_registration({.id = feature::rotary_embedding, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::rotary_embedding
