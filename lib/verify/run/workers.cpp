#include "verify/run/workers.hpp"

#include <fmt/core.h>

#include <atomic>
#include <utility>

#include "base/error.hpp"

namespace trainplan::verify {

struct Workers::Shared {
  Shared(Suite checks, std::shared_ptr<Backend> devices, std::size_t first_rank, std::size_t ranks)
      : suite(std::move(checks)), backend(std::move(devices)), mailbox(first_rank, ranks), outcomes(ranks) {
    for (std::size_t local = 0; local < ranks; ++local) {
      outcomes[local].rank = first_rank + local;
    }
  }

  void work(std::size_t local) {
    Outcome& outcome = outcomes[local];
    std::unique_ptr<Device> device;
    const bool has_passed = attempt(outcome, [&] {
      take_step(outcome, "the opening of the device");
      device = backend->open(local);
      run_checks(outcome, *device);
      take_step(outcome, "the closing of the device");
      std::exchange(device, nullptr)->close();
    });
    // After a failed call the device may still serve the next suite. After a stall, closing it would stall too.
    bool is_clean = has_passed;
    if (device && !has_stalled) {
      Outcome afterwards;
      is_clean = attempt(afterwards, [&] { device->close(); });
    }
    const std::lock_guard lock(mutex);
    outcome.ending = has_passed ? Ending::finished : outcome.ending;
    outcome.is_clean = is_clean;
    ++ended;
    change.notify_all();
  }

  void run_checks(Outcome& outcome, Device& device) {
    Rank rank(outcome.rank, suite.team_size, device, mailbox,
              [&](std::string activity) { take_step(outcome, std::move(activity)); });
    for (const Check& check : suite.checks) {
      if (check.run) {
        rank.step("the start of the check");
        check.run(rank);
      }
      const std::lock_guard lock(mutex);
      outcome.findings.push_back(std::exchange(rank.finding, {}));
    }
  }

  void take_step(Outcome& outcome, std::string activity) {
    const std::lock_guard lock(mutex);
    ++outcome.steps;
    outcome.message = std::move(activity);
    last_step = Clock::now();
  }

  /// Turns an exception into the rank's ending.
  bool attempt(Outcome& outcome, const std::function<void()>& action) {
    const auto end = [&](Ending ending, const char* message) {
      const std::lock_guard lock(mutex);
      outcome.ending = ending;
      if (message != nullptr) {
        outcome.message = message;
      }
      has_trouble = true;
      last_step = Clock::now();
      return false;
    };
    try {
      action();
      return true;
    } catch (const DeviceOutOfMemory& error) {
      return end(Ending::device_out_of_memory, error.what());
    } catch (const DeviceError& error) {
      return end(Ending::call_failed, error.what());
    } catch (const DeviceStall&) {
      has_stalled = true;
      return end(Ending::unfinished, nullptr);
    } catch (const Cancelled&) {
      return end(Ending::unfinished, nullptr);
    } catch (const std::bad_alloc&) {
      return end(Ending::out_of_memory, nullptr);
    } catch (const std::exception& error) {
      return end(Ending::crashed, error.what());
    }
  }

  const Suite suite;
  const std::shared_ptr<Backend> backend;
  Mailbox mailbox;
  std::atomic<bool> has_stalled = false;

  /// Guards all below.
  std::mutex mutex;
  std::condition_variable change;
  std::vector<Outcome> outcomes;
  std::size_t ended = 0;
  bool has_trouble = false;
  Clock::time_point last_step = Clock::now();
};

Workers::Workers(const Suite& suite, const std::shared_ptr<Backend>& backend, std::size_t first_rank, std::size_t ranks)
    : m_shared(std::make_shared<Shared>(suite, backend, first_rank, ranks)) {
  m_threads.reserve(ranks);
  try {
    for (std::size_t local = 0; local < ranks; ++local) {
      m_threads.emplace_back([shared = m_shared, local] { shared->work(local); });
    }
  } catch (const std::system_error& error) {
    m_shared->mailbox.cancel();
    for (std::thread& thread : m_threads) {
      thread.detach();
    }
    throw Error(fmt::format("cannot start a thread for each of {} ranks: {}", ranks, error.what()));
  }
}

Workers::~Workers() {
  const bool have_all_ended = watch(Seconds(0)).have_all_ended;
  for (std::thread& thread : m_threads) {
    have_all_ended ? thread.join() : thread.detach();
  }
}

Workers::Progress Workers::watch(Seconds duration) const {
  std::unique_lock lock(m_shared->mutex);
  const bool have_all_ended = m_shared->change.wait_for(lock, duration,
                                                        [&] { return m_shared->ended == m_shared->outcomes.size(); });
  return {have_all_ended, m_shared->has_trouble, Clock::now() - m_shared->last_step};
}

std::vector<Outcome> Workers::outcomes() const {
  const std::lock_guard lock(m_shared->mutex);
  return m_shared->outcomes;
}

Mailbox& Workers::mailbox() const {
  return m_shared->mailbox;
}

}  // namespace trainplan::verify
