#pragma once

#include "input/shell/launch/words.hpp"

namespace trainplan::shell {

/// Reports the words that reach a launch by mistake, and marks them so that the flag parser says nothing more.
void find_word_mistakes(const Start& start, Draft& draft);

}  // namespace trainplan::shell
