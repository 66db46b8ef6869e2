#include "input/document/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/ascii.hpp"
#include "base/encoding.hpp"
#include "base/limits.hpp"
#include "base/pasted_text.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {

Diagnostic finding_at(const RuleInfo& rule, Location where, std::string message, std::string help) {
  Diagnostic finding(rule, where, std::move(message));
  finding.help = std::move(help);
  return finding;
}

void report(std::vector<Diagnostic>& findings, Diagnostic finding) {
  constexpr int k_most_of_one_kind = 50;
  const auto is_alike = [&](const Diagnostic& d) { return d.rule == finding.rule && d.severity == finding.severity; };
  if (std::ranges::count_if(findings, is_alike) < k_most_of_one_kind) {
    findings.push_back(std::move(finding));
  }
}

void check_word_count(std::size_t count, Location where) {
  if (count > limits::k_words) {
    throw Refusal{finding_at(text_rules::k_config_too_large, where,
                             "the job has more than the limit of " + counted(limits::k_words, "word"))};
  }
}

void check_encoding(std::string_view text, Location where, Launch& launch) {
  if (!is_valid_utf8(text) || contains(text, "\uFFFD")) {
    report(launch.diagnostics,
           finding_at(text_rules::k_value_not_utf8, where, "this text is not UTF-8; it may have been saved as GBK",
                      "save the file as UTF-8, and retype any character that is still garbled"));
  }
}

void check_commands(std::string_view text, const Word& word, Launch& launch) {
  const bool has_command = contains(replace_all(text, "$$(", ""), "$(") || std::ranges::count(text, '`') == 2;
  if (has_command && (word.is_known() || !contains(word.needs, "$("))) {
    report(launch.diagnostics,
           finding_at(text_rules::k_command_in_value, word.where,
                      "no shell reads this value, so the job gets the command's text and not its output",
                      "run the command before the job, put its output in a variable, and write `${NAME}` here"));
  }
}

std::string retyping_help(std::string_view text) {
  const auto pasted = find_pasted_character(text);
  return pasted ? fmt::format("it holds {}; retype it", pasted->description) : "";
}

std::optional<Diagnostic> pasted_in_value(const Node& key, const Node& value) {
  const auto pasted = find_pasted_character(value.text);
  if (!pasted || value.text.starts_with('<')) {
    return std::nullopt;
  }
  // After a pasted space, YAML takes a comment for more of the value.
  const std::string_view meant = trim(
    std::string_view(pasted->retyped).substr(0, value.is_quoted ? std::string_view::npos : pasted->retyped.find(" #")));
  if (!is_ascii(meant)) {
    return std::nullopt;
  }
  const bool is_secret = is_secret_name(key.text) && !flag_for_key(key.text, {});
  Diagnostic finding = finding_at(text_rules::k_pasted_character, value.where,
                                  fmt::format("the value of `{}` holds {}", abridged(key.text), pasted->description),
                                  is_secret ? "retype it" : fmt::format("retype it as `{}`", abridged(meant)));
  finding.severity = Severity::warning;
  return finding;
}

}  // namespace trainplan::document
