#pragma once

#include "input/document/yaml.hpp"
#include "input/shell/traced_text.hpp"

namespace trainplan::document {

/// A scalar's value with the place of each byte, through quotes, escapes, folding and a block's indentation.
shell::Text traced_text_of(const Node& scalar);

}  // namespace trainplan::document
