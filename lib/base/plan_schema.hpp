#pragma once

#include <cstdint>
#include <string>

#include "base/error.hpp"

namespace trainplan {

/// Of the JSON plan, which `plan` writes and `verify` and `diff` read.
inline constexpr int k_plan_schema_version = 1;

inline void refuse_newer_plan(std::int64_t version) {
  if (version > k_plan_schema_version) {
    throw Error("its schema_version is " + std::to_string(version) + ", and this release reads " +
                std::to_string(k_plan_schema_version) + ": upgrade trainplan or plan again");
  }
}

}  // namespace trainplan
