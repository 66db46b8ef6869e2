#pragma once

#include <set>
#include <string>
#include <string_view>

#include "base/word.hpp"
#include "input/node_script.hpp"

namespace trainplan::document {

/// A word of a config for a shell, which expands the variables that were left open. It stops if one has no value,
/// unless that is `extended`, the variable that the word adds to. Their names join `inputs`. Throws Error for a word
/// that only a run of something else would show.
ShellText word_for_node(const Word& word, std::set<std::string>& inputs, std::string_view extended = {});

}  // namespace trainplan::document
