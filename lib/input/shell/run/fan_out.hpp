#pragma once

#include <optional>
#include <span>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// pdsh, xargs and GNU parallel rewrite the command that they run, as in `--node_rank %n` or `--seed {}`. Gives the
/// fields with an unknown for each part that one of them supplies, or nothing if none of them runs the command.
std::optional<Fields> with_fan_out_unknowns(Shell& shell, std::span<const Field> fields);

}  // namespace trainplan::shell
