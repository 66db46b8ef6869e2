#pragma once

#include <optional>
#include <span>

#include "flags/argparse.hpp"
#include "flags/convert.hpp"
#include "flags/hidden_flag.hpp"

/// Words the findings of the argument parser, with the likeliest cause of each.
namespace trainplan::parse_faults {

/// `meant` is what FlagSet::meant_by gives.
Diagnostic unknown_flag(const Word& word, const FlagSet& flags, std::string_view meant);
Diagnostic missing_value(const FlagSpec& spec, const Word& word, const Word* next);
/// `previous` is the flag before the words, if there is one.
Diagnostic too_few_values(const FlagSpec& spec, const Word& word, std::size_t given);
Diagnostic stray_words(std::span<const Word> words, const FlagSpec* previous);
Diagnostic value_on_switch(const FlagSpec& spec, const Word& word);
Diagnostic bad_value(const FlagSpec& spec, const Word& word, std::string_view text, Conversion::Fault fault);
/// For a value of `owner` in which a look-alike dash or space hides another flag.
Diagnostic swallowed_flag(std::string_view owner, const Word& word, const HiddenFlag& hidden);
/// For a text that the parser takes, although it holds a look-alike that was not meant.
std::optional<Diagnostic> mistyped_value(const FlagSpec& spec, const Word& word, std::string_view text);
Diagnostic false_read_as_true(const FlagSpec& spec, const Word& word, std::string_view text);
Diagnostic repeated(const Occurrence& first, const Value& first_value, const Occurrence& last, const Value& last_value);

}  // namespace trainplan::parse_faults
