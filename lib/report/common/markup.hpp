#pragma once

#include <string>
#include <string_view>

namespace trainplan {

/// Any bytes as text for XML or HTML, in an element or a quoted attribute. Line ends are kept.
std::string escape_markup(std::string_view text);

}  // namespace trainplan
