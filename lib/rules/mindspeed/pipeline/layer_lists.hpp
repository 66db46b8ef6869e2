#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/int.hpp"

namespace trainplan {

/// The entries of `--noop-layers`, in the order given. Empty if one is not plain digits.
std::optional<std::vector<Int>> parse_noop_layers(std::string_view text);

/// The entries of `--num-layer-list`. Empty if Python's `int` refuses one.
std::optional<std::vector<Int>> parse_layer_counts(std::string_view text);

/// The list with a comma between each two entries, and no blanks, brackets or semicolons: `[0 7]` gives `0,7`.
std::string with_commas(std::string_view text);

/// The layers of each virtual chunk of each pipeline rank.
using LayerMatrix = std::vector<std::vector<Int>>;

/// Reads `--pipeline-num-transformer-layers` as MindSpeed does: only digits, brackets and `*` count, and `*N` repeats
/// the item before it. Empty unless the first item is a list of lists of numbers, of a size that a job could have.
std::optional<LayerMatrix> parse_layer_matrix(std::string_view text);

/// The item that CPython yields first from a set to which these numbers, none negative, were added in order.
Int first_of_python_set(const std::vector<Int>& numbers);

Int sum_of(const std::vector<Int>& numbers);

}  // namespace trainplan
