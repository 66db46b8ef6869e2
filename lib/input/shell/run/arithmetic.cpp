#include "input/shell/run/arithmetic.hpp"

#include <algorithm>

#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/shell/run/expansion.hpp"

namespace trainplan::shell {
namespace {

struct BinaryOperator {
  std::string_view token;
  int precedence;
};

/// Longest first.
constexpr BinaryOperator k_binary_operators[] = {
  {"||", 1}, {"&&", 2}, {"==", 6}, {"!=", 6}, {"<=", 7}, {">=", 7}, {"<<", 8}, {">>", 8}, {"**", 11}, {"|", 3},
  {"^", 4},  {"&", 5},  {"<", 7},  {">", 7},  {"+", 9},  {"-", 9},  {"*", 10}, {"/", 10}, {"%", 10},
};
constexpr std::string_view k_assignment_operators[] = {"<<=", ">>=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^="};

struct ArithmeticFault {
  std::string_view reason;
};

class Calculator {
public:
  Calculator(Shell& shell, const Text& text, Unset unset, std::string_view target)
      : m_shell(shell), m_text(text), m_bytes(text.bytes()), m_unset(unset), m_target(target) {}

  Number run() {
    const auto level = m_shell.nest();
    m_shell.budget.spend(Budget::k_node_bytes + 16 * m_bytes.size());
    if (skip_space().empty()) {
      return {0};
    }
    Number result = read_sequence();
    if (!skip_space().empty()) {
      throw ArithmeticFault{m_bytes[m_at] == '.' ? "it takes only whole numbers" : "it is not an expression"};
    }
    result.has_wrapped = m_has_wrapped;
    return result;
  }

private:
  struct Reference {
    std::string_view name;
    Text subscript;
  };

  std::string_view skip_space() {
    while (m_at < m_bytes.size() && is_blank(m_bytes[m_at])) {
      ++m_at;
    }
    return m_bytes.substr(m_at);
  }

  bool take(std::string_view token) {
    const bool is_there = skip_space().starts_with(token);
    m_at += is_there ? token.size() : 0;
    return is_there;
  }

  void expect(std::string_view token) {
    if (!take(token)) {
      throw ArithmeticFault{"it is not an expression"};
    }
  }

  Number read_sequence() {
    Number result = read_assignment();
    while (take(",")) {
      result = read_assignment();
    }
    return result;
  }

  Number read_assignment() {
    const auto level = m_shell.nest();
    const std::size_t start = m_at;
    if (const auto reference = read_reference()) {
      const auto* compound = std::ranges::find_if(k_assignment_operators, [&](auto token) { return take(token); });
      const bool is_compound = compound != std::end(k_assignment_operators);
      if (is_compound || (!skip_space().starts_with("==") && take("="))) {
        const Override unset(m_unset, Unset::unknown);
        const Override target(m_target, reference->name);
        skip_space();
        const std::size_t value_start = m_at;
        Number value = read_assignment();
        value = is_compound ? apply(compound->substr(0, compound->size() - 1), load(*reference), value) : value;
        store(*reference, value, value_start);
        return value;
      }
    }
    m_at = start;
    const Number test = read_binary(1);
    if (!take("?")) {
      return test;
    }
    const Number if_true = read_if(test, true, [&] { return read_sequence(); });
    expect(":");
    const Number if_false = read_if(test, false, [&] { return read_assignment(); });
    return !test.value ? test : test.value != 0 ? if_true : if_false;
  }

  /// Reads an operand that takes effect only if the test comes out as wanted.
  template <typename Read>
  Number read_if(const Number& test, bool wanted, Read read) {
    const Override skipping(m_is_skipping, m_is_skipping || (test.value && (test.value != 0) != wanted));
    const Override doubt(m_doubt, test.cause != nullptr ? test.cause : m_doubt);
    return read();
  }

  Number read_binary(int lowest) {
    const auto level = m_shell.nest();
    Number left = read_unary();
    while (true) {
      const std::string_view rest = skip_space();
      const auto* op = std::ranges::find_if(k_binary_operators,
                                            [&](auto each) { return rest.starts_with(each.token); });
      if (op == std::end(k_binary_operators) || op->precedence < lowest) {
        return left;
      }
      m_at += op->token.size();
      const auto read_right = [&] { return read_binary(op->precedence + (op->token == "**" ? 0 : 1)); };
      if (op->token != "&&" && op->token != "||") {
        left = apply(op->token, left, read_right());
        continue;
      }
      const bool decides = op->token == "||";
      const Number right = read_if(left, !decides, read_right);
      const auto is_decisive = [&](const Number& side) { return side.value && (side.value != 0) == decides; };
      if (is_decisive(left) || is_decisive(right)) {
        left = {decides ? 1 : 0};
      } else if (left.value) {
        left = right.value ? Number{decides ? 0 : 1} : right;
      }
    }
  }

  Number read_unary() {
    const auto level = m_shell.nest();
    const std::size_t start = m_at;
    if (take("++") || take("--")) {
      const std::string_view sign = m_bytes.substr(m_at - 1, 1);
      if (const auto reference = read_reference()) {
        const Override target(m_target, reference->name);
        const Number value = apply(sign, load(*reference), {1});
        store(*reference, value, start);
        return value;
      }
      m_at = start;
    }
    if (take("+")) {
      return read_unary();
    }
    if (take("-")) {
      return apply("-", {0}, read_unary());
    }
    if (take("!")) {
      return apply("==", {0}, read_unary());
    }
    if (take("~")) {
      return apply("^", {-1}, read_unary());
    }
    if (take("(")) {
      const Number inner = read_sequence();
      expect(")");
      return inner;
    }
    const auto reference = read_reference();
    if (!reference) {
      return read_number();
    }
    if (!take("++") && !take("--")) {
      return load(*reference);
    }
    const Override target(m_target, reference->name);
    const Number before = load(*reference);
    store(*reference, apply(m_bytes.substr(m_at - 1, 1), before, {1}), start);
    return before;
  }

  std::string_view peek_token() {
    const std::string_view rest = skip_space();
    const auto end = std::ranges::find_if_not(
      rest, [](char c) { return is_name_character(c) || c == '#' || c == '@' || c == Text::k_unknown_byte; });
    return rest.substr(0, static_cast<std::size_t>(end - rest.begin()));
  }

  std::optional<Reference> read_reference() {
    Reference reference{peek_token()};
    if (!is_variable_name(reference.name)) {
      return std::nullopt;
    }
    m_at += reference.name.size();
    if (m_bytes.substr(m_at).starts_with('[')) {
      const std::size_t open = m_at;
      for (int depth = 0; depth > 0 || m_at == open; ++m_at) {
        if (m_at == m_bytes.size()) {
          throw ArithmeticFault{"it is not an expression"};
        }
        depth += static_cast<int>(m_bytes[m_at] == '[') - static_cast<int>(m_bytes[m_at] == ']');
      }
      reference.subscript = m_text.slice(open + 1, m_at - 1);
    }
    return reference;
  }

  Number read_number() {
    std::string_view digits = peek_token();
    const Text token = m_text.slice(m_at, m_at + digits.size());
    m_at += digits.size();
    if (const Unknown* cause = token.cause()) {
      return {.cause = cause};
    }
    std::uint64_t base = digits.starts_with('0') ? 8 : 10;
    if (const std::size_t mark = digits.find('#'); mark != std::string_view::npos) {
      base = mark <= 2 && is_digits(digits.substr(0, mark)) ? std::stoul(std::string(digits.substr(0, mark))) : 0;
      digits.remove_prefix(mark + 1);
    } else if (digits.starts_with("0x") || digits.starts_with("0X")) {
      base = 16;
      digits.remove_prefix(2);
    }
    if (digits.empty() || base < 2 || base > 64) {
      throw ArithmeticFault{skip_space().starts_with('.') ? "it takes only whole numbers" : "an operand is missing"};
    }
    constexpr std::string_view k_digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ@_";
    std::uint64_t value = 0;
    for (const char c : base <= 36 ? to_lower(digits) : std::string(digits)) {
      if (k_digits.find(c) >= base) {
        throw ArithmeticFault{base == 8 && is_digit(c) ? "a number that starts with 0 is octal"
                                                       : "it takes only whole numbers, in plain digits"};
      }
      m_has_wrapped |= value > INT64_MAX / (2 * base);
      value = value * base + k_digits.find(c);
    }
    return {static_cast<std::int64_t>(value)};
  }

  Number load(const Reference& reference) {
    if (m_is_skipping) {
      return {0};
    }
    const std::string_view name = m_shell.resolve(reference.name);
    const Text value = reference.subscript.empty()
                         ? m_shell.value_of(name, m_text.place())
                         : item_of(m_shell, name, reference.subscript, m_text.place()).value_or(Text());
    if (value.is_only_unset() && (m_unset == Unset::zero || reference.name == m_target)) {
      if (reference.name != m_target) {
        m_shell.assume_empty(value);
      }
      return {0};
    }
    if (value.unknown() != nullptr) {
      return {.cause = value.unknown()};
    }
    return Calculator(m_shell, value, m_unset, {}).run();
  }

  void store(const Reference& reference, const Number& value, std::size_t start) {
    if (!m_is_skipping) {
      const std::size_t end = m_bytes.find_last_not_of(" \t\n", m_at - 1) + 1;
      const Number stored = m_doubt != nullptr ? Number{.cause = m_doubt} : value;
      m_shell.assign_item(reference.name, reference.subscript, text_of(m_shell, stored, m_text.place(start, end)));
    }
  }

  Number apply(std::string_view op, const Number& left, const Number& right) {
    if (!left.value || !right.value) {
      return left.value ? right : left;
    }
    const std::int64_t a = *left.value;
    const std::int64_t b = *right.value;
    std::int64_t result = 0;
    if (op == "+" || op == "-" || op == "*") {
      m_has_wrapped |= op == "+"   ? __builtin_add_overflow(a, b, &result)
                       : op == "-" ? __builtin_sub_overflow(a, b, &result)
                                   : __builtin_mul_overflow(a, b, &result);
      return {result};
    }
    if (((op == "/" || op == "%") && b == 0) || (op == "**" && b < 0)) {
      if (m_is_skipping || m_doubt != nullptr) {
        return {0};
      }
      throw ArithmeticFault{op == "**" ? "the exponent is negative" : "it divides by zero"};
    }
    if (op == "/" || op == "%") {
      // The lowest integer over -1 would trap.
      return b == -1 ? (op == "/" ? apply("-", {0}, left) : Number{0}) : Number{op == "/" ? a / b : a % b};
    }
    if (op == "**") {
      const Number half = b == 0 ? Number{1} : apply(op, left, {b / 2});
      return apply("*", apply("*", half, half), {b % 2 == 1 ? a : 1});
    }
    if (op == "<<" || op == ">>") {
      return {op == "<<" ? a << (b & 63) : a >> (b & 63)};
    }
    if (op == "&" || op == "|" || op == "^") {
      return {op == "&" ? a & b : op == "|" ? a | b : a ^ b};
    }
    const bool holds = a == b ? is_one_of(op, "== <= >=") : op == "!=" || op.front() == (a < b ? '<' : '>');
    return {holds ? 1 : 0};
  }

  Shell& m_shell;
  const Text& m_text;
  std::string_view m_bytes;
  Unset m_unset;
  /// The variable being assigned. A counter that nothing has set starts from 0.
  std::string_view m_target;
  std::size_t m_at = 0;
  bool m_is_skipping = false;
  bool m_has_wrapped = false;
  const Unknown* m_doubt = nullptr;
};

}  // namespace

Number evaluate(Shell& shell, const Text& expression, Unset unset) {
  try {
    if (unset == Unset::zero && trim(expression.value()).empty()) {
      shell.assume_empty(expression);
      return {0};
    }
    return Calculator(shell, expression, unset, shell.assignment_target).run();
  } catch (const ArithmeticFault& fault) {
    // Throwing is slow, and a loop could do little else.
    shell.budget.spend(16 * Budget::k_node_bytes);
    if (const Unknown* cause = expression.cause()) {
      return {.cause = cause};
    }
    const auto pasted = find_pasted_character(expression.bytes());
    return {.cause = &shell.keep({.kind = Unknown::Kind::word,
                                  .shown = "$((...))",
                                  .needs = "arithmetic that bash can work out",
                                  .fault = pasted ? "it holds " + pasted->description : std::string(fault.reason),
                                  .fault_place = shell.budget.place()})};
  }
}

Text text_of(Shell& shell, const Number& number, Location place) {
  return number.value ? Text(std::to_string(*number.value), place)
                      : shell.derive(*number.cause, Unknown::Kind::word, place);
}

Status status_of(const Number& number) {
  return number.value ? Status::of(number.value != 0) : Status::unknown(number.cause);
}

}  // namespace trainplan::shell
