#include "job/hybrid_pattern.hpp"

#include <algorithm>
#include <cmath>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::hybrid {
namespace {

/// Turns a mixer into `symbol` after every `gap` mixers, carrying the fractions over.
void spread_among_mixers(std::string& layers, char symbol, double gap) {
  double left = gap;
  for (char& layer : layers) {
    if (layer != k_mixer_symbol) {
      continue;
    }
    if (left < 0.5) {
      layer = symbol;
      left += gap;
    } else {
      left -= 1;
    }
  }
}

}  // namespace

std::string Parts::layers() const {
  return join(stages, "");
}

Parts parts_of(std::string_view text) {
  const std::vector<std::string_view> pieces = split(text, '/');
  const std::vector<std::string_view> stages = split(pieces.front(), '|');
  Parts parts{{stages.begin(), stages.end()}, {pieces.begin() + 1, pieces.end()}};
  if (std::ranges::all_of(parts.depths, [](const std::string& depth) { return depth.empty(); })) {
    parts.depths.clear();
  }
  return parts;
}

std::string_view layer_symbols(const Reader& c) {
  return traits(c).hybrid_symbols;
}

bool builds_mamba(Reader& c) {
  return c.program().model == Program::Model::mamba;
}

Flag given_pattern_flag(const Reader& c) {
  for (const Flag name :
       {flag::hybrid_layer_pattern, flag::hybrid_override_pattern, flag::mtp_hybrid_override_pattern}) {
    if (c.is_given(name)) {
      return name;
    }
  }
  return flag::hybrid_layer_pattern;
}

std::optional<Flag> ignored_split_flag(Reader& c) {
  if (!builds_mamba(c) || traits(c).runs_on_npus || c.has_flag(flag::hybrid_layer_pattern) ||
      c[flag::pipeline_model_parallel_size] == 1) {
    return std::nullopt;
  }
  std::vector<Flag> ignored = {flag::pipeline_model_parallel_layout, flag::account_for_embedding_in_pipeline_split,
                               flag::account_for_loss_in_pipeline_split};
  if (!traits(c).mamba_takes_uneven_ends) {
    ignored.insert(ignored.end(), {flag::decoder_first_pipeline_num_layers, flag::decoder_last_pipeline_num_layers});
  }
  const auto found = std::ranges::find_if(ignored, [&c](Flag split) { return c.is_set(split); });
  return found == ignored.end() ? std::nullopt : std::optional(*found);
}

std::string pattern_from_ratios(Reader& c) {
  const Int layers = std::clamp(c[flag::num_layers], Int(0), Int(limits::k_layers));
  // Halves round to even, as in Python.
  const double attentions = std::nearbyint(layers.real() * c[flag::hybrid_attention_ratio]);
  const double mlps = std::nearbyint(layers.real() * c[flag::hybrid_mlp_ratio]);
  const bool is_possible = attentions >= 0 && mlps >= 0;
  if (!is_possible) {
    throw Undecided::from_bad_value("hybrid ratios between 0 and 1");
  }
  std::string symbols(static_cast<std::size_t>(layers.value()), k_mixer_symbol);
  spread_among_mixers(symbols, k_attention_symbol, (layers.real() - attentions) / (attentions + 1));
  if (mlps > 0) {
    spread_among_mixers(symbols, k_mlp_symbol, (layers.real() - attentions - mlps) / mlps);
  }
  return symbols;
}

std::string pattern(Reader& c) {
  if (c.has_flag(flag::hybrid_layer_pattern)) {
    return c.has(flag::hybrid_layer_pattern) ? parts_of(c[flag::hybrid_layer_pattern]).layers() : "";
  }
  return c.has(flag::hybrid_override_pattern) ? std::string(c[flag::hybrid_override_pattern]) : pattern_from_ratios(c);
}

}  // namespace trainplan::hybrid
