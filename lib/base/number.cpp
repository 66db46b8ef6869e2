#include "base/number.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

/// Does what Python does before it reads a number: it takes full-width digits and Unicode blanks, and drops a plus
/// sign and underscores between digits. The result is empty if the text cannot be a number.
std::string normalize_number(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return is_digit(c) || c == '.' || c == 'e' || c == '-'; })) {
    return std::string(text);
  }
  std::string ascii;
  while (!text.empty()) {
    const char32_t c = pop_character(text);
    if (c >= 0xFF10 && c <= 0xFF19) {
      ascii += static_cast<char>('0' + (c - 0xFF10));
    } else if (c == 0xA0 || c == 0x3000 || c == 0x202F || (c >= 0x2000 && c <= 0x200A)) {
      ascii += ' ';
    } else {
      ascii += c < 0x80 ? static_cast<char>(c) : '?';
    }
  }
  std::string_view body = trim(ascii);
  if (body.starts_with('+') && !body.starts_with("+-")) {
    body.remove_prefix(1);
  }
  std::string out;
  for (std::size_t i = 0; i < body.size(); ++i) {
    if (body[i] != '_') {
      out += body[i];
    } else if (i == 0 || i + 1 == body.size() || !is_digit(body[i - 1]) || !is_digit(body[i + 1])) {
      return {};
    }
  }
  return out;
}

}  // namespace

bool is_python_int(std::string_view text) {
  const std::string number = normalize_number(text);
  const std::size_t start = number.starts_with('-') ? 1 : 0;
  return number.size() > start && number.find_first_not_of("0123456789", start) == std::string::npos;
}

std::optional<std::int64_t> parse_python_int(std::string_view text) {
  const std::string number = normalize_number(text);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  return error == std::errc() && end == number.data() + number.size() ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_python_float(std::string_view text) {
  const std::string number = normalize_number(text);
  double value = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (error == std::errc::invalid_argument || end != number.data() + number.size() || number.ends_with(')')) {
    return std::nullopt;
  }
  // Python rounds an exponent that is out of range to zero or infinity, as strtod does.
  return error == std::errc() ? value : std::strtod(number.c_str(), nullptr);
}

std::string format_float(double number) {
  std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string format_bytes(double bytes) {
  constexpr std::array k_units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  std::size_t unit = 0;
  for (; std::abs(bytes) >= 1024 && unit + 1 < k_units.size(); ++unit) {
    bytes /= 1024;
  }
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, k_units[unit]);
}

}  // namespace trainplan
