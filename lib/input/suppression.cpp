#include "input/suppression.hpp"

#include <algorithm>

#include "base/pasted_text.hpp"
#include "base/text.hpp"

namespace trainplan {

bool Suppression::covers(const Diagnostic& finding) const {
  const auto is_inside = [&](const Label& label) {
    return label.where.file == statement.file && label.where.offset >= statement.offset &&
           label.where.offset <= statement.offset + statement.length;
  };
  const auto is_named = [&](std::string_view name) {
    return name == finding.rule->name || name == name_of(finding.rule->phase);
  };
  return std::ranges::any_of(names, is_named) &&
         (!statement || is_inside(finding.primary) || std::ranges::any_of(finding.related, is_inside));
}

std::optional<Suppression> read_suppression(Location comment, Location statement) {
  constexpr std::string_view k_marker = "trainplan:";
  const auto pasted = find_pasted_character(comment.text());
  const std::string_view text = pasted ? pasted->retyped : comment.text();
  const auto marker = text.find(k_marker);
  if (marker == std::string_view::npos) {
    return std::nullopt;
  }
  // A reason may follow, after `--` or another `#`.
  std::string_view directive = text.substr(marker + k_marker.size());
  directive = directive.substr(0, std::min(directive.find(" --"), directive.find('#')));
  const std::string spaced = replace_all(directive, ",", " ");
  const auto words = split_words(spaced);
  if (words.empty() || (words.front() != "ignore" && words.front() != "ignore-file")) {
    return std::nullopt;
  }
  if (words.front() == "ignore-file") {
    statement = {};
  } else if (!statement) {
    statement = comment;
  }
  return Suppression{comment, statement, {words.begin() + 1, words.end()}};
}

}  // namespace trainplan
