#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace trainplan {

/// A parsed JSON value.
struct JsonNode {
  enum class Kind { null, boolean, number, text, array, object };

  Kind kind = Kind::null;
  /// 0 or 1 for a boolean.
  double number = 0;
  /// A string's content, or a number's digits, which are exact where the double is not.
  std::string text;
  /// Its name, if it is a member of an object.
  std::string key;
  std::vector<JsonNode> items;

  /// The last member of that name, as in Python, or nullptr.
  const JsonNode* find(std::string_view name) const;
  /// The same, but a null value if there is none, so that calls can be chained.
  const JsonNode& at(std::string_view name) const;
  bool is_null() const { return kind == Kind::null; }
};

/// The text may be valid, but is too large or too deep.
class JsonLimitPassed : public Error {
public:
  using Error::Error;
};

/// For JSON that programs write. What people edit goes through the YAML reader, which keeps the place of each value.
///
/// The members that `dropped_keys` names, as `groups` or `model.merges`, are checked but not kept, so that they cost no
/// memory. Throws Error.
JsonNode parse_json(std::string_view text, std::span<const std::string_view> dropped_keys = {},
                    std::size_t most_values = limits::k_json_values);
bool is_valid_json(std::string_view text);

}  // namespace trainplan
