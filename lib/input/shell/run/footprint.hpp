#pragma once

#include <cstddef>
#include <cstdint>

#include "input/shell/trace.hpp"

namespace trainplan::shell {

/// What some commands do besides changing variables, which the state itself shows.
struct Footprint {
  /// The variables that were read or assigned, and the functions that were called.
  Names names;
  /// The variables that were read and that the script has not set.
  Names inputs;
  /// They start a program, write a file or may end the script.
  bool acts_outside = false;
  /// They change what programs inherit from the shell, such as its folder or its limits.
  bool changes_shell = false;
  /// They use `set` or `shopt`.
  bool sets_options = false;
  /// They run a toolkit's set-up, which may change any search path.
  bool runs_toolkit = false;
  /// They run code that may read or change any variable.
  bool runs_unread_code = false;
  /// A word of theirs has a wildcard. It was taken to match no file, which only the node can tell.
  bool may_match_files = false;
  /// The outermost landing that `break`, `continue` or `return` has left for.
  std::size_t outermost_landing = SIZE_MAX;

  bool has_effect() const { return acts_outside || changes_shell || runs_toolkit; }
};

}  // namespace trainplan::shell
