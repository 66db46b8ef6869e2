#include "input/shell/run/string_operations.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/unicode.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/pattern.hpp"
#include "input/shell/run/text_tools.hpp"

namespace trainplan::shell {
namespace {

std::size_t offset_of_character(std::string_view text, std::size_t index) {
  std::string_view rest = text;
  for (; index > 0 && !rest.empty(); --index) {
    pop_character(rest);
  }
  return text.size() - rest.size();
}

Text replace_matches(Shell& shell, std::string_view operation, const std::string& pattern, const Text& value,
                     const Text& replacement) {
  const std::string_view bytes = value.bytes();
  Text result;
  std::size_t copied = 0;
  const auto replace = [&](std::size_t begin, std::size_t size) {
    shell.budget.spend(replacement.weight() + sizeof(Text::Run));
    result.append(value, copied, begin);
    result.append(replacement);
    shell.budget.check_string(result.size());
    copied = begin + size;
  };
  if (operation == "/#" || operation == "/%") {
    if (const auto size = match_at_end(shell.budget, pattern, bytes, operation == "/#", true)) {
      replace(operation == "/#" ? 0 : bytes.size() - *size, *size);
    }
  } else {
    const bool is_literal = pattern.find_first_of("\\*?[") == std::string::npos;
    for (std::size_t at = 0; at < bytes.size() && (copied == 0 || operation == "//"); at = std::max(at + 1, copied)) {
      shell.budget.spend(pattern.size());
      const std::size_t size = is_literal
                                 ? (bytes.substr(at).starts_with(pattern) ? pattern.size() : 0)
                                 : match_at_end(shell.budget, pattern, bytes.substr(at), true, true).value_or(0);
      if (size > 0) {
        replace(at, size);
      }
    }
  }
  result.append(value, copied, bytes.size());
  return result;
}

Text change_case(std::string_view operation, const Text& value, Location place) {
  const std::string bytes = value.value();
  const std::size_t size = operation.size() == 2 ? bytes.size() : std::min<std::size_t>(1, bytes.size());
  return Text(recased(bytes.substr(0, size), operation.front() == '^') + bytes.substr(size),
              value.source() ? value.source() : place);
}

}  // namespace

Slice evaluate_slice(Shell& shell, const Expansion& expansion, std::size_t size) {
  const auto count = static_cast<std::int64_t>(size);
  const auto operand = [&](std::size_t index) {
    return evaluate(shell, expand_text(shell, expansion.operands[index]), Unset::unknown);
  };
  const Number offset = operand(0);
  const Number length = expansion.operands.size() > 1 ? operand(1) : Number{count};
  if (!offset.value || !length.value) {
    return {.cause = offset.value ? length.cause : offset.cause};
  }
  if (offset.value < -count || offset.value > count) {
    return {};
  }
  const std::int64_t begin = *offset.value + (offset.value < 0 ? count : 0);
  const std::int64_t end = length.value < 0 ? count + *length.value : begin + std::min(*length.value, count);
  return {static_cast<std::size_t>(begin), static_cast<std::size_t>(std::clamp(end, begin, count))};
}

Text apply_string_operation(Shell& shell, const Expansion& expansion, const Text& value, Location place) {
  const std::string_view operation = expansion.operation;
  const auto unknown = [&](const Unknown& cause) { return shell.derive(cause, Unknown::Kind::block, place); };
  const Unknown* unset = value.unset();
  if (value.is_only_unset()) {
    return value;
  }
  if (value.unknown() != nullptr || (unset != nullptr && unset->is_expected)) {
    return unknown(*value.cause());
  }
  const Text known = value.without_unset();
  const std::string_view bytes = known.bytes();
  const std::string_view operand = shell.script->view(expansion.operands.front().span);
  if (operation == ":") {
    const Slice slice = evaluate_slice(shell, expansion, count_characters(bytes));
    return slice.cause != nullptr
             ? unknown(*slice.cause)
             : known.slice(offset_of_character(bytes, slice.begin), offset_of_character(bytes, slice.end));
  }
  if (is_one_of(operation, "^ ^^ , ,,") && operand.empty()) {
    return change_case(operation, known, place);
  }
  if (operation == "@" && is_one_of(operand, "U L u Q")) {
    return operand == "Q" ? Text("'" + replace_all(bytes, "'", "'\\''") + "'", place)
                          : change_case(operand == "U"   ? "^^"
                                        : operand == "L" ? ",,"
                                                         : "^",
                                        known, place);
  }
  const Pattern pattern = expand_pattern(shell, expansion.operands.front());
  if (pattern.unknown != nullptr) {
    return unknown(*pattern.unknown);
  }
  if (!contains("#%/", operation.substr(0, 1)) || !is_plain_pattern(pattern.text)) {
    return shell.opaque("${...}", Unknown::Kind::block, place);
  }
  if (operation.front() == '/') {
    const Text replacement = expansion.operands.size() > 1 ? expand_text(shell, expansion.operands[1]) : Text();
    return replace_matches(shell, operation, pattern.text, known, replacement);
  }
  const bool at_front = operation.front() == '#';
  const std::size_t size = match_at_end(shell.budget, pattern.text, bytes, at_front, operation.size() == 2).value_or(0);
  return at_front ? known.slice(size) : known.slice(0, bytes.size() - size);
}

}  // namespace trainplan::shell
