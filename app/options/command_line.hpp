#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan::app {

using Words = std::vector<std::string>;

/// One of trainplan's own options. Help, parsing, the man page and completions all read these rows.
struct Option {
  /// With a comma and a letter if it has a short form.
  std::string_view name;
  /// Empty for a switch.
  std::string_view value_name;
  std::string_view help;
  /// Separated by blanks. The first is the default.
  std::string_view choices;
};

struct Usage {
  std::string_view command;
  std::string_view operands;
  std::string_view description;
  std::vector<std::span<const Option>> options;
  std::string_view examples;
};

std::string_view long_name(const Option& option);
/// With --help.
std::vector<Option> options_of(const Usage& usage);
std::string help_text(const Usage& usage);

/// Whether an unknown option is one of the job's flags, for the advice on it.
using FlagTest = bool (*)(std::string_view spelling);

class CommandLine {
public:
  /// Throws Error for a mistake in the words.
  CommandLine(const Usage& usage, const Words& words, FlagTest is_job_flag = nullptr);

  bool has(std::string_view name) const { return m_values.contains(name); }
  /// The last value given, or else the default choice, or else nothing.
  std::string text(std::string_view name) const;
  Words texts(std::string_view name) const;
  /// The values, each split at its commas.
  Words names(std::string_view name) const;
  std::optional<std::int64_t> integer(std::string_view name, std::int64_t least, std::int64_t most) const;

  const Words& operands() const { return m_operands; }
  /// The words after `--`. Empty if there is no `--`.
  const std::optional<Words>& job_flags() const { return m_job_flags; }

private:
  std::map<std::string, Words, std::less<>> m_values;
  std::map<std::string, std::string, std::less<>> m_defaults;
  Words m_operands;
  std::optional<Words> m_job_flags;
};

}  // namespace trainplan::app
