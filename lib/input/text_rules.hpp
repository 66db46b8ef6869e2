#pragma once

#include <span>

#include "base/diagnostic.hpp"
#include "flags/parse_rules.hpp"

/// What can be wrong with the text of a config or a flag file, and with the way that a script was saved.
namespace trainplan::text_rules {

extern const RuleInfo k_config_syntax;
extern const RuleInfo k_config_too_large;
extern const RuleInfo k_several_documents;
extern const RuleInfo k_duplicate_key;
extern const RuleInfo k_empty_value;
extern const RuleInfo k_wrong_value_shape;
extern const RuleInfo k_command_in_value;
extern const RuleInfo k_key_is_attribute;
extern const RuleInfo k_false_has_no_effect;
extern const RuleInfo k_invalid_setting;
extern const RuleInfo k_base_unreadable;
extern const RuleInfo k_manifest_value_unquoted;
extern const RuleInfo k_too_few_replicas;
using parse_rules::k_pasted_character;
extern const RuleInfo k_value_not_utf8;
extern const RuleInfo k_script_encoding;

std::span<const RuleInfo* const> all();

}  // namespace trainplan::text_rules
