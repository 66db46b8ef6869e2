#pragma once

#include <string>
#include <string_view>

/// What can be said of a file that a program wrote, and that cannot be used as it is.
namespace trainplan::stored {

/// A path in quotes, cut to a length that suits a message.
std::string shown_path(std::string_view path);

/// Whether the bytes are those that a clone leaves in place of a large file that it has not fetched.
bool is_lfs_pointer(std::string_view bytes);
inline constexpr std::string_view k_lfs_pointer = "it is a Git LFS pointer, so the real file was never fetched";

/// Why Python cannot load an object from this text, which `parse_json` has refused. Empty if it may be able to: it also
/// takes NaN, Infinity and lone surrogates.
std::string json_damage(std::string_view bytes);

}  // namespace trainplan::stored
