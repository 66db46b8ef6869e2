#pragma once

#include "base/diagnostic.hpp"

/// What can be wrong with the text of a script.
namespace trainplan::shell {

extern const RuleInfo k_shell_syntax;
extern const RuleInfo k_crlf_line_ends;
extern const RuleInfo k_pasted_shell_syntax;
extern const RuleInfo k_lost_backslash;
extern const RuleInfo k_stray_backslash;
extern const RuleInfo k_comment_ends_command;
extern const RuleInfo k_comment_in_quotes;
extern const RuleInfo k_bad_arithmetic;
extern const RuleInfo k_variable_never_set;
extern const RuleInfo k_launcher_options_lost;
extern const RuleInfo k_flags_never_passed;
extern const RuleInfo k_unfilled_placeholder;
extern const RuleInfo k_default_assumed;
extern const RuleInfo k_sourced_file_unread;

}  // namespace trainplan::shell
