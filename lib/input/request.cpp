#include "input/request.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "input/command_words.hpp"
#include "input/secret_flags.hpp"
#include "input/shell/command.hpp"

namespace trainplan {
namespace {

/// The launches of a whole command, such as `torchrun ... pretrain_gpt.py ...`.
Input read_command_words(std::span<const std::string> texts, const ReadOptions& options) {
  Input input{.path = std::string(k_command_line_name)};
  const std::vector<Word> words = words_from_command_line(texts, input.sources);
  std::vector<shell::Text> command;
  for (const Word& word : words) {
    const bool is_unquoted = word.where.length == word.text.size();
    command.push_back(is_unquoted ? shell::Text::verbatim(word.where) : shell::Text(word.text, word.where));
  }
  input.launches = shell::read_command(*words.front().where.file, {.words = command}, options, input.sources).launches;
  std::ranges::for_each(input.launches, declare_secret_flags);
  return input;
}

}  // namespace

Input read_request(const ReadRequest& request) {
  Overrides overrides = request.overrides;
  Input input{.path = std::string(k_command_line_name), .launches = {Launch()}};
  if (!request.path.empty()) {
    input = read_input_bytes(request.path, request.bytes, request.options);
  } else if (!overrides.job_flags.empty() && !overrides.job_flags.front().starts_with('-')) {
    if (Input command = read_command_words(overrides.job_flags, request.options); !command.launches.empty()) {
      input = std::move(command);
      overrides.job_flags.clear();
    }
  }
  apply_overrides(overrides, request.options, input);
  return input;
}

std::optional<Input> LaunchOrigin::read_again(const FileTexts& edited) const {
  return read_again(edited, request->overrides);
}

std::optional<Input> LaunchOrigin::read_again(const FileTexts& edited, const Overrides& overrides) const {
  const auto own = edited.find(request->path);
  ReadRequest again{request->path, own != edited.end() ? own->second : request->bytes, request->options, overrides};
  // A pipe must not turn into a file that could be sourced, or that lies in a checkout.
  FileTexts laid_over = edited;
  if (!again.options.files->is_regular_file(again.path)) {
    laid_over.erase(again.path);
  }
  again.options.files = std::make_shared<Overlay>(again.options.files, laid_over);
  try {
    Input input = read_request(again);
    return input.launches.size() == count ? std::optional(std::move(input)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace trainplan
