#include "input/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "input/command_words.hpp"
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
  shell::Outcome outcome = shell::read_command(*words.front().where.file, {.words = command}, options, input.sources);
  input.launches = std::move(outcome.launches);
  input.tools = std::move(outcome.tools);
  return input;
}

Input read_with(const ReadRequest& request, const ReadOptions& options) {
  Overrides overrides = request.overrides;
  Input input{.path = std::string(k_command_line_name), .launches = {Launch()}};
  if (!request.path.empty()) {
    input = read_input_bytes(request.path, request.bytes, options);
  } else if (!overrides.job_flags.empty() && !overrides.job_flags.front().starts_with('-')) {
    if (Input command = read_command_words(overrides.job_flags, options);
        !command.launches.empty() || !command.tools.empty()) {
      input = std::move(command);
      overrides.job_flags.clear();
    }
  }
  apply_overrides(overrides, options, input);
  return input;
}

/// An option that says where the node stands also sets the variable that the script keeps that in, so that what the
/// script works out from it follows. Gives false if there is no such variable.
bool set_feeding_variables(const Cluster& given, const FeedingVariables& feeding, ReadOptions& options) {
  bool is_any_set = false;
  const auto set = [&](const std::optional<FeedingVariable>& variable, const auto& value) {
    if (variable && value) {
      (variable->is_input ? options.env : options.fixed).emplace_back(variable->name, fmt::format("{}", *value));
      is_any_set = true;
    }
  };
  set(feeding.node_rank, given.node_rank);
  set(feeding.master_addr, given.master_addr);
  set(feeding.master_port, given.master_port);
  return is_any_set;
}

}  // namespace

Input read_request(const ReadRequest& request) {
  Input input = read_with(request, request.options);
  ReadOptions options = request.options;
  if (input.launches.size() == 1 &&
      set_feeding_variables(request.overrides.cluster, input.launches.front().feeding, options)) {
    if (Input placed = read_with(request, options); placed.launches.size() == 1) {
      return placed;
    }
  }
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
