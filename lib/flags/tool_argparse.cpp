#include "flags/tool_argparse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/convert.hpp"
#include "flags/parse_faults.hpp"
#include "flags/parse_rules.hpp"

namespace trainplan {
namespace {

class ToolArgumentParser {
public:
  ToolArgumentParser(std::span<const Word> words, const ToolParser& parser) : m_words(words), m_parser(parser) {}

  ToolArguments run() {
    while (m_next < m_words.size()) {
      const std::vector<const ToolFlag*> meant = flags_meant_by(m_words[m_next]);
      if (meant.size() == 1) {
        read_flag(*meant.front());
      } else if (is_flag(m_words[m_next])) {
        read_unknown_flag(meant);
      } else if (const auto words = take_values(m_words.size());
                 !note_unseen(words) && !m_follows_unknown && std::ranges::none_of(words, &Word::is_reported)) {
        m_result.stray_words.push_back({m_previous, words});
      }
    }
    return std::move(m_result);
  }

private:
  std::vector<const ToolFlag*> flags_meant_by(const Word& word) const {
    const std::string_view spelling = spelling_in(word);
    if (spelling.size() <= 2 || !spelling.starts_with("--")) {
      return {};
    }
    if (const ToolFlag* exact = m_parser.find(spelling)) {
      return {exact};
    }
    std::vector<const ToolFlag*> longer;
    for (const ToolFlag& flag : m_parser.flags) {
      if (m_parser.abbreviates && flag.spec.spelling.starts_with(spelling)) {
        longer.push_back(&flag);
      }
    }
    return longer;
  }

  bool is_flag(const Word& word) const {
    const std::string_view text = word.text;
    return text.size() > 1 && text.front() == '-' &&
           ((!parse_python_float(text) && !contains(text, " ")) || !flags_meant_by(word).empty());
  }

  std::span<const Word> take_values(std::size_t most) {
    const std::size_t first = m_next;
    while (m_next < m_words.size() && m_next - first < most && !is_flag(m_words[m_next])) {
      ++m_next;
    }
    return m_words.subspan(first, m_next - first);
  }

  /// For words that need not be values, so that an unknown one may be any flag.
  bool note_unseen(std::span<const Word> words) {
    const auto unknown = std::ranges::find_if_not(words, &Word::is_known);
    if (unknown != words.end() && !m_result.unseen) {
      m_result.unseen = unknown->needs;
    }
    return unknown != words.end();
  }

  void report(const Word& word, Diagnostic finding) {
    if (!word.is_reported) {
      // What a trainer's flag of that name takes is beside the point.
      finding.notes.clear();
      m_result.diagnostics.push_back(std::move(finding));
    }
  }

  void read_unknown_flag(std::span<const ToolFlag* const> meant) {
    const Word& word = m_words[m_next++];
    if (!word.is_known() && !contains(word.text, "=")) {
      note_unseen({&word, 1});
    } else if (!meant.empty()) {
      std::vector<std::string> spellings;
      for (const ToolFlag* flag : meant) {
        spellings.emplace_back(flag->spec.spelling);
      }
      Diagnostic finding(parse_rules::k_unknown_flag, word.origin(),
                         fmt::format("{} could be short for {}", spelling_in(word), join_prose(spellings, "or")));
      finding.flags.emplace_back(spelling_in(word));
      finding.help = "write it out";
      report(word, std::move(finding));
    } else if (!word.is_reported) {
      m_result.unknown_flags.push_back(&word);
    }
    for (const Word& value : take_values(m_words.size())) {
      note_unseen({&value, value.state == Word::State::unknown_block ? 1U : 0U});
    }
  }

  void read_flag(const ToolFlag& flag) {
    const FlagSpec& spec = flag.spec;
    const std::size_t first = m_next++;
    const Word& word = m_words[first];
    const std::size_t equals = word.text.find('=');
    m_previous = &spec;
    m_follows_unknown = false;
    Value value = spec.kind == Kind::On;
    if (spec.is_switch() && equals != std::string::npos) {
      report(word, parse_faults::value_on_switch(spec, word));
      value = Value::unknown();
    } else if (equals != std::string::npos) {
      value = read_item(spec, word, std::string_view(word.text).substr(equals + 1));
      value = spec.is_list() && !value.is_unknown() ? Value(Value::List{value}) : value;
    } else if (!spec.is_switch()) {
      value = read_values(flag, word);
    }
    store({{&spec, m_words.subspan(first, m_next - first)}, std::move(value)});
  }

  Value read_values(const ToolFlag& flag, const Word& flag_word) {
    const FlagSpec& spec = flag.spec;
    const auto words = take_values(spec.most_words());
    if (words.empty() && (flag_word.is_reported || (spec.fewest_words() > 0 && !flag.may_lack_value))) {
      report(flag_word, parse_faults::missing_value(spec, flag_word, nullptr));
      return Value::unknown(flag_word.needs);
    }
    Value::List items;
    for (const Word& word : words) {
      items.push_back(read_item(spec, word, word.text));
      if (items.back().is_unknown()) {
        return items.back();
      }
    }
    return spec.is_list() ? Value(std::move(items)) : items.empty() ? Value() : items.front();
  }

  Value read_item(const FlagSpec& spec, const Word& word, std::string_view text) {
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
    }
    return std::move(conversion.value);
  }

  void store(ToolArguments::Given given) {
    const auto earlier = std::ranges::find(m_result.given, given.spec, &Occurrence::spec);
    if (earlier != m_result.given.end()) {
      if (!earlier->value.is_unknown() && !given.value.is_unknown() && earlier->value != given.value &&
          !given.spec->may_repeat) {
        report(given.words.front(), parse_faults::repeated(*earlier, earlier->value, given, given.value));
      }
      m_result.given.erase(earlier);
    }
    m_result.given.push_back(std::move(given));
  }

  std::span<const Word> m_words;
  const ToolParser& m_parser;
  std::size_t m_next = 0;
  const FlagSpec* m_previous = nullptr;
  /// The last value was faulty or of unknown length, so words after it prove nothing.
  bool m_follows_unknown = false;
  ToolArguments m_result;
};

}  // namespace

void ToolParser::add(const ToolFlag& flag) {
  std::erase_if(flags, [&](const ToolFlag& earlier) { return earlier.spec.spelling == flag.spec.spelling; });
  flags.push_back(flag);
}

const ToolFlag* ToolParser::find(std::string_view spelling) const {
  const auto found = std::ranges::find_if(flags, [&](const ToolFlag& flag) { return flag.spec.spelling == spelling; });
  return found == flags.end() ? nullptr : &*found;
}

const ToolArguments::Given* ToolArguments::find(std::string_view spelling) const {
  const auto found = std::ranges::find_if(given, [&](const Given& each) { return each.spec->spelling == spelling; });
  return found == given.end() ? nullptr : &*found;
}

ToolArguments parse_tool_arguments(std::span<const Word> words, const ToolParser& parser) {
  return ToolArgumentParser(words, parser).run();
}

}  // namespace trainplan
