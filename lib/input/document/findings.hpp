#pragma once

#include <string>

#include "input/document/yaml.hpp"
#include "input/launch.hpp"

namespace trainplan::document {

/// Thrown where the text cannot be read any further. The launch then holds this finding alone.
struct Refusal {
  Diagnostic finding;
};

Diagnostic finding_at(const RuleInfo& rule, Location where, std::string message, std::string help = {});
/// Keeps the first few of each rule, because a generated file can repeat one mistake without end.
void report(std::vector<Diagnostic>& findings, Diagnostic finding);
/// Throws Refusal if a job would have more words than the limit.
void check_word_count(std::size_t count, Location where);
/// Warns if the text is not UTF-8.
void check_encoding(std::string_view text, Location where, Launch& launch);
/// Warns if the text, which gave `word`, holds a command that only a shell would run.
void check_commands(std::string_view text, const Word& word, Launch& launch);
/// Empty unless the text holds a pasted character.
std::string retyping_help(std::string_view text);
/// A warning, unless wide punctuation is meant: among other wide characters, or in a token such as <|user|>.
std::optional<Diagnostic> pasted_in_value(const Node& key, const Node& value);

}  // namespace trainplan::document
