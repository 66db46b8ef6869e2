#pragma once

#include <memory>

#include "input/edit/editor.hpp"

namespace trainplan::edit {

/// For flags that are written as shell words: in a script, in a flag file, or after `--`.
std::unique_ptr<Editor> word_editor();

}  // namespace trainplan::edit
