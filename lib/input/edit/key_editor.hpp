#pragma once

#include <memory>

#include "input/edit/editor.hpp"

namespace trainplan::edit {

/// For flags that are the keys of a launch's YAML or JSON files, in any dialect.
std::unique_ptr<Editor> key_editor(const Launch& launch);

}  // namespace trainplan::edit
