#pragma once

#include "engine/reader.hpp"
#include "plan/memory/device.hpp"

namespace trainplan {

/// The device with the figures of the stack's usual chip, if only its memory is known.
Device with_usual_chip(const Device& device, const Stack& stack);
/// The chip whose figures that takes.
std::string_view usual_chip(const Stack& stack);

/// What this job's layout leaves of the device. Throws Undecided if a value that it needs is unknown.
DeviceBudget budget_for(Reader& c, const Device& device);

}  // namespace trainplan
