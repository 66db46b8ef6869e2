#include "input/reading.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "workspace/disk.hpp"

namespace trainplan::testing {

Input read_input(const std::string& path, ReadOptions options) {
  options.files = std::make_shared<Disk>();
  return read_input_bytes(path, options.files->read(path), options);
}

std::string words_of(const Launch& launch) {
  std::vector<std::string> words;
  words.reserve(launch.argv.size());
  for (const Word& word : launch.argv) {
    const bool needs_quotes = word.text.empty() || contains(word.text, " ");
    words.push_back((word.is_known() ? "" : "?") + (needs_quotes ? "'" + word.text + "'" : word.text));
  }
  return join(words, " ");
}

std::string findings_of(const Launch& launch) {
  std::vector<std::string> lines;
  lines.reserve(launch.diagnostics.size());
  for (const Diagnostic& finding : launch.diagnostics) {
    lines.push_back(fmt::format("{}:{} {}: {}{}{}", finding.primary.where.line(), finding.primary.where.column(),
                                finding.rule->name, finding.message, finding.help.empty() ? "" : "; ", finding.help));
  }
  return join(lines, "\n");
}

std::string outcome_of(const Input& input) {
  std::vector<std::string> parts;
  parts.reserve(input.launches.size());
  for (const Launch& launch : input.launches) {
    parts.push_back(launch.diagnostics.empty() ? words_of(launch) : findings_of(launch));
  }
  return parts.empty() ? "declined: " + input.declined : join(parts, " | ");
}

std::string outcome_of(const std::string& path, std::string bytes, const ReadOptions& options) {
  return outcome_of(read_input_bytes(path, std::move(bytes), options));
}

}  // namespace trainplan::testing
