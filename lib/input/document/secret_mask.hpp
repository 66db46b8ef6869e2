#pragma once

#include <string>
#include <string_view>

namespace trainplan::document {

/// The text with `*` for each byte of the values of keys such as HF_TOKEN, so that no excerpt can show them.
std::string with_secrets_masked(std::string_view text);

}  // namespace trainplan::document
