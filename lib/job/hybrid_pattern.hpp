#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"

/// The layers of a Mamba model, written as `--hybrid-layer-pattern` and `--hybrid-override-pattern` write them.
namespace trainplan::hybrid {

inline constexpr char k_mixer_symbol = 'M';
inline constexpr char k_attention_symbol = '*';
inline constexpr char k_mlp_symbol = '-';
inline constexpr std::string_view k_symbols = "M*-";
/// Only later releases have these: see layer_symbols().
inline constexpr char k_experts_symbol = 'E';
inline constexpr char k_delta_net_symbol = 'G';
inline constexpr char k_sparse_attention_symbol = 'D';
inline constexpr char k_latent_attention_symbol = '+';

/// A `--hybrid-layer-pattern`, cut at its separators.
struct Parts {
  /// The layers of each virtual stage, in the model's order. There is always one.
  std::vector<std::string> stages;
  /// The layers of each depth of multi-token prediction. There are none if all of them are blank.
  std::vector<std::string> depths;

  std::string layers() const;
};

Parts parts_of(std::string_view text);

/// The kinds of layer that the job's release knows.
std::string_view layer_symbols(const Reader& c);

bool builds_mamba(Reader& c);
/// The flag in which the user wrote the pattern, whichever name it has.
Flag given_pattern_flag(const Reader& c);
/// A flag for stages of different sizes that is given, although this Mamba model gives all stages one size.
std::optional<Flag> ignored_split_flag(Reader& c);
/// What the two `--hybrid-*-ratio` flags give.
std::string pattern_from_ratios(Reader& c);
/// What the job builds, without separators and prediction layers. It may be of the wrong length, or hold other symbols.
std::string pattern(Reader& c);

}  // namespace trainplan::hybrid
