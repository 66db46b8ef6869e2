#pragma once

#include <string>
#include <string_view>

#include "base/files.hpp"

namespace trainplan {

bool is_top_of_checkout(const Files& files, const std::string& folder);
/// The name of the stack whose checkout holds the file, or nothing.
std::string_view stack_around(const Files& files, const std::string& path);

}  // namespace trainplan
