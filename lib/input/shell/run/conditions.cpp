#include "input/shell/run/conditions.hpp"

#include "base/number.hpp"
#include "base/text.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/pattern.hpp"

namespace trainplan::shell {
namespace {

constexpr Status k_malformed{2};
constexpr std::string_view k_integer_tests = "-eq -ne -lt -le -gt -ge";

Status negated(const Status& status) {
  return status.code && status.code != k_malformed.code ? Status::of(status.code != 0) : status;
}

Status is_not_empty(const Text& text) {
  return text.has_content() || text.unknown() == nullptr ? Status::of(text.has_content())
                                                         : Status::unknown(text.unknown());
}

Status compare_integers(std::string_view op, std::int64_t a, std::int64_t b) {
  return Status::of(is_one_of(op, a == b ? "-eq -le -ge" : a < b ? "-ne -lt -le" : "-ne -gt -ge"));
}

/// The grammar that `[` and `[[` share. They differ in when a word is expanded and in what an operator is.
class Condition {
public:
  Condition(Shell& shell, std::span<const Field> fields) : m_shell(shell), m_fields(fields), m_size(fields.size()) {}
  Condition(Shell& shell, std::span<const WordNode> words)
      : m_shell(shell), m_words(words), m_size(words.size()), m_is_extended(true) {}

  Status run() {
    if (m_size == 0) {
      return Status::of(false);
    }
    const Status status = read_chain(true);
    return m_at == m_size && !m_is_malformed ? status : k_malformed;
  }

private:
  std::string_view token(std::size_t ahead = 0) const {
    if (m_at + ahead >= m_size) {
      return {};
    }
    return m_is_extended ? m_shell.script->view(m_words[m_at + ahead].span) : m_fields[m_at + ahead].text.bytes();
  }

  Text operand(std::size_t index) {
    Text text = m_is_extended ? expand_text(m_shell, m_words[index]) : m_fields[index].text;
    m_shell.assume_empty(text);
    return text;
  }

  Status read_chain(bool is_or) {
    const auto level = m_shell.nest();
    const std::string_view joiner = m_is_extended ? (is_or ? "||" : "&&") : (is_or ? "-o" : "-a");
    const auto read = [&] { return is_or ? read_chain(false) : read_term(); };
    const auto decides = [&](const Status& status) { return status.code && (status.code == 0) == is_or; };
    Status status = read();
    while (token() == joiner) {
      ++m_at;
      const Override skipping(m_is_skipping, m_is_skipping || (m_is_extended && decides(status)));
      const Status next = read();
      if (!decides(status) && (status.code || decides(next))) {
        status = next;
      }
    }
    return status;
  }

  Status read_term() {
    const auto level = m_shell.nest();
    const std::size_t left = m_size - m_at;
    const std::string_view first = token();
    const std::string_view second = token(1);
    const std::size_t start = m_at;
    if (left >= 3 && (is_one_of(second, "= == != < > =~ -nt -ot -ef") || is_one_of(second, k_integer_tests))) {
      m_at += 3;
      return m_is_skipping ? Status{} : test_pair(second, start, start + 2);
    }
    if (left >= 2 && first == "!") {
      ++m_at;
      return negated(read_term());
    }
    if (left >= 2 && first == "(") {
      ++m_at;
      const Status inner = read_chain(true);
      m_is_malformed |= token() != ")";
      m_at += m_at < m_size ? 1 : 0;
      return inner;
    }
    if (left >= 2 && first.size() == 2 && first[0] == '-' && is_letter(first[1])) {
      m_at += 2;
      return m_is_skipping ? Status{} : test_one(first, operand(start + 1));
    }
    m_is_malformed |= left == 0;
    return left == 0 ? k_malformed : is_not_empty(operand(m_at++));
  }

  Status test_one(std::string_view op, const Text& text) {
    if (op == "-n" || op == "-z") {
      return op == "-n" ? is_not_empty(text) : negated(is_not_empty(text));
    }
    if (op == "-v" && is_variable_name(text.bytes())) {
      const Variable* variable = m_shell.find(m_shell.resolve(text.bytes()));
      const Text value = m_shell.value_of(text.bytes(), text.place());
      m_shell.assume_empty(value);
      return value.unknown() != nullptr ? is_not_empty(value) : Status::of(variable && !variable->items.empty());
    }
    // Settings that are kept with the script will be there when it runs. Of other files, this machine says nothing.
    const std::string path = text.value();
    if (is_one_of(op, "-e -f -r") && (path.ends_with(".sh") || path.ends_with(".env")) && text.cause() == nullptr &&
        m_shell.library.is_in_checkout(path)) {
      return Status::of(true);
    }
    return is_not_empty(text).code == 1 ? Status::of(false) : Status::unknown();
  }

  Status test_pair(std::string_view op, std::size_t left, std::size_t right) {
    const Text a = operand(left);
    if (m_is_extended && is_one_of(op, "= == !=")) {
      const Status match = match_any(m_shell, a, m_words.subspan(right, 1));
      return op == "!=" ? negated(match) : match;
    }
    if (m_is_extended && op == "=~") {
      return test_regex(a, expand_pattern(m_shell, m_words[right], "\\.*+?[](){}^$|"));
    }
    const Text b = operand(right);
    if (is_one_of(op, "= == !=") && ((a.empty() && b.has_content()) || (b.empty() && a.has_content()))) {
      return Status::of(op == "!=");
    }
    if (a.unknown() != nullptr || b.unknown() != nullptr || is_one_of(op, "-nt -ot -ef")) {
      return Status::unknown(a.unknown() != nullptr ? a.unknown() : b.unknown());
    }
    if (is_one_of(op, k_integer_tests)) {
      return test_integers(op, a, b);
    }
    const int order = a.value().compare(b.value());
    return op == "=~" ? k_malformed : Status::of(is_one_of(op, order == 0 ? "= ==" : order < 0 ? "!= <" : "!= >"));
  }

  Status test_integers(std::string_view op, const Text& a, const Text& b) {
    if (m_is_extended) {
      const Number x = evaluate(m_shell, a, Unset::zero);
      const Number y = evaluate(m_shell, b, Unset::zero);
      return x.value && y.value ? compare_integers(op, *x.value, *y.value)
                                : Status::unknown(x.value ? y.cause : x.cause);
    }
    const auto x = parse_python_int(a.value());
    const auto y = parse_python_int(b.value());
    const auto is_only_pythons = [](const Text& text) {
      return contains(text.bytes(), "_") || !is_ascii(text.bytes());
    };
    m_is_malformed |= !x || !y || is_only_pythons(a) || is_only_pythons(b);
    return m_is_malformed ? k_malformed : compare_integers(op, *x, *y);
  }

  Status test_regex(const Text& subject, const Pattern& regex) {
    const Unknown* cause = subject.unknown() != nullptr ? subject.unknown() : regex.unknown;
    auto groups = cause == nullptr ? match_regex(m_shell.budget, regex.text, subject.value()) : std::nullopt;
    if (groups && groups->empty() && m_shell.state.options.ignores_case) {
      const auto folded = match_regex(m_shell.budget, to_lower(regex.text), to_lower(subject.value()));
      // The groups of such a match would have lost their case.
      groups = folded && folded->empty() ? folded : std::nullopt;
    }
    if (!groups) {
      const Text unknown = m_shell.opaque("$BASH_REMATCH", Unknown::Kind::block, subject.place());
      m_shell.forget("BASH_REMATCH", cause != nullptr ? *cause : *unknown.unknown(), subject.place());
      return Status::unknown(cause);
    }
    Fields fields;
    for (const std::string& group : *groups) {
      fields.push_back({Text(group, subject.source())});
    }
    m_shell.assign_array("BASH_REMATCH", std::move(fields));
    return Status::of(!groups->empty());
  }

  Shell& m_shell;
  std::span<const Field> m_fields;
  std::span<const WordNode> m_words;
  std::size_t m_size;
  bool m_is_extended = false;
  std::size_t m_at = 0;
  bool m_is_skipping = false;
  bool m_is_malformed = false;
};

}  // namespace

Status run_test(Shell& shell, std::span<const Field> arguments) {
  Fields present;
  for (const Field& argument : arguments) {
    if (argument.count == Field::Count::any) {
      return Status::unknown(argument.text.unknown());
    }
    if (argument.count == Field::Count::none) {
      shell.assume_empty(argument.text);
    } else {
      present.push_back(argument);
    }
  }
  return Condition(shell, present).run();
}

Status run_extended_test(Shell& shell, std::span<const WordNode> words) {
  shell.budget.spend(words.size() * Budget::k_node_bytes);
  return Condition(shell, words).run();
}

Status match_any(Shell& shell, const Text& subject, std::span<const WordNode> patterns) {
  Status status = Status::of(false);
  for (const WordNode& word : patterns) {
    const Pattern pattern = expand_pattern(shell, word);
    shell.budget.spend(Budget::k_node_bytes + subject.weight());
    const Unknown* cause = subject.unknown() != nullptr ? subject.unknown() : pattern.unknown;
    const bool is_decidable = cause == nullptr && is_plain_pattern(pattern.text);
    const auto folded = [&](const std::string& text) {
      return shell.state.options.ignores_case ? to_lower(text) : text;
    };
    if (pattern.text == "*" ||
        (is_decidable && matches_pattern(shell.budget, folded(pattern.text), folded(subject.value())))) {
      return Status::of(true);
    }
    if (!is_decidable) {
      status = Status::unknown(cause);
    }
  }
  return status;
}

}  // namespace trainplan::shell
