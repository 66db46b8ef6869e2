#include "flags/table.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "flags/handles.hpp"

namespace trainplan {
namespace {

constexpr const char* k_none = nullptr;

constexpr FlagSpec k_specs[] = {
#define FLAG(kind, attribute, ...) {Kind::kind, flag::attribute, #attribute, __VA_ARGS__},
#define VARIANT FLAG
#define DERIVED(...)
#include "flags/table/rows.inc"
#undef FLAG
#undef VARIANT
#undef DERIVED
};

constexpr Attribute k_attributes[] = {
#define FLAG(kind, attribute, ...) {#attribute, false},
#define VARIANT(...)
#define DERIVED(kind, attribute, shown) {#attribute, shown},
#include "flags/table/rows.inc"
#undef FLAG
#undef VARIANT
#undef DERIVED
};

constexpr std::uint32_t spelling_hash(std::string_view spelling) {
  std::uint32_t hash = 0;
  for (const char c : spelling) {
    hash = hash * 33 + static_cast<unsigned char>(c);
  }
  return hash * 2654435761U;
}

constexpr unsigned k_bucket_bits = 11;

constexpr std::size_t bucket_of(std::uint32_t hash) {
  return hash >> (32 - k_bucket_bits);
}

/// The rows in the order of their spellings' hashes, worked out by the compiler so that start-up costs nothing.
struct SpellingIndex {
  std::array<std::uint32_t, std::size(k_specs)> hashes{};
  std::array<const FlagSpec*, std::size(k_specs)> specs{};
  /// Where each bucket's rows start, and then where the last one's end.
  std::array<std::uint16_t, (1U << k_bucket_bits) + 1> starts{};
};

constexpr SpellingIndex k_index = [] {
  std::uint64_t keys[std::size(k_specs)]{};
  for (std::size_t row = 0; row < std::size(k_specs); ++row) {
    keys[row] = std::uint64_t{spelling_hash(k_specs[row].spelling)} << 32U | row;
  }
  std::sort(std::begin(keys), std::end(keys));
  SpellingIndex index;
  for (std::size_t i = 0; i < std::size(k_specs); ++i) {
    index.hashes[i] = static_cast<std::uint32_t>(keys[i] >> 32U);
    index.specs[i] = &k_specs[keys[i] & 0xFFFFFFFFU];
    ++index.starts[bucket_of(index.hashes[i]) + 1];
  }
  std::partial_sum(index.starts.begin(), index.starts.end(), index.starts.begin());
  return index;
}();

}  // namespace

std::span<const Attribute> all_attributes() {
  return k_attributes;
}

std::span<const FlagSpec> all_flag_specs() {
  return k_specs;
}

std::span<const FlagSpec* const> specs_spelled(std::string_view spelling) {
  const std::uint32_t hash = spelling_hash(spelling);
  const auto [first, last] = std::equal_range(k_index.hashes.begin() + k_index.starts[bucket_of(hash)],
                                              k_index.hashes.begin() + k_index.starts[bucket_of(hash) + 1], hash);
  const auto found = std::span(k_index.specs)
                       .subspan(static_cast<std::size_t>(first - k_index.hashes.begin()),
                                static_cast<std::size_t>(last - first));
  // A test shows that no two spellings in the table share a hash.
  return !found.empty() && found.front()->spelling == spelling ? found : found.first(0);
}

std::string_view describe(Kind kind) {
  constexpr std::string_view k_descriptions[] = {"a switch",
                                                 "a switch",
                                                 "an integer",
                                                 "a number",
                                                 "one word",
                                                 "one or more integers",
                                                 "one or more numbers",
                                                 "one or more words",
                                                 "any number of words",
                                                 "one word, where only an empty one means false",
                                                 "true, false or none",
                                                 "JSON text",
                                                 "one or more numbers, or all",
                                                 "an integer, or a list such as [0]+[1]*23"};
  return k_descriptions[static_cast<std::size_t>(kind)];
}

}  // namespace trainplan
