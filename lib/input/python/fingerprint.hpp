#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "input/python/module.hpp"

/// docs/architecture.md defines these. A change here changes every record in releases/.
namespace trainplan::python {

/// An empty symbol means the whole module. Nothing if there is no such symbol, or if one of the names is not in it.
std::optional<std::uint64_t> fingerprint_of_code(const Module& module, std::string_view symbol,
                                                 std::span<const std::string_view> names = {});
std::uint64_t fingerprint_of_document(std::string_view text);

}  // namespace trainplan::python
