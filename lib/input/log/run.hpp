#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/diagnostic.hpp"
#include "base/word.hpp"
#include "flags/flag.hpp"
#include "flags/value.hpp"

namespace trainplan::log {

/// What a log says of its run, beside the launch.
struct Run {
  struct Printed {
    Flag flag;
    Value value;
    Location where;
  };

  /// The allocator's peak, as one rank reported it.
  struct Peak {
    std::int64_t rank = 0;
    std::int64_t iterations = 0;
    double bytes = 0;
  };

  struct OutOfMemory {
    bool is_npu = false;
    /// As PyTorch sees the device.
    double capacity_bytes = 0;
    /// With what it asked for in vain.
    double needed_bytes = 0;
  };

  /// Every known attribute, as it stood after validation.
  std::vector<Printed> printed;
  /// Switches that validation has cleared, and that another attribute gives away.
  std::vector<Word> cleared_switches;
  /// The attributes are not those of a known release.
  bool is_from_other_code = false;
  std::optional<std::int64_t> tokenizer_size;

  std::size_t logged_steps = 0;
  /// The median of the last iterations, and their batch.
  std::optional<double> step_seconds;
  std::int64_t step_batch = 0;
  std::vector<Peak> peaks;

  std::optional<Diagnostic> failure;
  std::optional<OutOfMemory> out_of_memory;
};

}  // namespace trainplan::log
