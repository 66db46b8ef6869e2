#include "input/shell/run/merge.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "flags/argparse.hpp"
#include "input/shell/run/expansion.hpp"

namespace trainplan::shell {
namespace {

bool is_same_field(const Field& a, const Field& b) {
  return a.count == b.count && a.text.same_as(b.text);
}

/// Exactly one word, and no flag.
bool is_single_value(const Field& field) {
  const Unknown* unknown = field.text.unknown();
  return field.count == Field::Count::one && !looks_like_flag(field.text.bytes()) &&
         !(unknown != nullptr && unknown->kind == Unknown::Kind::block) && !field.text.is_only_unset();
}

class Merger {
public:
  Merger(Shell& shell, const Doubt& doubt) : m_shell(shell), m_doubt(doubt) {}

  std::shared_ptr<Variable> merge_variable(std::string_view name, const Variable* first, const Variable* second) {
    static const Variable k_unset;
    const Variable& a = first != nullptr ? *first : k_unset;
    const Variable& b = second != nullptr ? *second : k_unset;
    m_name = name;
    m_shell.budget.spend(a.weight() + b.weight());
    auto merged = std::make_shared<Variable>(first != nullptr ? a : b);
    merged->is_exported = a.is_exported || b.is_exported;
    merged->is_array = a.is_array || b.is_array;
    merged->is_inherited = a.is_inherited && b.is_inherited;
    merged->items.clear();
    if (a.is_associative || b.is_associative) {
      merged->is_associative = true;
      for (const Variable* side : {&a, &b}) {
        for (const Item& item : side->items) {
          m_shell.budget.spend(merged->items.size() * sizeof(Item) / 16);
          merged->at(item.key).field.text = merge_text(text_in(a.find(item.key)), text_in(b.find(item.key)));
        }
      }
    } else if (merged->is_array) {
      for (Field& field : merge_words(fields_in(a), fields_in(b))) {
        merged->push(std::move(field));
      }
    } else if (!a.items.empty() || !b.items.empty()) {
      merged->push({merge_text(text_in(a.find(0)), text_in(b.find(0)))});
    }
    return merged;
  }

  Text merge_text(const Text& a, const Text& b) {
    m_shell.budget.spend(a.weight() + b.weight());
    if (a.same_as(b)) {
      return a;
    }
    const Fields first = words_in(a);
    const Fields second = words_in(b);
    Fields words = merge_words(first, second);
    if (std::ranges::none_of(words, [](const Field& word) { return word.text.unknown() != nullptr; })) {
      // Only the blanks differ. That matters to a value, but not to flags.
      return holds_flag(a.bytes()) ? a : unknown(Unknown::Kind::block, first, second);
    }
    // Blanks at the ends keep the text apart from what it is joined to.
    const auto is_padded = [&](auto end) {
      const auto has_blank = [&](const Text& text) { return !text.empty() && is_blank(end(text.bytes())); };
      // Flags or nothing: whatever is joined to that was not meant to make one word with it.
      const bool is_optional = (a.empty() && holds_flag(b.bytes())) || (b.empty() && holds_flag(a.bytes()));
      return is_optional ? has_blank(a) || has_blank(b) : has_blank(a) && has_blank(b);
    };
    Text merged;
    merged.append(is_padded([](std::string_view text) { return text.front(); }) ? " " : "");
    for (const Field& word : words) {
      merged.append(&word == words.data() ? "" : " ");
      merged.append(word.text);
    }
    merged.append(is_padded([](std::string_view text) { return text.back(); }) ? " " : "");
    return merged;
  }

private:
  static const Text& text_in(const Item* item) {
    static const Text k_empty;
    return item != nullptr ? item->field.text : k_empty;
  }

  static Fields fields_in(const Variable& variable) {
    Fields fields;
    for (const Item& item : variable.items) {
      fields.push_back(item.field);
    }
    return fields;
  }

  Fields words_in(const Text& text) {
    Fields words;
    for (std::size_t end = 0; end < text.size(); ++end) {
      const std::size_t begin = end;
      while (end < text.size() && !is_blank(text.bytes()[end])) {
        ++end;
      }
      if (end > begin) {
        m_shell.budget.spend(Budget::k_node_bytes);
        words.push_back({text.slice(begin, end)});
      }
    }
    join_doubtful_splits(m_shell.budget, words, 0);
    return words;
  }

  Fields merge_words(std::span<const Field> a, std::span<const Field> b) {
    Fields merged;
    for (; !a.empty() && !b.empty(); a = a.subspan(1), b = b.subspan(1)) {
      if (is_same_field(a.front(), b.front())) {
        merged.push_back(a.front());
      } else if (is_single_value(a.front()) && is_single_value(b.front())) {
        merged.push_back({unknown(Unknown::Kind::word, a.first(1), b.first(1))});
      } else {
        break;
      }
    }
    std::size_t tail = 0;
    while (tail < std::min(a.size(), b.size()) && is_same_field(a[a.size() - tail - 1], b[b.size() - tail - 1])) {
      ++tail;
    }
    if (a.size() + b.size() > 2 * tail) {
      merged.push_back(
        {unknown(Unknown::Kind::block, a.first(a.size() - tail), b.first(b.size() - tail)), Field::Count::any});
    }
    merged.insert(merged.end(), a.end() - static_cast<std::ptrdiff_t>(tail), a.end());
    return merged;
  }

  Text unknown(Unknown::Kind kind, std::span<const Field> a, std::span<const Field> b) {
    Unknown unknown{.kind = kind, .shown = fmt::format("${}", m_name), .may_lack_blank = a.empty() || b.empty()};
    if (m_doubt.cause != nullptr) {
      unknown.needs = m_doubt.cause->needs;
    } else {
      unknown.needs = m_doubt.test ? fmt::format("the outcome of the test on line {}", m_doubt.test.line())
                                   : "the outcome of a test in the script";
    }
    Location place;
    for (const auto side : {a, b}) {
      for (const Field& field : side) {
        place = place ? place : field.place();
        if (const Unknown* inner = field.text.unknown()) {
          unknown.may_lack_blank |= inner->may_lack_blank;
          m_shell.budget.spend(inner->flags.size() * Budget::k_node_bytes);
          unknown.flags.insert(unknown.flags.end(), inner->flags.begin(), inner->flags.end());
        }
        if (const std::string_view word = field.text.bytes(); looks_like_flag(word)) {
          unknown.flags.emplace_back(spelling_in(word).substr(0, k_longest_flag));
        }
      }
    }
    std::ranges::sort(unknown.flags);
    unknown.flags.erase(std::unique(unknown.flags.begin(), unknown.flags.end()), unknown.flags.end());
    return {m_shell.keep(std::move(unknown)), place ? place : m_doubt.test};
  }

  static constexpr std::size_t k_longest_flag = 100;

  Shell& m_shell;
  const Doubt& m_doubt;
  std::string_view m_name = "(...)";
};

void merge_functions(Shell& shell, State& first, const State& second) {
  first.functions = std::make_shared<Functions>(*first.functions);
  shell.budget.spend(first.functions->size() * Budget::k_node_bytes);
  for (const auto& [name, definitions] : *second.functions) {
    std::vector<Function>& known = (*first.functions)[name];
    shell.budget.spend(Budget::k_node_bytes + known.size() * definitions.size());
    for (const Function& definition : definitions) {
      if (std::ranges::find(known, definition) == known.end()) {
        known.push_back(definition);
      }
    }
  }
}

}  // namespace

State merge(Shell& shell, State first, State second, const Doubt& doubt) {
  if (!first.is_live || !second.is_live) {
    return first.is_live ? std::move(first) : std::move(second);
  }
  if (first.stop != second.stop && (!first.stop || !second.stop)) {
    return first.stop ? std::move(second) : std::move(first);
  }
  first.options.exits_on_error &= second.options.exits_on_error;
  Merger merger(shell, doubt);
  first.output = merger.merge_text(first.output, second.output);
  if (first.status.code != second.status.code) {
    first.status = Status::unknown(doubt.cause);
  }
  if (first.functions != second.functions) {
    merge_functions(shell, first, second);
  }
  const std::size_t count = shell.trace.slots.size();
  shell.budget.spend(count * Budget::k_node_bytes / 4);
  first.variables.resize(count);
  second.variables.resize(count);
  for (const auto& [name, slot] : shell.trace.slots) {
    if (first.variables[slot] != second.variables[slot]) {
      first.variables[slot] = merger.merge_variable(name, first.variables[slot].get(), second.variables[slot].get());
    }
  }
  return first;
}

}  // namespace trainplan::shell
