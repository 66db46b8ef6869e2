#pragma once

#include <algorithm>

#include "verify/device/backend.hpp"
#include "verify/run/rank.hpp"

namespace trainplan::verify {

struct Check {
  std::string name;
  /// The data type and the sizes that it runs with.
  std::string shape;
  /// It holds copies of all that it uses, since a rank that is stuck may outlive the run.
  std::function<void(Rank&)> run;
  /// A check without `run` is skipped for this reason.
  std::string skip_reason;
  std::vector<std::string> notes;
};

/// Checks that run one after another on the same ranks, and share their communicators. When a call fails in one, the
/// rest do not run.
struct Suite {
  std::vector<Check> checks;
  std::vector<Ability> abilities;
  /// How many ranks work together. With 1, every device runs the suite by itself.
  std::size_t team_size = 1;
  /// Upper estimates for each rank, and what the first of a team holds besides.
  double device_bytes = 0;
  double host_bytes = 0;
  double leader_host_bytes = 0;

  /// Whether it has a check that is not skipped.
  bool runs() const {
    return std::ranges::any_of(checks, [](const Check& check) { return bool(check.run); });
  }
  /// The first part of its checks' names.
  std::string feature() const { return checks.front().name.substr(0, checks.front().name.find('/')); }
};

enum class Status { pass, fail, skipped };

/// One check over all its ranks.
struct CheckResult {
  std::string name;
  std::string shape;
  Status status = Status::skipped;
  /// Why it failed or was skipped.
  std::string reason;
  /// It ran, and was set aside because the job does not depend on its result.
  bool is_advisory = false;
  std::size_t ranks = 0;
  std::vector<std::size_t> failed_ranks;
  std::vector<std::string> notes;
  /// The worst error of any rank, with the figures and the traffic of rank 0.
  Finding finding;
};

}  // namespace trainplan::verify
