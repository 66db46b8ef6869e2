#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace trainplan {

/// "17.3 GiB". Always that unit, so that a column of them can be compared at a glance.
std::string gibibytes(std::int64_t bytes);
/// "842.2M", "1.62B".
std::string rounded_count(std::int64_t count);
/// "4,194,304".
std::string grouped_digits(std::int64_t count);
/// "0-3, 8, 16-19", for rising numbers.
std::string as_ranges(std::span<const std::int64_t> numbers);
/// "0-3", or "5" if they are equal.
std::string as_range(std::int64_t first, std::int64_t last);

/// "840 ms", "7.81 s", "42 min", "5.2 hours", "31 days".
std::string duration_text(double seconds);

}  // namespace trainplan
