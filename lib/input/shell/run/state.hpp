#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

struct Item {
  Field field;
  std::int64_t index = 0;
  std::string key;
};

struct Variable {
  /// A scalar has one, and a variable that is declared or unset has none.
  std::vector<Item> items;
  bool is_array = false;
  bool is_associative = false;
  bool is_exported = false;
  bool is_integer = false;
  bool is_readonly = false;
  /// What it lacks may come from outside: the environment, or for `$@` the script's arguments.
  bool is_inherited = false;
  /// `l` or `u`, from `declare`.
  char letter_case = 0;
  /// The variable that it stands for, from `declare -n`.
  std::string target;

  const Item* find(std::int64_t index) const;
  const Item* find(const std::string& key) const;
  Item& at(std::int64_t index);
  Item& at(const std::string& key);
  std::int64_t next_index() const;
  void push(Field field);
  /// The first item that may be any number of words. Positions after it are unknown.
  const Item* first_open_item() const;
  std::size_t weight() const;
};

struct Function {
  const Script* script;
  const Command* body;

  bool operator==(const Function&) const = default;
};

/// A name has more than one definition where an unknown test chose between them.
using Functions = std::map<std::string_view, std::vector<Function>>;

/// A command's exit status.
struct Status {
  std::optional<int> code = 0;
  /// What made it unknown, if a value did.
  const Unknown* cause = nullptr;
  /// Unknown, but the command does work rather than ask a question, so it is meant to succeed.
  bool is_success_expected = false;

  static Status of(bool is_true) { return {is_true ? 0 : 1}; }
  static Status unknown(const Unknown* cause = nullptr) { return {std::nullopt, cause}; }
};

/// What `set` and `shopt` have switched on.
struct ShellOptions {
  bool exits_on_error = false;
  bool has_pipefail = false;
  bool exports_all = false;
  bool refuses_unset = false;
  bool ignores_case = false;
};

/// All that can differ between two ways through a script. Copies share their variables until one is changed.
struct State {
  /// False once `exit`, `return` or `break` has left this way.
  bool is_live = false;
  std::vector<std::shared_ptr<Variable>> variables;
  std::shared_ptr<Functions> functions;
  /// What has been printed, while something reads it.
  Text output;
  Status status;
  ShellOptions options;
  /// A command that has failed under `set -e`. The way is followed further only to see which launch it prevents.
  Location stop;
};

}  // namespace trainplan::shell
