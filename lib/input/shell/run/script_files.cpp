#include "input/shell/run/script_files.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/handover.hpp"

namespace trainplan::shell {
namespace {

std::string file_key(const Text& path) {
  std::string key = path.shown();
  return key.substr(key.starts_with("./") ? 2 : key.starts_with("$PWD/") ? 5 : 0);
}

Library::Sourced find_near_script(Shell& shell, Text path, Library::Use use) {
  if (const Unknown* start = path.slice(0, 1).unknown(); start != nullptr && start->name == "PWD") {
    path = path.slice(2);
  }
  if (path.cause() != nullptr) {
    return {.fault = "its name is not known"};
  }
  const Text current = shell.value_of("PWD", {});
  const bool is_anchored = current.unknown() == nullptr && !path.bytes().starts_with('/');
  const Library::Sourced anchored = is_anchored ? shell.library.find(current.value() + "/" + path.value(), use)
                                                : Library::Sourced{};
  return anchored.is_there ? anchored : shell.library.find(path.value(), use);
}

}  // namespace

const Text* written_text(const Shell& shell, const Text& path) {
  const auto found = shell.written_files.find(file_key(path));
  return found != shell.written_files.end() ? &found->second.text : nullptr;
}

Library::Sourced find_script(Shell& shell, const Text& path, Library::Use use) {
  const Text* written = written_text(shell, path);
  if (written == nullptr) {
    return find_near_script(shell, path, use);
  }
  if (const Text start = written->slice(0, 1); start.unknown() != nullptr) {
    return {.fault = "the script makes or changes it with another program", .is_there = true};
  }
  return {.script = &parse_string(shell, *written), .is_there = true};
}

std::optional<Text> read_script_file(Shell& shell, const Text& path) {
  if (const Text* written = written_text(shell, path)) {
    shell.budget.spend(written->weight());
    return *written;
  }
  const Script* script = is_script_name(path.bytes()) ? find_near_script(shell, path, Library::Use::started).script
                                                      : nullptr;
  shell.budget.spend(script != nullptr ? script->code.weight() : 0);
  return script != nullptr ? std::optional(script->code) : std::nullopt;
}

void write_file(Shell& shell, const Text& path, const Text& content, bool is_append) {
  const auto [entry, is_new] = shell.written_files.try_emplace(file_key(path));
  WrittenFile& file = entry->second;
  shell.budget.spend(Budget::k_node_bytes + path.size() + content.weight());
  // The file is shared by all ways through the script, so it is known only while one way writes it.
  if (is_new ? is_append : file.doubt != open_condition(shell)) {
    file.text = shell.opaque("$(<...)", Unknown::Kind::block, path.place());
  } else if (!is_append) {
    file.text = {};
  }
  file.doubt = open_condition(shell);
  file.text.append(content);
}

void note_changed_files(Shell& shell, std::string_view program, std::span<const Field> arguments) {
  const auto is_in_place = [](const Field& field) {
    const std::string_view word = field.text.bytes();
    return word.starts_with("--in-place") || (looks_like_flag(word) && word[1] != '-' && contains(word, "i"));
  };
  if (is_one_of(program, "cp mv ln") && !arguments.empty()) {
    arguments = arguments.last(1);
  } else if (!is_one_of(program, "sed perl") || std::ranges::none_of(arguments, is_in_place)) {
    return;
  }
  for (const Field& file : arguments) {
    if (is_script_name(file.text.bytes()) || written_text(shell, file.text) != nullptr) {
      write_file(shell, file.text, shell.opaque("$(<...)", Unknown::Kind::block, file.place()), false);
    }
  }
}

}  // namespace trainplan::shell
