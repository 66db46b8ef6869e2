#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "input/launch.hpp"
#include "input/read_options.hpp"
#include "input/shell/library.hpp"

namespace trainplan::shell {

/// What a launch was read from.
struct ScriptOrigin {
  Code code;
  ReadOptions options;
};

struct Outcome {
  std::vector<Launch> launches;
  /// Why there is no launch. See Input::declined.
  std::string declined;
  std::size_t work_bytes = 0;
  /// As in Input.
  std::vector<Launch> tools;
};

/// Every training launch that bash would start from the script. Nothing is executed. Sourced files join `sources`.
/// Throws Error for a script that passes a limit, unless it has nothing to do with training.
Outcome read_script(const SourceFile& file, const ReadOptions& options, Sources& sources);
/// The same for text that is only a part of its file.
Outcome read_code(const Code& code, const ReadOptions& options, Sources& sources);

std::span<const RuleInfo* const> rules();

}  // namespace trainplan::shell
