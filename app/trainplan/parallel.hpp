#pragma once

#include <cstddef>
#include <functional>

namespace trainplan::app {

/// Calls `work` with each index, on as many threads as there are cores, and shows progress on a terminal.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace trainplan::app
