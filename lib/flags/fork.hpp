#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flags/table.hpp"

namespace trainplan {

/// A flag that a fork adds. With the spelling of a stock flag, it says what else that flag takes there.
struct ExtraFlag {
  std::string spelling;
  Kind kind = Kind::On;
  /// Separated by blanks. Empty if any value will do.
  std::string choices;
  /// As it would be typed.
  std::optional<std::string> default_text;
  /// Empty if it follows from the spelling.
  std::string attribute;
  /// The parser gathers its values, so that a second use replaces nothing.
  bool may_repeat = false;
};

/// How a job's parser differs from that of the stock release.
struct Fork {
  std::vector<ExtraFlag> flags;
  std::vector<std::string> removed;
};

}  // namespace trainplan
