#pragma once

#include "workspace/settings.hpp"

namespace trainplan::server {

/// Speaks the Language Server Protocol on standard input and output. Returns whether the editor shut it down in order.
bool serve(Settings settings);

}  // namespace trainplan::server
