#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "check/code/code.hpp"
#include "check/options.hpp"
#include "engine/job.hpp"

namespace trainplan {

/// Which code a launch will run. docs/releases.md gives the order in which the signs count.
struct StackChoice {
  /// What decided the release.
  enum class Basis : std::uint8_t { version, checkout, name, signs };

  const Stack* planned = nullptr;
  StackSet possible = 0;
  /// The releases of the planned stack that take the launch's flags best, whatever else is known.
  StackSet fitting = 0;
  Basis basis = Basis::signs;
  /// The user has named the stack, if not its release.
  bool is_stated = false;
  /// Empty if what the user stated says it all.
  std::string reason;
  const Code* code = nullptr;
};

/// The options must have a library.
StackChoice choose_stack(const Launch& launch, const CheckOptions& options);

/// The launch as one release would read it, with what the fork adds to that.
std::unique_ptr<Job> job_on(const Stack& stack, const StackChoice& choice, const Launch& launch,
                            const CheckOptions& options);

}  // namespace trainplan
