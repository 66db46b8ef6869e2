#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "input/launch.hpp"
#include "input/read_options.hpp"

namespace trainplan {

/// Everything read from one path. Its launches point into its sources.
struct Input {
  std::string path;
  Sources sources;
  std::vector<Launch> launches;
  /// The runs of checkpoint converters and data preprocessors. Each has an entry and words, and no cluster.
  std::vector<Launch> tools;
  /// Why there is no launch, to follow "PATH holds no training launch: ". For example "it is a DeepSpeed config".
  std::string declined;
  /// What following a script took, in the measure of its limit. Loops make it far more than the script's size.
  std::size_t script_work_bytes = 0;

  /// About what reading it took, in that measure.
  std::size_t work_bytes() const;
};

/// Reads a script, a YAML or JSON config, a flag file or a log. The path's ending is one clue to the form of the bytes,
/// and files that they name are found from it. Throws Error for an input that passes a limit.
Input read_input_bytes(const std::string& path, std::string bytes, const ReadOptions& options);

/// The rules that readers raise.
std::vector<const RuleInfo*> input_rules();

}  // namespace trainplan
