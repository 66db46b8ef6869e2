#pragma once

#include <string_view>

#include "base/diagnostic.hpp"

namespace trainplan::document {

/// Words a syntax error. A parser stops some way past the mistake, so this looks back for the likeliest cause, and
/// falls back on `complaint`, the parser's own.
Diagnostic syntax_fault(const SourceFile& file, std::size_t offset, std::string_view complaint);

}  // namespace trainplan::document
