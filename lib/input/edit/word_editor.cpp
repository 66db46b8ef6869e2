#include "input/edit/word_editor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "input/edit/lines.hpp"

namespace trainplan::edit {
namespace {

bool is_quote(char c) {
  return c == '"' || c == '\'';
}

char character_before(Location place) {
  return place.offset == 0 ? '\n' : place.file->text[place.offset - 1];
}

char character_after(Location place) {
  return place.file->text[place.end()];
}

/// The quote that stands on both sides of a place, or 0.
char quote_around(Location place) {
  return is_quote(character_before(place)) && character_before(place) == character_after(place) ? character_after(place)
                                                                                                : '\0';
}

Location with_quotes(Location place) {
  return quote_around(place) != 0 ? between(place, place.offset - 1, place.end() + 1) : place;
}

Location without_quotes(Location place) {
  const Location inner = place.length < 2 ? place : between(place, place.offset + 1, place.end() - 1);
  return place.length >= 2 && quote_around(inner) != 0 ? inner : place;
}

/// A script's words have the places of their content, so `--name="a b"` lacks its last quote.
Location with_quotes_closed(Location place) {
  for (const char quote : {'"', '\''}) {
    if (std::ranges::count(place.text(), quote) % 2 == 1) {
      place = character_after(place) == quote    ? between(place, place.offset, place.end() + 1)
              : character_before(place) == quote ? between(place, place.offset - 1, place.end())
                                                 : place;
    }
  }
  return place;
}

/// The text of some words, without quotes around the whole. Nowhere unless they were written one after the other.
Location span_of(std::span<const Word> words, Location Word::* place) {
  Location whole = words.front().*place;
  for (const Word& word : words.subspan(1)) {
    const Location& next = word.*place;
    if (!whole || next.file != whole.file || next.end() < whole.end()) {
      return {};
    }
    // The words of one variable share its place.
    const std::string_view gap = between(whole, whole.end(), std::max<std::size_t>(whole.end(), next.offset)).text();
    if (gap.find_first_not_of(" \t\r\n\\\"'") != std::string_view::npos) {
      return {};
    }
    whole = between(whole, whole.offset, next.end());
  }
  return whole ? without_quotes(with_quotes_closed(whole)) : whole;
}

bool has_attached_value(const Word& flag) {
  return contains(flag.text, "=");
}

/// Where a flag's values stand among the flags.
Location place_of_values(Given given) {
  if (given.size() > 1) {
    return span_of(given.subspan(1), &Word::where);
  }
  const Location word = span_of(given, &Word::where);
  const std::size_t sign = word ? word.text().find('=') : std::string_view::npos;
  return sign == std::string_view::npos ? Location{}
                                        : without_quotes(between(word, word.offset + sign + 1, word.end()));
}

/// The NAME of text that is nothing but `$NAME` or `${NAME}`.
std::string_view variable_in(std::string_view text) {
  const bool is_braced = text.starts_with("${") && text.ends_with('}');
  const std::string_view name = is_braced ? text.substr(2, text.size() - 3) : text.substr(text.empty() ? 0 : 1);
  return text.starts_with('$') && is_variable_name(name) ? name : "";
}

/// The `$OTHER` of the last `NAME=$OTHER` in a part of a script.
Location alias_in(Location part, std::string_view name) {
  const std::string assignment = fmt::format("{}=", name);
  const std::string_view text = part.text();
  for (std::size_t at = text.rfind(assignment); at != std::string_view::npos;
       at = text.substr(0, at).rfind(assignment)) {
    if (at > 0 && !is_white_space(text[at - 1]) && text[at - 1] != ';') {
      continue;
    }
    const std::size_t begin = at + assignment.size();
    const std::size_t end = std::min(text.find_first_of(" \t\r\n;", begin), text.size());
    const Location value = without_quotes(between(part, part.offset + begin, part.offset + end));
    if (variable_in(value.text()).empty()) {
      continue;
    }
    const Location before = Surroundings(value).before;
    const std::size_t comment = before.text().find('#');
    if (comment == std::string_view::npos) {
      return value;
    }
    at = std::min(at, before.offset + comment - part.offset);
  }
  return {};
}

std::string quoted_words(std::span<const std::string> words) {
  std::vector<std::string> quoted;
  quoted.reserve(words.size());
  for (const std::string& word : words) {
    quoted.push_back(shell_quote(word));
  }
  return join(quoted, " ");
}

/// Quotes that a value needs in a command would be a part of it inside a quoted block, so both are offered.
void offer_values(Location place, std::string_view bare, std::string_view quoted, Revision revision,
                  Revisions& revisions) {
  std::vector<TextEdit> edits{{with_quotes(place), std::string(quoted)}, {place, std::string(bare)}};
  if (quote_around(place) != 0) {
    std::ranges::reverse(edits);
  } else if (bare == quoted) {
    edits.pop_back();
  }
  for (TextEdit& edit : edits) {
    revision.edits = {std::move(edit)};
    revisions.push_back(revision);
  }
}

/// The backslash, with the blanks in front of it, that continues the line before a piece. Nowhere if there is none.
Location backslash_before(const Surroundings& around) {
  std::string_view above = between(around.piece, 0, around.before.offset).text();
  above.remove_suffix(above.ends_with("\r\n") ? 2 : above.empty() ? 0 : 1);
  return above.ends_with('\\') ? Surroundings(around.piece.file->span(above.size() - 1, 1)).with_blanks_before()
                               : Location{};
}

/// What goes with some words, so that no empty line, doubled blank or loose backslash is left.
Location extent_of_removal(Location words) {
  const Surroundings around(words);
  if (around.starts_line() && (around.rest().empty() || around.rest() == "\\")) {
    const Location backslash = around.rest().empty() ? backslash_before(around) : Location{};
    return backslash ? between(words, backslash.offset, around.after.end()) : around.whole_lines();
  }
  if (!around.starts_line()) {
    return is_white_space(character_before(words)) ? around.with_blanks_before() : around.with_blanks_after();
  }
  // The closing quote or bracket of a block moves up to the flag before.
  const bool closes_block = is_quote(character_after(words)) || character_after(words) == ')';
  if (const Location backslash = backslash_before(around); backslash && closes_block) {
    return between(words, backslash.offset, words.end());
  }
  return around.with_blanks_after();
}

/// On a line of its own if the neighbour has one, and else beside it.
TextEdit insertion_after(Location neighbour, std::string_view words) {
  const Surroundings around(neighbour);
  const Location end = neighbour.file->span(neighbour.end(), 0);
  const Location line_end = neighbour.file->span(around.after.end(), 0);
  const std::string line = fmt::format("{}{}{}", around.line_break(), around.indent(), words);
  const bool has_comment = around.rest().starts_with('#');
  if (!around.starts_line() || (!has_comment && contains(around.rest(), "--"))) {
    return {end, fmt::format(" {}", words)};
  }
  if (around.rest() == "\\") {
    return {line_end, line + " \\"};
  }
  if (backslash_before(around)) {
    return {end, " \\" + line};
  }
  return {has_comment || around.rest().empty() ? line_end : end, line};
}

/// Quotes around a flag are either its own, as in `("--a" "--b")`, or those of a block that holds nothing else.
std::vector<Location> readings_of(Location words) {
  if (quote_around(words) == 0) {
    return {words};
  }
  return character_before(with_quotes(words)) == '=' ? std::vector{words} : std::vector{with_quotes(words), words};
}

class WordEditor final : public Editor {
public:
  Revisions set(Given given, const Setting& setting) const override {
    const Location use = place_of_values(given);
    const Given values = given.size() > 1 ? given.subspan(1) : given;
    const std::string bare = join(setting.values, " ");
    const std::string title = "set " + as_typed(setting);
    const auto by_variable = [&](std::string_view name) {
      return Revision{.title = name.empty() ? title : fmt::format("set {}={}", name, shell_quote(bare)),
                      .variable = std::string(name)};
    };
    Revisions revisions;
    const Location defined = span_of(values, &Word::defined);
    // A flag may borrow the cluster's size, which stays what its name says.
    if (defined && !is_one_of(values.front().variable, "WORLD_SIZE NNODES NUM_NODES GPUS_PER_NODE NPUS_PER_NODE")) {
      offer_values(defined, bare, shell_quote(bare), by_variable(values.front().variable), revisions);
    }
    if (!use) {
      return revisions;
    }
    // With `TP=$GPUS`, the value is that of GPUS, and TP may still be this flag's alone.
    if (const std::string_view name = variable_in(use.text()); defined && !name.empty()) {
      Location alias = alias_in(between(use, 0, use.offset), name);
      alias = alias ? alias : alias_in(between(defined, 0, defined.file->text.size()), name);
      if (alias && name != values.front().variable) {
        offer_values(alias, bare, shell_quote(bare), by_variable(name), revisions);
      }
    }
    // The finding points at the variable's value, so the title says where the flag is.
    const std::string place = defined && defined.file != use.file ? fmt::format("at {}:{}", use.file->path, use.line())
                                                                  : fmt::format("on line {}", use.line());
    const bool replaces_variable = !variable_in(use.text()).empty();
    offer_values(use, bare, quoted_words(setting.values),
                 {replaces_variable ? fmt::format("{} in place of {} {}", title, use.text(), place) : title},
                 revisions);
    return revisions;
  }

  Revisions add(const Setting& setting, Given neighbour) const override {
    const Location place = span_of(neighbour, &Word::where);
    if (!place) {
      return {};
    }
    std::vector<std::string> words{std::string(setting.spelling)};
    if (setting.values.size() == 1 && (has_attached_value(neighbour.front()) || setting.values[0].starts_with('-'))) {
      words.front().append("=").append(setting.values.front());
    } else {
      words.insert(words.end(), setting.values.begin(), setting.values.end());
    }
    Revisions revisions;
    const auto offer = [&](Location after, std::string_view text) {
      revisions.push_back({"add " + as_typed(setting), {insertion_after(after, text)}});
    };
    for (const Location& reading : readings_of(place)) {
      if (const char quote = quote_around(without_quotes(neighbour.front().where));
          quote != 0 && reading.offset < without_quotes(neighbour.front().where).offset) {
        offer(reading, fmt::format("{0}{1}{0}", quote, join(words, fmt::format("{0} {0}", quote))));
        continue;
      }
      offer(reading, quoted_words(words));
      if (quoted_words(words) != join(words, " ")) {
        offer(reading, join(words, " "));
      }
    }
    return revisions;
  }

  Revisions remove(Given given) const override {
    const Location place = span_of(given, &Word::where);
    Revisions revisions;
    for (const Location& reading : place ? readings_of(place) : std::vector<Location>()) {
      revisions.push_back({fmt::format("remove {}", spelling_in(given.front())), {{extent_of_removal(reading), ""}}});
    }
    return revisions;
  }

  Revisions respell(const Word& flag, std::string_view spelling) const override {
    const std::string_view typed = spelling_in(flag);
    const Location word = without_quotes(flag.where);
    if (!word.text().starts_with(typed)) {
      return {};
    }
    return {{fmt::format("write {}", spelling), {{word.file->span(word.offset, typed.size()), std::string(spelling)}}}};
  }
};

}  // namespace

std::unique_ptr<Editor> word_editor() {
  return std::make_unique<WordEditor>();
}

}  // namespace trainplan::edit
