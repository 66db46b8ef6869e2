#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "check/code/code.hpp"
#include "engine/feature.hpp"

namespace trainplan {

/// What a checkout has where a rule's citation points.
enum class CitedCode : std::uint8_t {
  /// The project that it cites is not in view, or not whole.
  unseen,
  /// What the rule was checked against on one of the possible releases.
  same,
  changed,
  gone,
};

CitedCode cited_code_of(std::string_view rule, StackSet releases, const Code& code, CodeLibrary& library,
                        const Files& files);

/// The checkout of the project that the rule cites, or null.
const Checkout* checkout_cited_by(const Step& rule, const Code& code);
/// Nothing if the cited code is not there.
std::optional<std::uint64_t> fingerprint_in(const Checkout& checkout, const Step& rule, CodeLibrary& library,
                                            const Files& files);

}  // namespace trainplan
