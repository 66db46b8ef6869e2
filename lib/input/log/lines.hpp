#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

/// The output of a training job. Every line may have a launcher's prefix, and another rank's text at either end.
namespace trainplan::log {

enum class LineKind : std::uint8_t {
  other,
  block_start,  ///< Of the arguments that the stack prints after validation.
  argument,
  block_end,
  vocabulary,
  iteration,
  memory,
  traceback,
  ignored_traceback,  ///< Python says that it goes on after the next one.
  frame,
  exception,
  ending,  ///< The launcher, the scheduler or the collective library stops the job.
};

LineKind kind_of(std::string_view line);

/// The parts of `  num_layers ...... 32`.
struct Argument {
  std::string_view name;
  std::string_view value;
};

std::optional<Argument> argument_in(std::string_view line);
/// `RuntimeError: ...` to the end of the line, or nothing.
std::string_view exception_in(std::string_view line);
/// The phrase that makes a line an `ending`, to the end of the line.
std::string_view ending_in(std::string_view line);
/// What follows the label, if it is a finite number.
std::optional<double> number_after(std::string_view line, std::string_view label);

}  // namespace trainplan::log
