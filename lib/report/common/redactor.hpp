#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "input/launch.hpp"

namespace trainplan {

/// Keeps the values of a launch's secret variables out of every output.
class Redactor {
public:
  explicit Redactor(const Launch& launch);

  /// Writes `${NAME}` in the place of each value.
  std::string text(std::string_view text) const;
  /// Writes a star for each byte of a value, and of whatever is assigned to a secret's name, so that offsets hold.
  std::string source_line(std::string_view line) const;
  /// Quotes for a shell, which then takes each value from its own environment.
  std::string shell_word(std::string_view word) const;

private:
  bool is_secret_here(std::string_view name) const;

  struct Secret {
    std::string name;
    std::string value;
  };

  std::vector<std::string> m_names;
  /// Longest first, since one value can hold another.
  std::vector<Secret> m_secrets;
};

}  // namespace trainplan
