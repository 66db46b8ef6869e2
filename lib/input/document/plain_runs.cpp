#include "input/document/plain_runs.hpp"

#include <algorithm>
#include <optional>

#include "base/ascii.hpp"
#include "base/text.hpp"

namespace trainplan::document {
namespace {

struct PlainLine {
  std::size_t indent;
  std::string_view key;
  std::string_view value;
};

/// Whether YAML is sure to read the word as text, whatever surrounds it in a block map.
bool is_plain_word(std::string_view word) {
  constexpr std::size_t k_longest = 200;
  const auto is_harmless = [](char c) {
    return is_name_character(c) || c == '-' || c == '.' || c == '/' || c == '+' || c == ',';
  };
  return !word.empty() && word.size() <= k_longest && (is_letter(word.front()) || is_digit(word.front())) &&
         std::ranges::all_of(word, is_harmless) && !equals_ignoring_case(word, "null");
}

std::optional<PlainLine> as_plain_line(std::string_view line) {
  const std::size_t colon = line.find(": ");
  if (colon == std::string_view::npos) {
    return std::nullopt;
  }
  const std::size_t indent = line.find_first_not_of(' ');
  const PlainLine plain{indent, line.substr(indent, colon - indent), line.substr(colon + 2)};
  return is_plain_word(plain.key) && is_plain_word(plain.value) ? std::optional(plain) : std::nullopt;
}

}  // namespace

PlainRuns::PlainRuns(std::string_view whole) {
  std::size_t copied = 0;
  std::vector<std::string_view> run;
  const auto end_run = [&] {
    if (run.size() > 2) {
      run.pop_back();
      m_text.append(whole, copied, static_cast<std::size_t>(run.front().data() - whole.data()) - copied);
      copied = static_cast<std::size_t>(run.back().data() - whole.data());
      m_cuts.push_back({m_text.size(), run, copied - m_text.size()});
    }
    run.clear();
  };
  std::size_t indent = 0;
  for (const std::string_view line : split(whole, '\n')) {
    const std::optional<PlainLine> plain = as_plain_line(line);
    if (!plain || plain->indent != indent) {
      end_run();
    }
    if (plain) {
      indent = plain->indent;
      run.push_back(plain->key);
      run.push_back(plain->value);
    }
  }
  end_run();
  m_text.append(whole, copied);
}

PlainRuns PlainRuns::uncut(std::string_view whole) {
  PlainRuns runs("");
  runs.m_text = whole;
  return runs;
}

std::size_t PlainRuns::whole_offset(std::size_t offset) const {
  const auto later = std::ranges::lower_bound(m_cuts, offset, {}, &Cut::offset);
  return later == m_cuts.begin() ? offset : offset + std::prev(later)->bytes_removed;
}

std::span<const std::string_view> PlainRuns::restore(std::size_t offset) {
  if (all_restored() || m_cuts[m_restored].offset != offset) {
    return {};
  }
  return m_cuts[m_restored++].scalars;
}

}  // namespace trainplan::document
