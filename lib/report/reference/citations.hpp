#pragma once

#include <string>

namespace trainplan {

/// JSON for scripts/cited_code.py: each rule that rests on a stack's code, its citation and the releases in its range.
std::string rule_citations();

}  // namespace trainplan
