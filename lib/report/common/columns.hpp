#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan {

/// Fixed rather than the terminal's, so that the same input gives the same bytes.
inline constexpr std::size_t k_page_columns = 100;

using Row = std::vector<std::string>;

/// The columns that printable text takes, without its colour codes.
std::size_t visible_width(std::string_view text);

/// Indented lines whose cells line up. `sides` has an `l` or an `r` for each column; an empty column takes no room.
std::string aligned(const std::vector<Row>& rows, std::string_view sides);

/// `lead`, then printable text without colour, broken to fit the page and indented as far as `lead` reaches.
std::string wrapped(std::string_view lead, std::string_view text);
/// The same for phrases, which get a blank between them and are broken only if one alone is too long.
std::string wrapped(std::string_view lead, std::span<const std::string_view> phrases);

}  // namespace trainplan
