#pragma once

#include <string_view>

namespace trainplan {

bool is_valid_json(std::string_view text);

}  // namespace trainplan
