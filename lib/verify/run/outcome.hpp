#pragma once

#include "verify/run/suite.hpp"

namespace trainplan::verify {

enum class Ending {
  /// Still running, stuck, or stopped while it waited for another rank.
  unfinished,
  finished,
  call_failed,
  out_of_memory,
  device_out_of_memory,
  /// A bug in trainplan.
  crashed,
  /// Its process stopped answering.
  silent,
};

/// How far one rank got through a suite.
struct Outcome {
  std::size_t rank = 0;
  Ending ending = Ending::unfinished;
  /// Whether it gave its device back.
  bool is_clean = false;
  std::size_t steps = 0;
  /// Its last step, or the error that ended it.
  std::string message;
  /// One for each check that it completed.
  std::vector<Finding> findings;
};

/// For the way to rank 0. Figures and traffic are left out.
Bytes serialize(const Outcome& outcome);
Outcome deserialize_outcome(std::size_t rank, ByteView bytes);

/// The verdict on each check, from outcomes in the order of their ranks. Throws if one ran out of memory or crashed.
std::vector<CheckResult> judge(const Suite& suite, std::span<const Outcome> outcomes, double timeout_seconds);
/// The same for a suite that does not run.
std::vector<CheckResult> skip_all(const Suite& suite, const std::string& reason);

}  // namespace trainplan::verify
