#include "flags/argparse.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/convert.hpp"
#include "flags/parse_faults.hpp"

namespace trainplan {
namespace {

/// Only these count as values although they start with a dash; `-1e-4` does not.
bool is_negative_number(std::string_view text) {
  const auto first_other = text.find_first_not_of("0123456789.", 1);
  return first_other == std::string_view::npos && std::ranges::count(text, '.') <= 1 && !text.ends_with('.');
}

bool is_from_command_line(const Word& word) {
  return word.where && word.where.file->is_command_line;
}

class ArgumentParser {
public:
  ArgumentParser(std::span<const Word> words, const FlagSet& flags) : m_words(words), m_flags(flags) {
    m_result.values = flags.defaults();
    m_result.is_given.resize(m_result.values.size());
  }

  Arguments run() {
    while (m_next < m_words.size()) {
      const Word& word = m_words[m_next];
      if (!is_flag(word)) {
        read_stray_words();
      } else if (const FlagSpec* spec = m_flags.find(spelling_in(word))) {
        const FlagSpec* wider = m_flags.find_in_fork(spec->spelling);
        read_flag(wider != nullptr && !takes_next_words(*spec) ? *wider : *spec);
      } else {
        read_unknown_flag();
      }
    }
    return std::move(m_result);
  }

private:
  bool is_flag(const Word& word) const {
    const std::string_view text = word.text;
    if (text.size() < 2 || text.front() != '-') {
      return false;
    }
    return (!is_negative_number(text) && !contains(text, " ")) || m_flags.find(spelling_in(word)) != nullptr;
  }

  bool takes_next_words(const FlagSpec& spec) const {
    const auto converts = [&](std::string_view text) {
      return convert_word(spec, text).fault == Conversion::Fault::none;
    };
    if (const Word& word = m_words[m_next]; word.text.size() > spec.spelling.size()) {
      return !spec.is_switch() &&
             (!word.is_known() || converts(std::string_view(word.text).substr(spec.spelling.size() + 1)));
    }
    std::size_t count = 0;
    for (std::size_t at = m_next + 1; at < m_words.size() && !is_flag(m_words[at]); ++at, ++count) {
      if (!m_words[at].is_known() || !converts(m_words[at].text)) {
        return !m_words[at].is_known();
      }
    }
    return count >= spec.fewest_words() && count <= spec.most_words();
  }

  /// Takes the words up to the next flag.
  std::span<const Word> take_values(std::size_t most) {
    const std::size_t first = m_next;
    while (m_next < m_words.size() && m_next - first < most && !is_flag(m_words[m_next])) {
      ++m_next;
    }
    return m_words.subspan(first, m_next - first);
  }

  void report(const Word& word, Diagnostic finding) {
    // More findings of one kind would tell nothing new, and each takes time to show, with the whole of its line.
    constexpr std::ptrdiff_t k_most_of_a_kind = 200;
    constexpr std::size_t k_most_line_bytes = std::size_t{1} << 20;
    const auto is_alike = [&](const Diagnostic& other) {
      return other.rule == finding.rule && other.severity == finding.severity;
    };
    const std::ptrdiff_t most = m_line_bytes < k_most_line_bytes ? k_most_of_a_kind : 1;
    if (!word.is_reported && std::ranges::count_if(m_result.diagnostics, is_alike) < most) {
      m_line_bytes += word.where ? word.where.line_text().size() : 0;
      m_result.diagnostics.push_back(std::move(finding));
    }
  }

  void note_unseen(const Word& word) {
    if (!m_result.unseen) {
      m_result.unseen = word.needs;
    }
  }

  /// For words that need not be values.
  void note_blocks(std::span<const Word> words) {
    if (const auto block = std::ranges::find(words, Word::State::unknown_block, &Word::state); block != words.end()) {
      note_unseen(*block);
    }
  }

  /// A flag that is misspelt was still meant, so its absence must not be reported as well.
  void excuse(std::string_view spelling) {
    const FlagSpec* meant = m_flags.find(spelling);
    if (meant != nullptr && m_result.find(meant->flag) == nullptr) {
      m_result.values[meant->flag.index] = Value::unknown();
    }
  }

  void excuse_all_in(const Word& word) {
    const auto pasted = find_pasted_character(word.text);
    for (const std::string_view part : split_words(pasted ? pasted->retyped : word.text)) {
      excuse(spelling_in(part));
    }
  }

  void read_stray_words() {
    const auto words = take_values(m_words.size());
    if (const auto unknown = std::ranges::find_if_not(words, &Word::is_known); unknown != words.end()) {
      note_unseen(*unknown);
    } else if (!m_follows_unknown && std::ranges::none_of(words, &Word::is_reported)) {
      report(words.front(), parse_faults::stray_words(words, m_previous));
    }
    for (const Word& word : words) {
      excuse_all_in(word);
    }
  }

  /// Reports a flag that a look-alike has made a part of the value before it.
  bool swallows_flag(std::string_view owner, const Word& word) {
    const auto hidden = word.has_wide_text && !word.is_reported ? find_hidden_flag(word.text) : std::nullopt;
    if (hidden) {
      report(word, parse_faults::swallowed_flag(owner, word, *hidden));
      excuse_all_in(word);
      m_follows_unknown = true;
    }
    return hidden.has_value();
  }

  void read_unknown_flag() {
    const Word& word = m_words[m_next++];
    if (!word.is_known() && !contains(word.text, "=")) {
      note_unseen(word);
    } else if (!word.is_reported && m_result.unknown_flags.size() < k_most_unknown_flags) {
      m_result.unknown_flags.push_back(&word);
      const std::string_view meant = m_flags.meant_by(spelling_in(word));
      report(word, parse_faults::unknown_flag(word, m_flags, meant));
      excuse(meant);
      excuse_all_in(word);
    }
    const auto values = take_values(m_words.size());
    for (const Word& value : values) {
      swallows_flag(spelling_in(word), value);
    }
    // The flag may be a switch.
    note_blocks(values);
  }

  void read_flag(const FlagSpec& spec) {
    const std::size_t first = m_next++;
    const Word& word = m_words[first];
    const bool has_attached_value = word.text.size() > spec.spelling.size();
    m_previous = &spec;
    m_follows_unknown = false;
    Value value = spec.kind == Kind::On;
    if (spec.is_switch() && has_attached_value) {
      report(word, parse_faults::value_on_switch(spec, word));
      value = Value::unknown();
    } else if (has_attached_value && spec.fewest_words() > 1) {
      report(word, parse_faults::too_few_values(spec, word, 1));
      value = Value::unknown();
      m_follows_unknown = true;
    } else if (has_attached_value) {
      value = read_item(spec, word, std::string_view(word.text).substr(spec.spelling.size() + 1));
      value = spec.is_list() && !value.is_unknown() ? Value(Value::List{value}) : value;
    } else if (!spec.is_switch()) {
      value = read_values(spec, word);
    }
    if (spec.flag.index < all_attributes().size() && m_flags.is_forks(spec) && !value.is_unknown()) {
      value = Value::unknown(fmt::format("a review of what the fork makes of this {}", spec.spelling));
    }
    store({&spec, m_words.subspan(first, m_next - first)}, std::move(value));
  }

  Value read_values(const FlagSpec& spec, const Word& flag_word) {
    const auto words = take_values(spec.most_words());
    if (words.empty() && (spec.fewest_words() > 0 || flag_word.is_reported)) {
      const Word* next = m_next < m_words.size() ? &m_words[m_next] : nullptr;
      report(flag_word, parse_faults::missing_value(spec, flag_word, next));
      m_next += next != nullptr && !next->text.starts_with("--") ? 1 : 0;
      return Value::unknown(flag_word.needs);
    }
    note_blocks(words.subspan(words.empty() ? 0 : 1));
    if (!spec.is_list()) {
      return read_item(spec, words.front(), words.front().text);
    }
    Value::List items;
    for (const Word& word : words) {
      items.push_back(read_item(spec, word, word.text));
      if (items.back().is_unknown()) {
        return items.back();
      }
    }
    if (items.size() < spec.fewest_words()) {
      report(flag_word, parse_faults::too_few_values(spec, flag_word, items.size()));
      return Value::unknown();
    }
    return items;
  }

  Value read_item(const FlagSpec& spec, const Word& word, std::string_view text) {
    if (swallows_flag(spec.spelling, word)) {
      return Value::unknown();
    }
    if (!word.is_known() || word.is_reported) {
      m_follows_unknown = word.is_reported || word.state == Word::State::unknown_block;
      return Value::unknown(word.needs);
    }
    Conversion conversion = convert_word(spec, text);
    if (conversion.fault != Conversion::Fault::none) {
      report(word, parse_faults::bad_value(spec, word, text, conversion.fault));
      m_follows_unknown = true;
    } else if (spec.kind == Kind::Truthy && (to_lower(text) == "false" || text == "0")) {
      report(word, parse_faults::false_read_as_true(spec, word, text));
    } else if (auto mistyped = word.has_wide_text ? parse_faults::mistyped_value(spec, word, text) : std::nullopt) {
      conversion.value = mistyped->severity == Severity::error ? Value::unknown() : conversion.value;
      report(word, std::move(*mistyped));
    }
    return std::move(conversion.value);
  }

  void store(const Occurrence& occurrence, Value value) {
    Value& slot = m_result.values[occurrence.spec->flag.index];
    if (const Occurrence* earlier = m_result.find(occurrence.spec->flag)) {
      const bool overrides_file = is_from_command_line(occurrence.words[0]) && !is_from_command_line(earlier->words[0]);
      if (!overrides_file && !occurrence.spec->may_repeat && !slot.is_unknown() && !value.is_unknown() &&
          slot != value) {
        report(occurrence.words[0], parse_faults::repeated(*earlier, slot, occurrence, value));
      }
      m_result.occurrences.erase(m_result.occurrences.begin() + (earlier - m_result.occurrences.data()));
    }
    m_result.occurrences.push_back(occurrence);
    m_result.is_given[occurrence.spec->flag.index] = true;
    slot = std::move(value);
  }

  /// Each costs a search for the nearest spelling, and a file with more is not a launch.
  static constexpr std::size_t k_most_unknown_flags = 200;

  std::span<const Word> m_words;
  const FlagSet& m_flags;
  std::size_t m_next = 0;
  /// Of the lines that the findings so far point at.
  std::size_t m_line_bytes = 0;
  const FlagSpec* m_previous = nullptr;
  /// The last value was faulty or of unknown length, so words after it prove nothing.
  bool m_follows_unknown = false;
  Arguments m_result;
};

}  // namespace

const Occurrence* Arguments::find(Flag flag) const {
  return is_given[flag.index] ? &*std::ranges::find(occurrences, flag, [](const Occurrence& o) { return o.spec->flag; })
                              : nullptr;
}

Arguments parse_arguments(std::span<const Word> words, const FlagSet& flags) {
  return ArgumentParser(words, flags).run();
}

}  // namespace trainplan
