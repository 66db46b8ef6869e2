#include "workspace/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

namespace trainplan {

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work, const Progress& progress) {
  constexpr unsigned k_most_threads = 16;
  constexpr std::chrono::milliseconds k_progress_interval(250);
  std::atomic<std::size_t> next = 0;
  const auto work_on = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      work(index);
    }
  };
  std::vector<std::future<void>> workers;
  try {
    while (count > 1 && workers.size() < count &&
           workers.size() < std::clamp(std::thread::hardware_concurrency(), 1U, k_most_threads)) {
      workers.push_back(std::async(std::launch::async, work_on));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that did start take all the work
  }
  if (workers.empty()) {
    work_on();
  }
  for (auto& worker : workers) {
    while (progress && worker.wait_for(k_progress_interval) != std::future_status::ready) {
      progress(std::min(next.load(), count), count);
    }
    worker.get();
  }
}

}  // namespace trainplan
