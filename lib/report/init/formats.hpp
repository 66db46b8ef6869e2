#pragma once

#include <string>

#include "plan/init/starter.hpp"

namespace trainplan {

/// A config in trainplan's own form.
std::string starter_as_yaml(const init::Starter& starter, const init::Request& request);
/// A script that starts one node.
std::string starter_as_shell(const init::Starter& starter, const init::Request& request);

}  // namespace trainplan
