#include "input/edit/slips.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/ascii.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/parse_rules.hpp"
#include "input/edit/lines.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan::edit {
namespace {

Location line_of(Location place) {
  return place.file->span(place.line_offset(), place.line_text().size());
}

/// Nowhere at the top of the file.
Location previous_line(Location line) {
  return line.offset == 0 ? Location() : line_of(line.file->span(line.offset - 1, 0));
}

/// The empty lines that follow a line.
Location empty_lines_after(Location line) {
  const std::string_view text = line.file->text;
  const std::size_t start = Surroundings(line).whole_lines().end();
  const std::size_t next = text.find_first_not_of(" \t\r\n", start);
  return between(line, start, next == std::string_view::npos ? start : line.file->span(next, 0).line_offset());
}

std::optional<Fix> joined_lines(Location last) {
  const Surroundings around(last);
  if (!around.rest().empty()) {
    return std::nullopt;
  }
  const TextEdit closing_gap{empty_lines_after(line_of(last)), ""};
  if (last.text() == "\\") {
    return Fix{"remove the empty line", true, {closing_gap}};
  }
  Fix fix{"add ` \\` at the end of the line", true, {{around.after, " \\"}}};
  if (closing_gap.where.length > 0) {
    fix.edits.push_back(closing_gap);
  }
  return fix;
}

/// `replaced` holds the comment, and becomes `left` unless it has the line to itself.
Fix comment_moved(Location comment, Location replaced, std::string_view left, Location command) {
  const Surroundings around(replaced);
  const bool is_whole_line = around.starts_line() && around.rest().empty();
  return {
    "move the comment above the command",
    true,
    {line_above_command(command, trim(comment.text())),
     is_whole_line ? TextEdit{around.whole_lines(), ""} : TextEdit{around.with_blanks_before(), std::string(left)}}};
}

std::optional<Fix> comment_out_of_quotes(Location comment) {
  const auto opens_quotes = [](std::string_view text) {
    return std::ranges::count(text, '"') % 2 == 1 || (!contains(text, "#") && std::ranges::count(text, '\'') % 2 == 1);
  };
  Location opening = Surroundings(comment).before;
  while (opening && !opens_quotes(opening.text())) {
    opening = previous_line(opening);
  }
  // Such a comment holds the end of the quotes.
  if (!opening || comment.text().find_first_of("\"'") != std::string_view::npos) {
    return std::nullopt;
  }
  return comment_moved(comment, comment, comment.text().ends_with('\\') ? " \\" : "", opening);
}

/// The place runs from the backslash to the end of its line.
Fix backslash_mended(Location place) {
  if (place.length == 1) {
    return {"remove the backslash", true, {{Surroundings(place).with_blanks_before(), ""}}};
  }
  if (const std::size_t sign = place.text().find('#'); sign != std::string_view::npos) {
    return comment_moved(between(place, place.offset + sign, place.end()), place, " \\", place);
  }
  return {"end the line with the backslash", true, {{place, "\\"}}};
}

/// Nothing if other characters beyond ASCII stand among them, since wide punctuation may then be meant.
std::vector<TextEdit> retyping_of(Location place, bool is_in_document) {
  const std::string_view text = place.text().substr(0, place.text().find(" #"));
  const auto pasted = find_pasted_character(text);
  if (!pasted || !is_ascii(pasted->retyped) || contains(text, "\r")) {
    return {};
  }
  std::vector<TextEdit> edits;
  std::size_t last_end = 0;
  char last_meant = ' ';
  for (const Lookalike& lookalike : find_lookalikes(text)) {
    const char before = lookalike.offset == last_end ? last_meant : text[lookalike.offset - 1];
    last_end = lookalike.offset + lookalike.size;
    last_meant = lookalike.meant != 0 ? lookalike.meant : before;
    const char after = last_end < text.size() ? text[last_end] : ' ';
    std::string meant(lookalike.meant != 0 ? 1 : 0, lookalike.meant);
    // Editors turn the two hyphens that start a flag into one long dash.
    if (meant == "-" && contains(" \t\"'(", {&before, 1}) && is_lower(after)) {
      meant = "--";
    } else if (meant == ":" && is_in_document && !is_white_space(after) &&
               !contains(text.substr(0, lookalike.offset), ":") &&
               place.offset <= place.line_offset() + Surroundings(place).indent().size()) {
      meant = ": ";
    }
    edits.push_back({place.file->span(place.offset + lookalike.offset, lookalike.size), meant});
  }
  return edits;
}

std::optional<Fix> retyped(const Diagnostic& finding, bool is_in_document) {
  const bool is_syntax = finding.rule == &shell::k_pasted_shell_syntax;
  // A value that is merely doubtful may name a file that really has the character.
  Fix fix{"retype it in ASCII", is_syntax || finding.severity == Severity::error};
  std::vector<Label> labels{finding.primary};
  if (is_syntax) {
    labels.insert(labels.end(), finding.related.begin(), finding.related.end());
  }
  for (const Label& label : labels) {
    // Such a finding points at the first look-alike of each line, and quotes come in pairs.
    std::vector<TextEdit> edits = is_syntax ? retyping_of(line_of(label.where), false) : std::vector<TextEdit>();
    edits = edits.empty() ? retyping_of(label.where, is_in_document) : edits;
    fix.edits.insert(fix.edits.end(), edits.begin(), edits.end());
  }
  return fix.edits.empty() ? std::nullopt : std::optional(fix);
}

}  // namespace

TextEdit line_above_command(Location place, std::string_view line) {
  Location first = line_of(place);
  for (Location above = previous_line(first);
       above && above.text().ends_with('\\') && !trim(above.text()).starts_with('#'); above = previous_line(first)) {
    first = above;
  }
  const Surroundings around(first.file->span(first.offset + first.length - trim(first.text()).size(), 0));
  return {first.file->span(first.offset, 0), fmt::format("{}{}{}", around.indent(), line, around.line_break())};
}

std::optional<Fix> repair_of(const Diagnostic& finding, bool is_in_document) {
  const Location& place = finding.primary.where;
  const RuleInfo* rule = finding.rule;
  if (!place) {
    return std::nullopt;
  }
  if (rule == &shell::k_lost_backslash) {
    return joined_lines(place);
  }
  if (rule == &shell::k_stray_backslash) {
    return backslash_mended(place);
  }
  if (rule == &shell::k_comment_ends_command && place.length > 1) {
    return comment_moved(place, place, " \\", place);
  }
  if (rule == &shell::k_comment_in_quotes) {
    return comment_out_of_quotes(place);
  }
  const bool may_be_pasted = rule == &shell::k_pasted_shell_syntax || rule == &parse_rules::k_pasted_character ||
                             rule == &parse_rules::k_unknown_flag || rule == &parse_rules::k_stray_word ||
                             rule == &parse_rules::k_invalid_value || rule == &parse_rules::k_invalid_choice;
  return may_be_pasted ? retyped(finding, is_in_document) : std::nullopt;
}

}  // namespace trainplan::edit
