#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "check/tools/checked_tool.hpp"

namespace trainplan {

/// A tool that writes a path.
struct Writer {
  /// Where its script lies, as seen from the job's.
  enum class Place : std::uint8_t { same_script, same_folder, elsewhere };

  /// As in PathUse.
  std::string key;
  const CheckedTool* tool = nullptr;
  Place place = Place::same_script;
  /// Other jobs read the path too, so the tool's script is not to be changed for this one.
  bool has_other_readers = false;
};

/// An entry for each path that the tools of a job's own input write.
std::vector<Writer> own_writers(std::span<const CheckedTool> tools, std::size_t launch_count);

/// Adds to a job's verdict where it disagrees with the tools that write what it reads. docs/conversion.md says which
/// tools count, and when a finding is an error.
void compare_with_writers(Checked& checked, std::span<const Writer> writers, const CheckOptions& options);

}  // namespace trainplan
