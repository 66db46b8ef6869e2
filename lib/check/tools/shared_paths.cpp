#include "check/tools/shared_paths.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "check/tools/converters.hpp"
#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

/// The value in `--load=ckpt`, or the word itself.
std::string_view value_in(const Word& word) {
  const std::string_view text = word.text;
  return text.starts_with("--") ? text.substr(std::min(text.find('='), text.size() - 1) + 1) : text;
}

/// Empty if the word names no path that another could share.
std::string key_of(const Word& word, const Launch& launch) {
  const std::string_view path = value_in(word);
  if (word.is_reported || is_placeholder_path(path)) {
    return {};
  }
  const bool is_rooted = path.starts_with('/') || path.starts_with('~') || path.starts_with('$');
  const std::string whole = is_rooted || launch.entered_folder.empty()
                              ? std::string(path)
                              : fmt::format("{}/{}", launch.entered_folder, path);
  std::string key = tidy_path(replace_all(replace_all(whole, "{", ""), "}", ""));
  while (key.ends_with('/')) {
    key.pop_back();
  }
  return key == "." ? "" : key;
}

std::span<const Word> values_in(const Occurrence* given) {
  return given == nullptr ? std::span<const Word>() : given->words.subspan(given->words.size() > 1 ? 1 : 0);
}

std::string key_of(const Occurrence* given, const Launch& launch) {
  return given == nullptr ? "" : key_of(given->value_word(), launch);
}

}  // namespace

bool is_placeholder_path(std::string_view path) {
  const auto stands_for_name = [](std::string_view part) {
    const std::string lower = to_lower(part);
    return (lower.size() > 1 && lower.find_first_not_of("x*") == std::string::npos) || lower.starts_with("...") ||
           lower.starts_with("your") || is_one_of(lower, "none todo");
  };
  // A command in a path may have blanks.
  return path.empty() || (!contains(path, "$") && path.find_first_of(" <") != std::string_view::npos) ||
         std::ranges::any_of(split(path, '/'), stands_for_name);
}

std::vector<PathUse> paths_read_by(const Job& job) {
  std::vector<PathUse> uses;
  const auto add = [&](PathUse::Kind kind, std::initializer_list<Flag> flags) {
    for (const Flag flag : flags) {
      for (const Word& word : values_in(job.arguments.find(flag))) {
        // The numbers among a blend's paths are its weights.
        if (std::string key = parse_python_float(word.text) ? "" : key_of(word, *job.launch); !key.empty()) {
          uses.push_back({kind, std::move(key), flag, &word});
        }
      }
    }
  };
  add(PathUse::Kind::weights, {flag::load, flag::pretrained_checkpoint});
  add(PathUse::Kind::data, {flag::data_path, flag::train_data_path, flag::valid_data_path, flag::test_data_path});
  return uses;
}

std::string folder_saved_by(const Job& job) {
  const std::string key = key_of(job.arguments.find(flag::save), *job.launch);
  return key == key_of(job.arguments.find(flag::load), *job.launch) ? "" : key;
}

std::string_view output_flag_of(const CheckedTool& tool) {
  return tool.code.tool == Tool::preprocessor ? "--output-prefix" : "--save-dir";
}

std::vector<std::string> paths_written_by(const CheckedTool& tool) {
  const ToolReader c(tool);
  const std::string key = key_of(tool.arguments.find(output_flag_of(tool)), *tool.call);
  if (key.empty() || (!c.is(Tool::preprocessor) && decided([&] { return converter::writes_checkpoint(c); }) == false)) {
    return {};
  }
  std::vector<std::string> keys{key};
  if (c.is(Tool::preprocessor)) {
    const std::string names = "text " + decided([&] { return c.text("--json-keys"); }).value_or("");
    for (const std::string_view name : split_words(names)) {
      for (const std::string_view level : {"document", "sentence"}) {
        if (std::string dataset = fmt::format("{}_{}_{}", key, name, level); std::ranges::count(keys, dataset) == 0) {
          keys.push_back(std::move(dataset));
        }
      }
    }
  }
  return keys;
}

}  // namespace trainplan
