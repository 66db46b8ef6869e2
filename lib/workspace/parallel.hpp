#pragma once

#include <cstddef>
#include <functional>

namespace trainplan {

/// Told now and then how many items have been started, and of how many.
using Progress = std::function<void(std::size_t started, std::size_t count)>;

/// Calls `work` with each index, on a thread for each core, or on the caller's if the system gives none. `progress` is
/// called on the caller's, and only once the work has taken a noticeable time.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work, const Progress& progress);

}  // namespace trainplan
