#include "flags/tools.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr ToolFile k_tool_files[] = {
#include "releases/tool_files.inc"
};

constexpr ToolFlag k_tool_flags[] = {
#include "releases/tool_flags.inc"
};

struct ToolRow {
  Tool tool;
  std::string_view name;
  /// What the paths of its loaders and savers start with.
  std::string_view plugin_folder;
  std::string_view telling_flags;
};

constexpr std::string_view k_signs_of_llm_converter =
  "--load-dir --save-dir --load-model-type --save-model-type --model-type-hf --target-tensor-parallel-size "
  "--target-pipeline-parallel-size";

/// Indexed by Tool.
constexpr ToolRow k_tools[] = {
  {Tool::megatron_converter, "convert.py", "tools/checkpoint/",
   "--load-dir --loader --saver --target-tensor-parallel-size --target-pipeline-parallel-size"},
  {Tool::llm_converter, "convert_ckpt.py", "mindspeed_llm/tasks/checkpoint/", k_signs_of_llm_converter},
  {Tool::llm_converter_v2, "convert_ckpt_v2.py", "", k_signs_of_llm_converter},
  {Tool::preprocessor, "preprocess_data.py", "",
   "--output-prefix --tokenizer-type --tokenizer-name-or-path --tokenizer-model --handler-name --prompt-type "
   "--append-eod --json-keys --merge-group-keys --workers"},
};

const ToolRow& row_of(Tool tool) {
  return k_tools[static_cast<std::size_t>(tool)];
}

}  // namespace

std::optional<Tool> tool_named(std::string_view file_name) {
  const auto* row = std::ranges::find(k_tools, file_name, &ToolRow::name);
  return row == std::end(k_tools) ? std::nullopt : std::optional(row->tool);
}

bool mentions_tool(std::string_view text) {
  return std::ranges::any_of(k_tools, [&](const ToolRow& row) { return contains(text, row.name); });
}

bool is_telling_flag(Tool tool, std::string_view spelling) {
  return spelling.starts_with("--") && is_one_of(spelling, row_of(tool).telling_flags);
}

StackSet releases_with(Tool tool) {
  StackSet releases = 0;
  for (const ToolFile& file : k_tool_files) {
    releases |= file_name_of(file.path) == row_of(tool).name ? file.stacks : 0;
  }
  return releases;
}

std::string_view script_of(Tool tool, const Stack& release) {
  const auto* file = std::ranges::find_if(k_tool_files, [&](const ToolFile& row) {
    return release.is(row.stacks) && file_name_of(row.path) == row_of(tool).name;
  });
  return file == std::end(k_tool_files) ? "" : file->path;
}

const ToolFile* tool_file(std::string_view path, const Stack& release) {
  const auto* file = std::ranges::find_if(
    k_tool_files, [&](const ToolFile& row) { return release.is(row.stacks) && row.path == path; });
  return file == std::end(k_tool_files) ? nullptr : file;
}

std::vector<const ToolFlag*> flags_in(const ToolFile& file, const Stack& release) {
  std::vector<const ToolFlag*> flags;
  for (const ToolFlag& flag : k_tool_flags) {
    if (release.is(flag.spec.stacks) && flag.path == file.path) {
      flags.push_back(&flag);
    }
  }
  return flags;
}

StackSet releases_with_flag(Tool tool, std::string_view spelling) {
  const ToolRow& row = row_of(tool);
  StackSet releases = 0;
  for (const ToolFlag& flag : k_tool_flags) {
    if (flag.spec.spelling == spelling && (file_name_of(flag.path) == row.name ||
                                           (!row.plugin_folder.empty() && flag.path.starts_with(row.plugin_folder)))) {
      releases |= flag.spec.stacks;
    }
  }
  return releases;
}

}  // namespace trainplan
