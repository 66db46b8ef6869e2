#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan {

/// A part of a line of shell. Values are kept unquoted, so that a report can still take secrets out of them.
struct ShellPiece {
  std::string text;
  bool is_value = false;

  bool operator==(const ShellPiece&) const = default;
};

using ShellText = std::vector<ShellPiece>;

inline ShellText shell_code(std::string_view code) {
  return {{std::string(code)}};
}
inline ShellText shell_value(std::string_view value) {
  return {{std::string(value), true}};
}
inline ShellText& operator+=(ShellText& text, const ShellText& more) {
  text.insert(text.end(), more.begin(), more.end());
  return text;
}
inline ShellText operator+(ShellText text, const ShellText& more) {
  text += more;
  return text;
}

/// The second line of every planned script.
constexpr std::string_view k_planned_script_mark = "# Written by `trainplan plan`.\n";
constexpr std::string_view k_rank_from_node = R"("${NODE_RANK:?the rank of this node}")";
constexpr std::string_view k_master_from_node = R"("${MASTER_ADDR:?the address of node 0}")";

/// What a node runs to start its part of a job.
struct NodeScript {
  /// Why no script can start the same job. There are no lines then.
  std::string refusal;
  /// Comments that stand first: a scheduler's directives, and what a reader should know.
  std::vector<std::string> header;
  std::vector<ShellText> lines;
  /// Set if the lines hold the user's own code: bash must run them, with this as $0.
  std::optional<std::string> bash_name;
  /// The letters of the options that bash is given then.
  std::string bash_options;
  /// The variables that the lines read from the node's environment.
  std::set<std::string> inputs;

  // The same in parts, for a program that puts the command together itself.

  /// The lines that set the job's folder and environment up, if exporting fixed values is not all that they do.
  std::vector<ShellText> setup;
  /// The variables that those lines work with, and that must not be set before them.
  std::set<std::string> setup_variables;
  /// The words in front of the entry script, without the node's rank. Unset if they are not known, or do not suffice.
  std::optional<std::vector<std::string>> launcher;
  /// The launcher's option for the node's rank, if each node starts a launcher that has one.
  std::optional<std::string> rank_option;
};

/// The words of a command on lines of their own, with a new line for each of the job's flags.
ShellText command_line_of(const std::vector<ShellText>& words, std::size_t entry);

}  // namespace trainplan
