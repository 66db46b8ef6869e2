#pragma once

#include "input/launch.hpp"

namespace trainplan {

/// If a word of shell text has bytes beyond ASCII, marks it for the parser, and warns unless they are UTF-8.
void note_wide_text(Word& word, Launch& launch);
/// Does so for all that a script gives its job, and warns of look-alikes in its environment.
void note_wide_text(Launch& launch);

}  // namespace trainplan
