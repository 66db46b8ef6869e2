#pragma once

#include <string_view>

namespace trainplan::features::dataset_files {

/// The path without a final .bin or .idx.
constexpr std::string_view without_file_ending(std::string_view path) {
  return path.ends_with(".bin") || path.ends_with(".idx") ? path.substr(0, path.size() - 4) : path;
}

}  // namespace trainplan::features::dataset_files
