#pragma once

#include "input/shell/launch/words.hpp"

namespace trainplan::shell {

/// Notes text that is left for the user to replace, such as "your data path", and marks its words as reported.
void find_placeholders(const Start& start, Draft& draft);

}  // namespace trainplan::shell
