#pragma once

#include <cstdint>
#include <string>

#include "check/options.hpp"
#include "check/stack_choice.hpp"
#include "engine/finding.hpp"

namespace trainplan {

/// How far a finding can be trusted on the code that the job really runs.
struct Standing {
  enum class Kind : std::uint8_t {
    /// The checkout has the code that the rule rests on.
    confirmed,
    /// Nothing shows that the job runs other code than the release's.
    stock,
    /// It stands only if every known release has it.
    doubtful,
    /// The same, and even then it is no error: the entry script may change any value before the stack checks it.
    soft,
    unchecked,
  };

  Kind kind = Kind::stock;
  /// What would settle it, for the last three.
  std::string needs;
};

Standing standing_of(const Finding& finding, const Job& job, const StackChoice& choice, const CheckOptions& options);

}  // namespace trainplan
