#pragma once

#include <span>

#include "base/diagnostic.hpp"

/// What can go wrong while the command line is read.
namespace trainplan::parse_rules {

extern const RuleInfo k_unknown_flag;
extern const RuleInfo k_missing_value;
extern const RuleInfo k_stray_word;
extern const RuleInfo k_invalid_value;
extern const RuleInfo k_invalid_choice;
extern const RuleInfo k_value_too_large;
extern const RuleInfo k_false_read_as_true;
extern const RuleInfo k_flag_repeated;
extern const RuleInfo k_help_requested;
/// The readers of configs raise it too, and it is listed with their rules.
extern const RuleInfo k_pasted_character;

std::span<const RuleInfo* const> all();

}  // namespace trainplan::parse_rules
