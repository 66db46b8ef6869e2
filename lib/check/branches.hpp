#pragma once

#include <memory>
#include <vector>

#include "check/check.hpp"

namespace trainplan {

/// Checks each launch of an input. One that may not run has warnings in place of errors, unless every branch of the
/// script leads to errors: it then loses its condition.
std::vector<Checked> check_launches(Input& input, const CheckOptions& options,
                                    const std::shared_ptr<const ReadRequest>& request);

}  // namespace trainplan
