#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "flags/flag.hpp"
#include "flags/value.hpp"

namespace trainplan {

/// Remembers that a step did nothing, having read only a few flags at their defaults. It will do the same in any job
/// that leaves those flags alone, so it can be skipped. Most steps are of features that a job does not use, so this
/// saves a tenth of a folder's check. Threads share it.
class IdleGuard {
public:
  /// The step has just looked at nothing but `reads`, and has had no effect.
  void learn(std::span<const Flag> reads, std::span<const Value> values, std::span<const Value> defaults) {
    if (reads.size() > k_most_flags) {
      return;
    }
    std::uint64_t packed = 1;
    for (const Flag flag : reads) {
      if (flag.index >> k_flag_bits != 0 || !values[flag.index].is_copy_of(defaults[flag.index])) {
        return;
      }
      packed = packed << k_flag_bits | flag.index;
    }
    m_flags.store(packed, std::memory_order_relaxed);
  }

  bool allows_skipping(std::span<const Value> values, std::span<const Value> defaults) const {
    std::uint64_t packed = m_flags.load(std::memory_order_relaxed);
    for (; packed > 1; packed >>= k_flag_bits) {
      const std::size_t index = packed & ((1U << k_flag_bits) - 1);
      if (!values[index].is_copy_of(defaults[index])) {
        return false;
      }
    }
    return packed == 1;
  }

private:
  static constexpr unsigned k_flag_bits = 12;
  static constexpr std::size_t k_most_flags = 63 / k_flag_bits;

  /// A 1, and then the flags' indexes. Zero until something has been learnt.
  std::atomic<std::uint64_t> m_flags = 0;
};

}  // namespace trainplan
