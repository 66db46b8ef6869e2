#pragma once

#include <optional>
#include <span>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// Code that a command hands to another shell.
struct ChildShell {
  /// The words in front of that shell, such as `srun -N 2`.
  std::span<const Field> wrapper;
  Text code;
  std::span<const Field> arguments;
};

/// Finds `bash -c CODE` or `bash <<EOF` wherever in the command it stands, or else the command of ssh or its kin.
std::optional<ChildShell> find_child_shell(Shell& shell, std::span<const Field> fields);

}  // namespace trainplan::shell
