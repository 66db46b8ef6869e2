#include "input/read.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/dialects.hpp"
#include "input/flag_file.hpp"
#include "input/form.hpp"
#include "input/log/digest.hpp"
#include "input/log/reader.hpp"
#include "input/script_encoding.hpp"
#include "input/shell/script.hpp"
#include "input/text_rules.hpp"

namespace trainplan {
namespace {

void read_as_script(Input& input, DecodedText decoded, const ReadOptions& options) {
  const Encoding encoding = decoded.encoding;
  const SourceFile& file = input.sources.add(input.path, std::move(decoded));
  shell::Outcome outcome = shell::read_script(file, options, input.sources);
  input.launches = std::move(outcome.launches);
  input.script_work_bytes = outcome.work_bytes;
  input.tools = std::move(outcome.tools);
  if (input.launches.empty()) {
    input.declined = std::move(outcome.declined);
  }
  std::vector<Launch>& started = input.launches.empty() ? input.tools : input.launches;
  if (auto fault = started.empty() ? std::nullopt : script_encoding_fault(file, encoding)) {
    std::vector<Diagnostic>& findings = started.front().diagnostics;
    findings.insert(findings.begin(), std::move(*fault));
  }
}

void read_as_document(Input& input, DecodedText decoded, const ReadOptions& options) {
  document::Outcome outcome = document::read_document(input.path, std::move(decoded), options, input.sources);
  input.launches = std::move(outcome.launches);
  input.declined = std::move(outcome.declined);
  input.script_work_bytes = outcome.work_bytes;
}

/// Other programs keep their options in such files too, pip for one.
bool names_training_flag(std::string_view text, const ReadOptions& options) {
  constexpr std::size_t k_telling_bytes = 16384;
  std::string start;
  for (std::string_view rest = text; !rest.empty() && start.size() < k_telling_bytes;) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    if (const std::string_view words = trim(line); !words.empty() && !words.starts_with('#')) {
      start.append(words.substr(0, k_telling_bytes)).append(" ");
    }
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  const auto pasted = find_pasted_character(start);
  return std::ranges::any_of(split_words(pasted ? pasted->retyped : start), [&](std::string_view word) {
    return word.starts_with('-') && flag_for_key(word.substr(0, word.find('=')), options.extra_flags);
  });
}

void read_as_flag_file(Input& input, DecodedText decoded, const ReadOptions& options) {
  if (names_training_flag(decoded.text, options)) {
    input.launches.push_back(read_flag_file(input.sources.add(input.path, std::move(decoded)), options));
  } else {
    input.declined = "none of its words is a training flag";
  }
}

}  // namespace

std::size_t Input::work_bytes() const {
  constexpr std::size_t k_work_per_source_byte = 16;
  return script_work_bytes + k_work_per_source_byte * sources.total_bytes();
}

Input read_input_bytes(const std::string& path, std::string bytes, const ReadOptions& options) {
  Input input{.path = path};
  if (log::is_log(path, bytes)) {
    log::read_log(bytes, input);
    return input;
  }
  DecodedText decoded = decode_text(bytes, path);
  if (decoded.encoding == Encoding::binary) {
    // A search must not take a launch for data because a crash, or UTF-16 without its mark, has left zeros in it.
    if (std::erase(bytes, '\0') > 0 && !read_input_bytes(path, std::move(bytes), options).launches.empty()) {
      throw Error(fmt::format(
        "cannot read {}: it holds a launch, but also zero bytes, as UTF-16 or a damaged file does; save it as UTF-8",
        path));
    }
    input.declined = "it is a binary file";
    return input;
  }
  switch (form_of(path, decoded.text)) {
    case Form::script:
      read_as_script(input, std::move(decoded), options);
      break;
    case Form::document:
      read_as_document(input, std::move(decoded), options);
      break;
    case Form::flag_file:
      read_as_flag_file(input, std::move(decoded), options);
      break;
    case Form::empty:
      input.declined = "it is empty, or holds only comments";
      break;
    case Form::other:
      input.declined = "it is not a shell script, a YAML or JSON config, or a file of flags";
      break;
  }
  return input;
}

std::vector<const RuleInfo*> input_rules() {
  std::vector<const RuleInfo*> rules(text_rules::all().begin(), text_rules::all().end());
  std::ranges::copy(shell::rules(), std::back_inserter(rules));
  std::ranges::copy(log::rules(), std::back_inserter(rules));
  return rules;
}

}  // namespace trainplan
