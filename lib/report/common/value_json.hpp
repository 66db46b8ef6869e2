#pragma once

#include "base/json_writer.hpp"
#include "flags/value.hpp"

namespace trainplan {

class Redactor;

/// None and an unknown value are both null.
void write_value(JsonWriter& json, const Value& value, const Redactor* redactor = nullptr);

}  // namespace trainplan
