#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "check/tools/checked_tool.hpp"

/// The paths through which tools hand their work to jobs. A key is the same for two ways of writing one path.
namespace trainplan {

struct PathUse {
  enum class Kind : std::uint8_t { weights, data };

  Kind kind;
  std::string key;
  Flag flag;
  const Word* word;
};

/// The checkpoints and datasets that a job reads, without placeholders.
std::vector<PathUse> paths_read_by(const Job& job);
/// The key of the folder that the job saves to. Empty if it has none, or loads from there too.
std::string folder_saved_by(const Job& job);

/// `--save-dir` or `--output-prefix`.
std::string_view output_flag_of(const CheckedTool& tool);
/// The key of that path comes first. A preprocessor's is followed by those of the datasets named after it.
std::vector<std::string> paths_written_by(const CheckedTool& tool);

/// "your model ckpt path", "xxx" and the like.
bool is_placeholder_path(std::string_view path);

}  // namespace trainplan
