#include "report/common/numbers.hpp"

#include <fmt/core.h>

#include <cmath>

namespace trainplan {

std::string gibibytes(std::int64_t bytes) {
  const double amount = static_cast<double>(bytes) / (1024.0 * 1024 * 1024);
  const double size = std::abs(amount);
  return size >= 1e6 ? fmt::format("{:.1e} GiB", amount)
                     : fmt::format("{:.{}f} GiB", amount, size > 0 && size < 0.095 ? 2 : 1);
}

std::string rounded_count(std::int64_t count) {
  const auto amount = static_cast<double>(count);
  const double size = std::abs(amount);
  return size >= 1e14      ? fmt::format("{:.1e}", amount)
         : size >= 999.5e6 ? fmt::format("{:.2f}B", amount / 1e9)
         : size >= 1e6     ? fmt::format("{:.1f}M", amount / 1e6)
                           : grouped_digits(count);
}

std::string grouped_digits(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > (count < 0 ? 4U : 3U); end -= 3) {
    digits.insert(end - 3, ",");
  }
  return digits;
}

std::string as_range(std::int64_t first, std::int64_t last) {
  return first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
}

std::string as_ranges(std::span<const std::int64_t> numbers) {
  std::string out;
  std::size_t first = 0;
  for (std::size_t last = 0; last < numbers.size(); ++last) {
    if (last + 1 == numbers.size() || numbers[last + 1] - 1 != numbers[last]) {
      out.append(first == 0 ? "" : ", ").append(as_range(numbers[first], numbers[last]));
      first = last + 1;
    }
  }
  return out;
}

std::string duration_text(double seconds) {
  constexpr double k_hour = 3600;
  constexpr double k_day = 24 * k_hour;
  const auto [number, unit] = seconds < 1            ? std::pair(1000 * seconds, "ms")
                              : seconds < 600        ? std::pair(seconds, "s")
                              : seconds < 2 * k_hour ? std::pair(seconds / 60, "min")
                              : seconds < 2 * k_day  ? std::pair(seconds / k_hour, "hours")
                                                     : std::pair(seconds / k_day, "days");
  return fmt::format("{:.{}f} {}", number, number < 10 ? 2 : number < 100 ? 1 : 0, unit);
}

}  // namespace trainplan
