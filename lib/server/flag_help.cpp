#include "server/flag_help.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "flags/keys.hpp"
#include "flags/summary.hpp"
#include "report/common/redactor.hpp"
#include "report/reference/facts.hpp"

namespace trainplan::server {
namespace {

constexpr int k_property_item = 10;
constexpr int k_choice_item = 20;

/// The name or value at an offset. It is read from the text alone, so it is found in quotes and in broken syntax too.
struct Token {
  Token(std::string_view all, std::size_t offset) : start(offset), end(offset) {
    const auto belongs = [](char c) { return is_name_character(c) || c == '-'; };
    for (; start > 0 && belongs(all[start - 1]); --start) {
    }
    for (; end < all.size() && belongs(all[end]); ++end) {
    }
    text = all.substr(start, end - start);
    before = all.substr(0, start);
    before.remove_prefix(before.rfind('\n') + 1);
  }

  std::size_t start;
  std::size_t end;
  std::string_view text;
  /// The rest of its line.
  std::string_view before;
};

bool is_where_keys_are(const Document& document, const Token& token) {
  return document.spelling == Launch::Spelling::keys &&
         token.before.find_first_not_of(" \t\"'") == std::string_view::npos;
}

const FlagSpec* flag_named_by(const Document& document, const Token& token) {
  const FlagSet& flags = document.setup->flags();
  return token.text.starts_with("--")                                ? flags.find(token.text)
         : is_where_keys_are(document, token) && !token.text.empty() ? flags.find(spelling_for_key(token.text))
                                                                     : nullptr;
}

/// The flag whose first value the token is, or null.
const FlagSpec* flag_before(const Document& document, const Token& token) {
  const std::size_t end = token.before.find_last_not_of(" \t=:\"'");
  if (end == std::string_view::npos || token.text.starts_with('-')) {
    return nullptr;
  }
  return flag_named_by(document, Token(document.text, token.start - token.before.size() + end));
}

std::string value_in(const Checked& checked, const FlagSpec& spec) {
  const FlagSpec* own = checked.job->setup->flags().find(spec.spelling);
  if (own == nullptr || own->flag.index >= checked.resolution.validated.size()) {
    return {};
  }
  const auto shown = [&](const Value& value) {
    return value.is_unknown() ? "not known"
                              : printable(abridged(Redactor(*checked.job->launch).text(value.to_string()), 200));
  };
  const Value& given = checked.job->arguments.values[own->flag.index];
  const Value& settled = checked.resolution.validated[own->flag.index];
  return fmt::format("In this job, {} is {}{}.", own->attribute, shown(settled),
                     given == settled || settled.is_unknown() ? "" : ", which the stack makes of " + shown(given));
}

std::vector<std::string> description_of(const Document& document, const FlagSpec& spec) {
  const std::string_view summary = summary_of(spec.spelling);
  std::vector<std::string> lines{
    fmt::format("{}: {}", printable(spec.spelling), summary.empty() ? "a flag of your own code" : summary)};
  for (const auto& [type, stacks] : facts::types_of(specs_spelled(spec.spelling))) {
    lines.push_back(fmt::format("On {}: {}.", facts::stack_names(stacks), type));
  }
  for (const Checked& checked : document.verdict->launches) {
    if (std::string value = value_in(checked, spec); !value.empty() && std::ranges::count(lines, value) == 0) {
      lines.push_back(std::move(value));
    }
  }
  return lines;
}

}  // namespace

void write_hover(JsonWriter& json, const Document& document, std::size_t offset) {
  const Token token(document.text, offset);
  const FlagSpec* spec = document.setup ? flag_named_by(document, token) : nullptr;
  spec = spec == nullptr && document.setup ? flag_before(document, token) : spec;
  if (spec == nullptr || token.text.empty()) {
    json.null();
    return;
  }
  // Plain text, since a value of the user's would be taken for markup.
  json.begin_object().key("contents").begin_object().field("kind", "plaintext");
  json.field("value", join(description_of(document, *spec), "\n")).end_object();
  write_range(json, document.text, token.start, token.end);
  json.end_object();
}

void write_completions(JsonWriter& json, const Document& document, std::size_t offset) {
  const Token token(document.text, offset);
  const std::string_view typed = token.text.substr(0, offset - token.start);
  // All items replace the same text, and finding its line for each would take long.
  const Position start = position_at(document.text, token.start);
  const Position end = position_at(document.text, token.end);
  const auto offer = [&](std::string_view label, int kind, std::string_view detail) {
    json.begin_object()
      .field("label", label)
      .field("kind", kind)
      .field("detail", detail)
      .key("textEdit")
      .begin_object();
    write_range(json, start, end);
    json.field("newText", label).end_object().end_object();
  };
  json.begin_object().field("isIncomplete", true).key("items").begin_array();
  const bool is_key = !typed.starts_with('-') && is_where_keys_are(document, token);
  if (!document.setup || contains(token.before, "#")) {
    json.end_array().end_object();
    return;
  }
  if (is_key || typed.starts_with("--")) {
    const std::string part = spelling_for_key(typed).substr(2);
    for (const FlagSpec* spec : document.setup->flags().all_specs()) {
      if (contains(replace_all(spec->spelling, "_", "-"), part)) {
        offer(is_key ? key_for_spelling(spec->spelling) : spec->spelling, k_property_item, summary_of(spec->spelling));
      }
    }
  } else if (const FlagSpec* spec = flag_before(document, token)) {
    const bool takes_truth = spec->is_switch() && document.spelling == Launch::Spelling::keys;
    for (const std::string_view choice : split_words(takes_truth ? "true false" : spec->choices)) {
      offer(choice, k_choice_item, spec->default_text != nullptr && choice == spec->default_text ? "the default" : "");
    }
  }
  json.end_array().end_object();
}

}  // namespace trainplan::server
