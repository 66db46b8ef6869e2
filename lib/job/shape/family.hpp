#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace trainplan::shape {

/// How Transformers builds the models of one `model_type`. Both lists are words of the form `key=value`.
struct Family {
  std::string_view type;
  std::string_view title;
  /// The keys that its code reads besides the common ones, and the values that differ, each as an absent key has it.
  std::string_view defaults;
  /// What its code always does, whatever the file says, under the keys by which other families choose that.
  std::string_view fixed;

  std::optional<std::string_view> fixed_value(std::string_view key) const;
  /// Empty if the family ignores the key.
  std::optional<std::string_view> default_value(std::string_view key) const;
};

std::span<const Family> all_families();
/// Null for a type that is not known.
const Family* family_of(std::string_view type);

}  // namespace trainplan::shape
