#pragma once

#include <string>
#include <string_view>

/// Paths as text. None of these looks at a file, so links are not followed.
namespace trainplan {

/// Without `.`, and without `..` where a folder precedes it.
std::string tidy_path(std::string_view path);
/// As `dirname` gives it.
std::string folder_of(std::string_view path);
/// From the root, and tidy.
std::string absolute_path(const std::string& path);
/// A `file:` URI for a path from the root, and else a relative one.
std::string uri_of(std::string_view path);
/// From the working folder.
std::string path_from_here(const std::string& path);

}  // namespace trainplan
