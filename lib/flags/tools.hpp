#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "flags/table.hpp"

namespace trainplan {

/// The programs that prepare a job's weights and data. Each has a parser of its own.
enum class Tool : std::uint8_t { megatron_converter, llm_converter, llm_converter_v2, preprocessor };

std::optional<Tool> tool_named(std::string_view file_name);
bool mentions_tool(std::string_view text);
/// Whether the flag sets the tool apart from other projects' scripts of its name.
bool is_telling_flag(Tool tool, std::string_view spelling);
/// The releases whose own project ships it.
StackSet releases_with(Tool tool);
/// From the top of that project's repository.
std::string_view script_of(Tool tool, const Stack& release);

/// A tool's script, or a loader or saver that adds flags to its parser. The rows come from tools.json in releases/.
struct ToolFile {
  std::string_view path;
  StackSet stacks;
  /// Its parser takes the start of a flag for the flag.
  bool abbreviates;
  /// Its parser passes over words that it does not know.
  bool ignores_unknown;
};

struct ToolFlag {
  std::string_view path;
  /// It has no attribute, and a group only if the tool takes it over from the trainer's parser.
  FlagSpec spec;
  bool is_required = false;
  bool may_lack_value = false;
  /// False where a fork's source does not spell it out.
  bool has_known_default = true;
};

/// Null if the release has no such file.
const ToolFile* tool_file(std::string_view path, const Stack& release);
std::vector<const ToolFlag*> flags_in(const ToolFile& file, const Stack& release);
/// The releases on which the tool's script, or one of its loaders and savers, has the flag.
StackSet releases_with_flag(Tool tool, std::string_view spelling);

}  // namespace trainplan
