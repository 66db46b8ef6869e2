#include "flags/python_expression.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

using Outcome = Evaluation::Outcome;

/// Recursive descent. The first fault is kept, and ends the input so that every loop stops.
class Evaluator {
public:
  explicit Evaluator(std::string_view text) : m_rest(text) {}

  Evaluation run() {
    Value value = sequence("", false);
    return {m_outcome, m_outcome == Outcome::value ? std::move(value) : Value()};
  }

private:
  Value fail(Outcome outcome) {
    m_outcome = m_outcome == Outcome::value ? outcome : m_outcome;
    m_rest = {};
    return 0;
  }

  bool take(std::string_view token) {
    m_rest = trim(m_rest);
    const bool found = token.empty() ? m_rest.empty() : m_rest.starts_with(token);
    m_rest.remove_prefix(found ? token.size() : 0);
    return found;
  }

  /// Items between commas. Without a comma, and outside square brackets, it is the one item itself.
  Value sequence(std::string_view closer, bool is_list) {
    Value::List items;
    while (m_outcome == Outcome::value && !take(closer)) {
      items.push_back(sum());
      if (take(",")) {
        is_list = true;
      } else if (take(closer)) {
        break;
      } else {
        // An index or a call.
        return fail(take("[") || take("(") ? Outcome::unsupported : Outcome::invalid);
      }
    }
    if (closer.empty() && items.empty()) {
      return fail(Outcome::invalid);
    }
    return is_list || items.size() != 1 ? Value(std::move(items)) : items.front();
  }

  Value sum() {
    Value total = product();
    for (bool adds = take("+"); adds || take("-"); adds = take("+")) {
      const Value term = product();
      std::int64_t result = 0;
      if (is_list(total) && is_list(term) && adds) {
        total = repeated(total.list(), 1, term.list());
      } else if (is_list(total) || is_list(term)) {
        total = fail(Outcome::invalid);
      } else if (adds ? __builtin_add_overflow(total.integer(), term.integer(), &result)
                      : __builtin_sub_overflow(total.integer(), term.integer(), &result)) {
        total = fail(Outcome::too_large);
      } else {
        total = result;
      }
    }
    return total;
  }

  Value product() {
    Value total = atom();
    for (bool times = take("*"); times || take("//"); times = take("*")) {
      const Value factor = atom();
      total = times ? multiply(total, factor) : divide(total, factor);
    }
    return total;
  }

  Value multiply(const Value& left, const Value& right) {
    if (is_list(left) && is_list(right)) {
      return fail(Outcome::invalid);
    }
    if (is_list(left) || is_list(right)) {
      return is_list(left) ? repeated(left.list(), right.integer(), {}) : repeated(right.list(), left.integer(), {});
    }
    std::int64_t result = 0;
    return __builtin_mul_overflow(left.integer(), right.integer(), &result) ? fail(Outcome::too_large) : result;
  }

  Value divide(const Value& left, const Value& right) {
    if (is_list(left) || is_list(right) || right.integer() == 0) {
      return fail(Outcome::invalid);
    }
    return left.integer() < 0 || right.integer() < 0 ? fail(Outcome::unsupported) : left.integer() / right.integer();
  }

  static std::int64_t weight(const Value::List& items) {
    auto total = static_cast<std::int64_t>(items.size());
    for (const Value& item : items) {
      total += is_list(item) ? weight(item.list()) : 0;
    }
    return total;
  }

  Value repeated(const Value::List& items, std::int64_t count, const Value::List& tail) {
    count = items.empty() ? 0 : std::clamp<std::int64_t>(count, 0, limits::k_list_items + 1);
    const std::int64_t size = weight(items) * count + weight(tail);
    m_items_made += size;
    if (size > limits::k_list_items || m_items_made > 20 * limits::k_list_items) {
      return fail(Outcome::too_large);
    }
    Value::List result;
    for (; count > 0; --count) {
      result.insert(result.end(), items.begin(), items.end());
    }
    result.insert(result.end(), tail.begin(), tail.end());
    return result;
  }

  Value atom() {
    if (++m_depth > limits::k_nesting_depth) {
      return fail(Outcome::too_large);
    }
    Value value = take("[") ? sequence("]", true) : take("(") ? sequence(")", false) : number();
    --m_depth;
    return value;
  }

  Value number() {
    if (const bool negates = take("-"); negates || take("+")) {
      const Value operand = atom();
      return is_list(operand) ? fail(Outcome::invalid) : multiply(operand, negates ? -1 : 1);
    }
    const std::string_view digits = m_rest.substr(0, m_rest.find_first_not_of("0123456789"));
    m_rest.remove_prefix(digits.size());
    if (digits.empty() || (digits.front() == '0' && digits.find_first_not_of('0') != std::string_view::npos)) {
      return fail(digits.empty() && m_rest.starts_with('*') ? Outcome::unsupported : Outcome::invalid);
    }
    const auto parsed = parse_python_int(digits);
    return parsed ? *parsed : fail(Outcome::too_large);
  }

  static bool is_list(const Value& value) { return value.type() == Value::Type::list; }

  std::string_view m_rest;
  Outcome m_outcome = Outcome::value;
  int m_depth = 0;
  std::int64_t m_items_made = 0;
};

}  // namespace

Evaluation evaluate_python(std::string_view expression) {
  const std::string_view text = trim(expression);
  // Quotes that the shell left in place make the whole of it a Python string.
  if (text.size() >= 2 && (text.front() == '\'' || text.front() == '"') &&
      text.find(text.front(), 1) + 1 == text.size()) {
    return {Outcome::value, text.substr(1, text.size() - 2)};
  }
  const auto first_other = text.find_first_not_of("0123456789[](),+-*/ \t");
  if (first_other != std::string_view::npos) {
    const bool is_ascii = static_cast<unsigned char>(text[first_other]) < 0x80;
    return {is_ascii && text[first_other] != '$' ? Outcome::unsupported : Outcome::invalid, {}};
  }
  return Evaluator(text).run();
}

}  // namespace trainplan
