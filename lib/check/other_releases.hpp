#pragma once

#include <string>
#include <string_view>

#include "flags/stack.hpp"

namespace trainplan {

/// A flag that a stack lacks, and the nearest release of the same project that has it.
struct OtherRelease {
  enum class Age { earlier, later };

  std::string_view spelling;
  /// All of its releases.
  StackSet project;
  std::string_view version;
  /// Beside the project's default release.
  Age age;

  /// "Megatron-LM 0.13.0".
  std::string title() const;
};

/// Looks among the releases of the stack and of the projects that it builds on. Null if none is known to have the flag.
const OtherRelease* other_release_with(std::string_view spelling, const Stack& stack);

}  // namespace trainplan
