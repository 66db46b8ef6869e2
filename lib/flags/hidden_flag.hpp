#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trainplan {

/// A flag that a look-alike dash or space has turned into some other word.
struct HiddenFlag {
  std::string spelling;
  /// "a no-break space (U+00A0)".
  std::string cause;
};

/// A word with real blanks is quoted prose, and hides none.
std::optional<HiddenFlag> find_hidden_flag(std::string_view word);

}  // namespace trainplan
