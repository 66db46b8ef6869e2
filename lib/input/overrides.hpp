#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "input/read.hpp"

namespace trainplan {

/// What the user says about the job besides its file, and which has the last word.
struct Overrides {
  /// From `--launch`: keep only this one, counted from 1.
  std::optional<std::size_t> launch;
  /// The words after `--`.
  std::vector<std::string> job_flags;
  /// The spellings of flags to take out of the file's.
  std::vector<std::string> removed_flags;
  std::optional<std::string> entry;
  Cluster cluster;
  /// The project's sizes, which count only where nothing else gives the world size.
  Cluster default_cluster;
  /// The client works on one launch and means it to run, so its errors count whatever test it stands under.
  bool is_meant_to_run = false;
};

/// Throws Error if they do not agree with the input.
void apply_overrides(const Overrides& overrides, const ReadOptions& options, Input& input);

}  // namespace trainplan
