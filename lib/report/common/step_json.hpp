#pragma once

#include <optional>

#include "base/json_writer.hpp"
#include "plan/time/step.hpp"

namespace trainplan {

/// Further digits would differ between processors, and mean nothing.
double to_millionths(double number);

/// Writes one value, which is null for nothing.
void write_step(JsonWriter& json, const std::optional<timing::Step>& step);

}  // namespace trainplan
