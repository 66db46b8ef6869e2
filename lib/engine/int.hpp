#pragma once

#include <fmt/core.h>

#include <compare>
#include <concepts>
#include <cstdint>
#include <string>
#include <utility>

namespace trainplan {

/// Thrown when something cannot be worked out. It silences one rule, or makes one rewrite's results unknown.
struct Undecided {
  /// What would settle it. Empty if the cause is a fault that has been reported.
  std::string needs;
  /// The cause is a bad value, which some rule reports, and not a gap in what trainplan knows.
  bool is_from_bad_value = false;

  static Undecided from_bad_value(std::string needs) { return {std::move(needs), true}; }
  /// "that needs --world-size N", for work that is done only once no error is left.
  std::string clause() const { return "that needs " + (needs.empty() ? "a fix for an ignored problem" : needs); }
};

/// An integer with Python's floor division and remainder. Overflow and division by zero throw Undecided, which makes
/// this the one place that guards against them.
class Int {
public:
  constexpr Int() = default;
  template <std::integral T>
  constexpr Int(T value) : m_value(static_cast<std::int64_t>(value)) {}

  constexpr std::int64_t value() const { return m_value; }
  constexpr double real() const { return static_cast<double>(m_value); }

  Int& operator+=(Int other);
  Int& operator-=(Int other);
  Int& operator*=(Int other);
  Int& operator++() { return *this += 1; }
  friend constexpr auto operator<=>(Int, Int) = default;

private:
  std::int64_t m_value = 0;
};

Int operator+(Int a, Int b);
Int operator-(Int a, Int b);
Int operator*(Int a, Int b);
Int operator/(Int a, Int b);
Int operator%(Int a, Int b);
/// The smallest multiple of `step` that is at least `number`.
Int round_up(Int number, Int step);

}  // namespace trainplan

template <>
struct fmt::formatter<trainplan::Int> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static format_context::iterator format(trainplan::Int number, format_context& context);
};
