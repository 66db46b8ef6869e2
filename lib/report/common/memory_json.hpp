#pragma once

#include <optional>

#include "base/json_writer.hpp"
#include "plan/memory/budget.hpp"

namespace trainplan {

/// Each writes one value, which is null for nothing.
void write_memory(JsonWriter& json, const std::optional<StageMemory>& memory,
                  const std::optional<DeviceBudget>& budget);
void write_budget(JsonWriter& json, const std::optional<DeviceBudget>& budget);

}  // namespace trainplan
