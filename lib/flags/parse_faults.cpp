#include "flags/parse_faults.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/ascii.hpp"
#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/parse_rules.hpp"

namespace trainplan::parse_faults {
namespace {

Diagnostic about(const RuleInfo& rule, const Word& word, std::string_view spelling, std::string message) {
  Diagnostic finding(rule, word.origin(), std::move(message));
  if (!spelling.empty()) {
    finding.flags.emplace_back(spelling);
  }
  if (word.defined && word.where && word.defined != word.where) {
    finding.related.push_back({word.where, "used here"});
  }
  return finding;
}

/// Characters that came with pasted text look right and are not, so they are the cause to name.
bool blame_pasted_text(Diagnostic& finding, std::string_view text) {
  const auto pasted = find_pasted_character(text);
  if (pasted) {
    finding.help = fmt::format("it holds {}; retype it as `{}`", pasted->description, abridged(pasted->retyped));
  }
  return pasted.has_value();
}

/// Whether a feature's own validator splits the value, and meets a look-alike in the place of a separator.
bool breaks_list(const FlagSpec& spec, std::string_view text) {
  const auto is_punctuation = [](const Lookalike& lookalike) { return contains(",;:-[]", {&lookalike.meant, 1}); };
  return is_one_of(spec.spelling,
                   "--noop-layers --num-layer-list --compress-activation --hccl-group-buffer "
                   "--pipeline-num-transformer-layers") &&
         std::ranges::any_of(find_lookalikes(text), is_punctuation);
}

}  // namespace

Diagnostic unknown_flag(const Word& word, const FlagSet& flags, std::string_view meant) {
  const std::string_view spelling = spelling_in(word);
  const Stack& stack = flags.stack();
  if (spelling == "-h" || spelling == "--help") {
    return about(parse_rules::k_help_requested, word, "--help", "the job would print its usage and end");
  }
  Diagnostic finding = about(parse_rules::k_unknown_flag, word, spelling,
                             fmt::format("{} {} has no flag {}", stack.title, stack.version, abridged(spelling)));
  if (const StackSet elsewhere = stacks_spelling(spelling); elsewhere != 0) {
    finding.notes.push_back(fmt::format("it is a flag of {}", names_of(elsewhere, &Stack::title)));
    finding.meant = meant;
    finding.help = meant.empty() ? "" : fmt::format("this release calls it {}", meant);
  } else if (!blame_pasted_text(finding, spelling) && !meant.empty()) {
    finding.help = fmt::format("did you mean {}?", meant);
    finding.meant = meant;
  }
  return finding;
}

Diagnostic missing_value(const FlagSpec& spec, const Word& word, const Word* next) {
  Diagnostic finding = about(parse_rules::k_missing_value, word, spec.spelling,
                             fmt::format("{} has no value; it takes {}", spec.spelling, describe(spec.kind)));
  if (next != nullptr && !next->text.starts_with("--")) {
    finding.related.push_back({next->origin(), "the parser takes this for a flag"});
    finding.help = fmt::format("write {}={}", spec.spelling, abridged(next->text));
  }
  return finding;
}

Diagnostic too_few_values(const FlagSpec& spec, const Word& word, std::size_t given) {
  return about(parse_rules::k_missing_value, word, spec.spelling,
               fmt::format("{} has {}; it takes {}", spec.spelling, counted(static_cast<long long>(given), "value"),
                           describe(spec.kind)));
}

Diagnostic stray_words(std::span<const Word> words, const FlagSpec* previous) {
  std::string text = words.front().text;
  for (const Word& word : words.subspan(1)) {
    text.append(" ").append(word.text);
  }
  std::string message = fmt::format("no flag takes '{}'", abridged(text));
  if (previous != nullptr) {
    message += fmt::format(": {} {}", previous->spelling,
                           previous->is_switch()          ? "is a switch"
                           : previous->fewest_words() > 1 ? fmt::format("takes {}", describe(previous->kind))
                                                          : "takes one value");
  }
  Diagnostic finding = about(parse_rules::k_stray_word, words.front(), previous != nullptr ? previous->spelling : "",
                             message);
  const std::string lower = to_lower(text);
  if (blame_pasted_text(finding, words.front().text)) {
    return finding;
  }
  if (text.starts_with("--") && contains(words.front().text, " ")) {
    finding.help = "quotes make one word of these flags; remove the quotes";
  } else if (!specs_spelled("--" + words.front().text).empty()) {
    finding.help = fmt::format("did you mean --{}?", words.front().text);
    finding.meant = "--" + words.front().text;
  } else if (previous != nullptr && previous->is_switch() && (lower == "false" || lower == "0")) {
    finding.help = fmt::format("remove both words to leave {} off", previous->spelling);
  } else if (previous != nullptr && previous->is_switch()) {
    finding.help = fmt::format("write {} alone", previous->spelling);
  }
  return finding;
}

Diagnostic value_on_switch(const FlagSpec& spec, const Word& word) {
  Diagnostic finding = about(parse_rules::k_stray_word, word, spec.spelling,
                             fmt::format("{} is a switch and takes no value", spec.spelling));
  finding.help = fmt::format("write {} alone, or leave it out", spec.spelling);
  return finding;
}

Diagnostic bad_value(const FlagSpec& spec, const Word& word, std::string_view text, Conversion::Fault fault) {
  if (fault == Conversion::Fault::too_large) {
    return about(parse_rules::k_value_too_large, word, spec.spelling,
                 fmt::format("{} {} is larger than any job can use", spec.spelling, abridged(text)));
  }
  const auto choices = split_words(spec.choices);
  const bool has_choices = fault == Conversion::Fault::not_a_choice;
  const std::string wanted = has_choices ? join_prose(std::vector<std::string>(choices.begin(), choices.end()), "or")
                                         : std::string(describe(spec.kind));
  Diagnostic finding = about(has_choices ? parse_rules::k_invalid_choice : parse_rules::k_invalid_value, word,
                             spec.spelling,
                             fmt::format("{} takes {}, not '{}'", spec.spelling, wanted, abridged(text)));
  if (blame_pasted_text(finding, text)) {
    return finding;
  }
  const auto recased = std::ranges::find_if(
    choices, [&](std::string_view choice) { return equals_ignoring_case(choice, text); });
  const std::string_view meant = recased != choices.end() ? *recased : nearest(text, choices);
  const auto number = parse_python_float(text);
  if (has_choices && !meant.empty() && spec.kind != Kind::Int) {
    finding.help = fmt::format("did you mean {}?", meant);
    finding.meant = meant;
  } else if (!has_choices && number && std::abs(*number) < 1e18 && *number == std::floor(*number)) {
    finding.meant = std::to_string(static_cast<std::int64_t>(*number));
    finding.help = "write " + finding.meant;
  } else if (spec.is_list() && contains(text, ",")) {
    finding.help = "put blanks between the items, not commas";
  }
  StackSet allowing = 0;
  for (const FlagSpec* other : specs_spelled(spec.spelling)) {
    allowing |= has_choices && convert_word(*other, text).fault == Conversion::Fault::none ? other->stacks : 0;
  }
  if (allowing != 0) {
    finding.notes.push_back(fmt::format("'{}' is a choice on {}", text, names_of(allowing, &Stack::title)));
  }
  return finding;
}

Diagnostic swallowed_flag(std::string_view owner, const Word& word, const HiddenFlag& hidden) {
  Diagnostic finding = about(
    parse_rules::k_pasted_character, word, hidden.spelling,
    fmt::format("{} makes {} part of the value of {}", hidden.cause, hidden.spelling, abridged(owner)));
  finding.help = "retype it in ASCII";
  return finding;
}

std::optional<Diagnostic> mistyped_value(const FlagSpec& spec, const Word& word, std::string_view text) {
  const bool is_text = spec.kind == Kind::Text || spec.kind == Kind::Texts || spec.kind == Kind::TextsOrNone;
  const auto pasted = is_text ? find_mistyped_character(text) : std::nullopt;
  if (!pasted) {
    return std::nullopt;
  }
  Diagnostic finding = about(parse_rules::k_pasted_character, word, spec.spelling,
                             fmt::format("the value of {} holds {}", spec.spelling, pasted->description));
  finding.severity = breaks_list(spec, text) ? Severity::error : Severity::warning;
  // The retyped value is not shown, because the report would no longer know it for a secret.
  finding.help = "retype it in ASCII";
  return finding;
}

Diagnostic false_read_as_true(const FlagSpec& spec, const Word& word, std::string_view text) {
  Diagnostic finding = about(parse_rules::k_false_read_as_true, word, spec.spelling,
                             fmt::format("{} {} turns the option on", spec.spelling, text));
  finding.help = fmt::format("remove {}", spec.spelling);
  return finding;
}

Diagnostic repeated(const Occurrence& first, const Value& first_value, const Occurrence& last,
                    const Value& last_value) {
  const std::string_view spelling = last.spec->spelling;
  Diagnostic finding(parse_rules::k_flag_repeated, last.words.front().origin(),
                     fmt::format("{} is given twice, and {} replaces {}", spelling, abridged(last_value.to_string()),
                                 abridged(first_value.to_string())));
  finding.flags.emplace_back(spelling);
  finding.primary.text = "this one counts";
  finding.related.push_back({first.words.front().origin(), "this one is ignored"});
  finding.help = "remove one of the two";
  // That is how a script overrides a file that it shares with others.
  if (first.words.front().origin().file != last.words.front().origin().file) {
    finding.severity = Severity::note;
    finding.help.clear();
  }
  return finding;
}

}  // namespace trainplan::parse_faults
