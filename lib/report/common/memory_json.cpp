#include "report/common/memory_json.hpp"

namespace trainplan {

void write_memory(JsonWriter& json, const std::optional<StageMemory>& memory,
                  const std::optional<DeviceBudget>& budget) {
  if (!memory) {
    json.null();
    return;
  }
  const MemoryBreakdown& parts = memory->breakdown;
  json.begin_object().field("allocated_bytes", memory->allocated_bytes);
  json.field("first_step_peak_bytes", memory->first_step_peak_bytes).field("peak_bytes", memory->peak_bytes);
  json.key("breakdown").begin_object(JsonWriter::Layout::compact).field("weights", parts.weights);
  json.field("gradients", parts.gradients).field("optimizer", parts.optimizer);
  json.field("activations", parts.activations).field("scratch", parts.scratch).end_object();
  json.field("pinned_host_bytes", memory->pinned_host_bytes);
  if (budget) {
    const Fit fit = budget->fit_of(*memory);
    json.field("headroom_bytes", budget->headroom_bytes(*memory));
    json.field("fit", fit == Fit::fits ? "fits" : fit == Fit::tight ? "tight" : "too_large");
  }
  json.end_object();
}

void write_budget(JsonWriter& json, const std::optional<DeviceBudget>& budget) {
  if (!budget) {
    json.null();
    return;
  }
  const Device& device = budget->device;
  json.begin_object().field("chip", device.name.empty() ? std::nullopt : std::optional(device.name));
  json.field("memory_bytes", device.memory_bytes).field("communication_bytes", budget->communication_bytes);
  json.field("runtime_bytes", budget->runtime_bytes).field("usable_bytes", budget->usable_bytes());
  json.field("margin", budget->margin).end_object();
}

}  // namespace trainplan
