#include "parallel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "terminal.hpp"

namespace trainplan::app {

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  using namespace std::chrono_literals;
  constexpr unsigned k_most_threads = 16;
  if (count == 1) {
    work(0);
    return;
  }
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() <
         std::min<std::size_t>(std::clamp(std::thread::hardware_concurrency(), 1U, k_most_threads), count)) {
    workers.push_back(std::async(std::launch::async, [&] {
      for (std::size_t index = next++; index < count; index = next++) {
        work(index);
      }
    }));
  }
  bool has_shown_progress = false;
  for (const auto& worker : workers) {
    while (worker.wait_for(250ms) != std::future_status::ready) {
      has_shown_progress = is_terminal(Stream::error);
      tell(has_shown_progress ? fmt::format("\rchecking {} of {} files", std::min(next.load(), count), count) : "");
    }
  }
  tell(has_shown_progress ? "\r\x1b[K" : "");
  for (auto& worker : workers) {
    worker.get();
  }
}

}  // namespace trainplan::app
