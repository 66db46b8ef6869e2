#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "input/shell/trace.hpp"

namespace trainplan::shell {

/// Stands for $BASH_SOURCE in code that has been taken out of its file.
constexpr std::string_view k_script_path_variable = "trainplan_script";

/// The text of a span, without its comments.
std::string code_in(const Script& script, Span span);
/// A command as it was written, followed by `suffix` and then by its here-documents.
std::string code_of(const Script& script, const Command& command, std::string_view suffix = "");
/// Adds every word of the code that could be the name of a variable or function.
void add_names_in(std::string_view code, Names& names);
/// How many times bash would expand that variable in the code, leaving out here-documents and backquotes.
std::size_t count_expansions(std::string_view code, std::string_view name);
/// Such as `<master_ip>`, which bash cannot run. Empty if the code has none.
std::string first_placeholder(std::string_view code);
/// The letters of the options on its `#!` line that can change the job: `l` for `#!/bin/bash -l`.
std::string interpreter_options(const Script& script);

}  // namespace trainplan::shell
