#include "input/wide_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/ascii.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/text_rules.hpp"

namespace trainplan {

void note_wide_text(Word& word, Launch& launch) {
  word.has_wide_text = !is_ascii(word.text);
  if (!word.has_wide_text || word.is_reported) {
    return;
  }
  // A finding about a look-alike names its encoding too.
  if (const auto pasted = find_mistyped_character(word.text); !pasted || !is_ascii(pasted->retyped)) {
    document::check_encoding(word.text, word.origin(), launch);
  }
}

void note_wide_text(Launch& launch) {
  constexpr std::size_t k_most_variables = 50;
  for (Word& word : launch.argv) {
    note_wide_text(word, launch);
  }
  std::size_t searches = 0;
  for (auto& [name, value] : launch.env) {
    if (is_ascii(value.text) || !value.origin() || ++searches > k_most_variables) {
      continue;
    }
    // A value that a flag takes is judged there.
    const auto holds_value = [&text = value.text](const Word& word) { return contains(word.text, text); };
    if (std::ranges::any_of(launch.argv, holds_value)) {
      continue;
    }
    note_wide_text(value, launch);
    if (const auto pasted = find_mistyped_character(value.text)) {
      Diagnostic finding(text_rules::k_pasted_character, value.origin(),
                         fmt::format("the value of {} holds {}", abridged(name), pasted->description));
      finding.severity = Severity::warning;
      finding.help = "retype it in ASCII";
      launch.diagnostics.push_back(std::move(finding));
    }
  }
}

}  // namespace trainplan
