#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "check/tools/checked_tool.hpp"
#include "engine/feature.hpp"
#include "engine/int.hpp"

namespace trainplan {

/// Reads a tool's values by their flags. Reading an unknown one throws Undecided. A flag that a stock parser lacks
/// reads as None.
class ToolReader {
public:
  explicit ToolReader(const CheckedTool& tool) : m_tool(tool) {}

  const CheckedTool& run() const { return m_tool; }
  bool is(Tool tool) const { return m_tool.code.tool == tool; }
  const Stack& release() const { return *m_tool.code.release; }
  bool has_flag(std::string_view spelling) const { return m_tool.code.parser.find(spelling) != nullptr; }

  Value value(std::string_view spelling) const;
  /// As in Reader.
  bool on(std::string_view spelling) const { return value(spelling).is_truthy(); }
  bool has(std::string_view spelling) const;
  /// Empty for None.
  std::string text(std::string_view spelling) const;
  Int number(std::string_view spelling, Int if_none = 0) const;
  /// For a text of integers with commas between them. Empty for None.
  std::vector<Int> numbers(std::string_view spelling) const;

private:
  const CheckedTool& m_tool;
};

/// A change of one of a tool's flags.
struct ToolChange {
  std::string_view spelling;
  /// Empty for a switch.
  std::string value;
  bool removes = false;
  /// The word that is to get the spelling, and keep its values.
  const Word* misspelt = nullptr;

  static ToolChange removal(std::string_view spelling) { return {.spelling = spelling, .removes = true}; }
};

struct ToolFinding {
  Diagnostic diagnostic;
  /// To be tried as a fix.
  std::optional<ToolChange> change;
};

class ToolContext : public ToolReader {
public:
  ToolContext(const CheckedTool& tool, const RuleInfo& rule) : ToolReader(tool), m_rule(rule) {}

  /// Points at the first flag, and shows where the others are given.
  ToolFinding& report(std::initializer_list<std::string_view> flags, std::string message);

  std::vector<ToolFinding> findings;

private:
  const RuleInfo& m_rule;
};

inline constexpr std::string_view k_tool_example_file = "prepare.sh";

/// A Rule without its check, whose examples are scripts.
constexpr Step script_step(const Rule& rule) {
  Step step(rule);
  step.info.example_file = k_tool_example_file;
  return step;
}

/// One of a tool's own checks. Its releases are those of the project that ships the tool.
struct ToolRule {
  Tool tool;
  Step step;
  void (*check)(ToolContext&);

  bool is_for(const ToolCode& code) const { return tool == code.tool && step.is_for(*code.release); }
};

std::span<const ToolRule> converter_rules();
std::span<const ToolRule> preprocessor_rules();
std::vector<const ToolRule*> tool_rules();

}  // namespace trainplan
