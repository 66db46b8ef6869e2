#include "check/tools/tool_rule.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/convert.hpp"

namespace trainplan {

Value ToolReader::value(std::string_view spelling) const {
  const ToolArguments& arguments = m_tool.arguments;
  if (const auto* given = arguments.find(spelling)) {
    if (given->value.is_unknown()) {
      throw Undecided{std::string(given->value.needs())};
    }
    return given->value;
  }
  const ToolFlag* flag = m_tool.code.parser.find(spelling);
  const bool may_be_misspelt = !arguments.unknown_flags.empty() && !m_tool.code.parser.ignores_unknown;
  if (arguments.unseen || m_tool.call->has_lost_flags || may_be_misspelt) {
    throw Undecided{arguments.unseen.value_or("")};
  }
  if (flag == nullptr ? m_tool.code.is_fork || m_tool.code.parser.is_open : !flag->has_known_default) {
    throw Undecided{};
  }
  Value usual = flag == nullptr ? Value() : default_value(flag->spec);
  if (usual.is_unknown()) {
    throw Undecided{};
  }
  return usual;
}

bool ToolReader::has(std::string_view spelling) const {
  return m_tool.arguments.find(spelling) != nullptr || !value(spelling).is_none();
}

std::string ToolReader::text(std::string_view spelling) const {
  const Value found = value(spelling);
  return found.is_none() ? "" : found.to_string();
}

Int ToolReader::number(std::string_view spelling, Int if_none) const {
  const Value found = value(spelling);
  if (!found.is_none() && found.type() != Value::Type::integer) {
    throw Undecided{};
  }
  return found.is_none() ? if_none : found.integer();
}

std::vector<Int> ToolReader::numbers(std::string_view spelling) const {
  const std::string list = text(spelling);
  std::vector<Int> items;
  for (const std::string_view item : list.empty() ? std::vector<std::string_view>() : split(list, ',')) {
    const auto number = parse_python_int(item);
    if (!number) {
      throw Undecided{};
    }
    items.emplace_back(*number);
  }
  return items;
}

ToolFinding& ToolContext::report(std::initializer_list<std::string_view> flags, std::string message) {
  Diagnostic finding(m_rule, run().place_of(*flags.begin()), std::move(message));
  for (const std::string_view flag : flags) {
    if (!finding.flags.empty() && run().arguments.find(flag) != nullptr) {
      finding.related.push_back({run().place_of(flag), {}});
    }
    finding.flags.emplace_back(flag);
  }
  return findings.emplace_back(ToolFinding{std::move(finding)});
}

std::vector<const ToolRule*> tool_rules() {
  std::vector<const ToolRule*> rules;
  for (const std::span<const ToolRule> group : {converter_rules(), preprocessor_rules()}) {
    for (const ToolRule& rule : group) {
      rules.push_back(&rule);
    }
  }
  return rules;
}

}  // namespace trainplan
