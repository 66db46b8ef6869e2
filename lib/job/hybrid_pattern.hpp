#pragma once

#include <string>

#include "engine/reader.hpp"

/// The layers of a Mamba model, written as `--hybrid-override-pattern` writes them.
namespace trainplan::hybrid {

inline constexpr char k_mixer_symbol = 'M';
inline constexpr char k_attention_symbol = '*';
inline constexpr char k_mlp_symbol = '-';
inline constexpr std::string_view k_symbols = "M*-";

bool builds_mamba(Reader& c);
/// What the two `--hybrid-*-ratio` flags give.
std::string pattern_from_ratios(Reader& c);
/// What the job builds. It may be of the wrong length, or hold other symbols.
std::string pattern(Reader& c);

}  // namespace trainplan::hybrid
