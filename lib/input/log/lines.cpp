#include "input/log/lines.hpp"

#include <algorithm>
#include <cmath>

#include "base/ascii.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::log {
namespace {

/// Dots fill a name up to this width.
constexpr std::size_t k_name_width = 48;
constexpr std::size_t k_npos = std::string_view::npos;

constexpr std::string_view k_endings[] = {"Watchdog caught collective operation timeout", "oom-kill event",
                                          "oom_kill event", "DUE TO TIME LIMIT", "(exitcode: -"};

bool is_name_letter(char letter) {
  return is_letter(letter) || is_digit(letter) || letter == '_';
}

/// Where the name starts that ends before `end`.
std::size_t name_start(std::string_view line, std::size_t end, bool may_have_dots = false) {
  while (end > 0 && (is_name_letter(line[end - 1]) || (may_have_dots && line[end - 1] == '.'))) {
    --end;
  }
  return end;
}

}  // namespace

std::optional<Argument> argument_in(std::string_view line) {
  for (const std::string_view gap : {" .", "  "}) {
    for (std::size_t end = line.find(gap); end != k_npos; end = line.find(gap, end + 1)) {
      if (end == 0 || !is_name_letter(line[end - 1])) {
        continue;
      }
      const std::size_t start = name_start(line, end);
      const std::size_t after = std::min(line.find_first_not_of('.', end + 1), line.size());
      const bool is_filled = after - end - 1 == k_name_width - std::min(end - start, k_name_width);
      if (is_filled && (after == line.size() || line[after] == ' ')) {
        return Argument{line.substr(start, end - start), trim(line.substr(after))};
      }
    }
  }
  return std::nullopt;
}

std::string_view exception_in(std::string_view line) {
  for (const std::string_view ending : {"Error", "Exception", "StopIteration", "KeyboardInterrupt"}) {
    for (std::size_t at = line.find(ending); at != k_npos; at = line.find(ending, at + 1)) {
      const std::size_t start = name_start(line, at, true);
      const std::string_view before = trim(line.substr(0, start));
      const std::string_view after = line.substr(at + ending.size());
      // Only a prefix stands before it. A traceback also quotes lines such as `raise ValueError` and `except
      // KeyError:`.
      const bool is_code = before.ends_with("raise") || before.ends_with("except") || before.ends_with(',');
      if (!is_code && (after.starts_with(": ") || trim(after).empty() || trim(after) == ":")) {
        return trim(line.substr(start));
      }
    }
  }
  return {};
}

std::string_view ending_in(std::string_view line) {
  for (const std::string_view phrase : k_endings) {
    if (const std::size_t at = line.find(phrase); at != k_npos) {
      return trim(line.substr(at));
    }
  }
  return {};
}

LineKind kind_of(std::string_view line) {
  if (contains(line, "elapsed time per iteration (ms):")) {
    return LineKind::iteration;
  }
  if (contains(line, "rguments -----") && contains(line, "----- ")) {
    return contains(line, "- end of ") ? LineKind::block_end : LineKind::block_start;
  }
  if (argument_in(line)) {
    return LineKind::argument;
  }
  if (contains(line, "memory (MB) |")) {
    return LineKind::memory;
  }
  if (contains(line, "padded vocab (size:")) {
    return LineKind::vocabulary;
  }
  if (contains(line, "Exception ignored ") || contains(line, "--- Logging error ---")) {
    return LineKind::ignored_traceback;
  }
  if (contains(line, "Traceback (most recent call last)")) {
    return LineKind::traceback;
  }
  if (contains(line, "File \"") && contains(line, "\", line ")) {
    return LineKind::frame;
  }
  return !ending_in(line).empty()      ? LineKind::ending
         : !exception_in(line).empty() ? LineKind::exception
                                       : LineKind::other;
}

std::optional<double> number_after(std::string_view line, std::string_view label) {
  const std::size_t at = line.find(label);
  if (at == k_npos) {
    return std::nullopt;
  }
  const std::string_view rest = trim(line.substr(at + label.size()));
  const std::optional<double> number = parse_python_float(rest.substr(0, rest.find_first_not_of("0123456789.")));
  return number && std::isfinite(*number) ? number : std::nullopt;
}

}  // namespace trainplan::log
