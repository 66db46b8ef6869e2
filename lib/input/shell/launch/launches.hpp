#pragma once

#include <string>
#include <vector>

#include "input/shell/launch/words.hpp"
#include "input/shell/library.hpp"

namespace trainplan::shell {

/// The launches of one pass through a script.
struct Found {
  std::vector<Launch> launches;
  /// For each launch, the calls of the trace that start it.
  std::vector<std::vector<std::size_t>> calls;
  /// For each launch, where unset variables left it short.
  std::vector<std::vector<Gap>> gaps;
  std::vector<Label> placeholders;
  /// Values are missing because tests took unset inputs to be empty.
  bool needs_inputs = false;
  std::string declined;
  /// As in Input.
  std::vector<Launch> tools;
};

Found find_launches(const Library& library, const Trace& trace, Budget& budget);

/// Whether the launch has no flag that gives the model's size or the batch's, so that it cannot be the whole of one.
bool lacks_essentials(const Launch& launch);

}  // namespace trainplan::shell
