#pragma once

#include <string_view>

#include "engine/finding.hpp"
#include "engine/job.hpp"

/// Of a flag that is known only by name, the words in that name are all there is to go by.
namespace trainplan::nearness {

/// Whether the finding says that one number does not divide another.
bool is_arithmetic(const Finding& finding);

/// A foreign flag that shares a word with the flags that the finding blames, or nothing.
std::string_view flag_near(const Finding& finding, const Job& job);

/// One that also sounds like another way to share the work out, as `--pp-partition-method` does, or nothing.
std::string_view flag_allowing(const Finding& finding, const Job& job);

}  // namespace trainplan::nearness
