#pragma once

#include "flags/keys.hpp"
#include "input/document/reading.hpp"
#include "input/document/variables.hpp"

namespace trainplan::document {

/// Appends the words that one `key: value` stands for to the launch's argv.
void write_key(const Node& key, const Node& value, Variables& variables, Reading& reading);

/// Whether a group of keys is the flag's value.
bool takes_json(const KeyedFlag& flag);

}  // namespace trainplan::document
