#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/check.hpp"
#include "check/tools/pairing.hpp"
#include "input/overrides.hpp"
#include "input/read_options.hpp"
#include "plan/device/choice.hpp"

namespace trainplan {

/// The run that a job's estimates are anchored to. The first that is given counts.
struct Measurement {
  /// Already worked out, for another layout of the job.
  std::optional<Anchor> anchor;
  std::optional<std::string> log;
  /// Of the job as it is.
  std::optional<double> step_seconds;
  /// An input that is a log anchors its own job.
  bool uses_own_log = true;
};

/// What a client says about a job. The workspace adds the project's settings, its files and its caches.
struct Settings {
  ReadOptions read;
  Overrides overrides;
  CheckOptions check;
  /// Takes the place of the project's.
  std::optional<DeviceChoice> device;
  /// In the place of either's figures.
  std::vector<Assumed> assumed;
  Measurement measurement;
  /// The share of the estimate to leave free on either.
  std::optional<double> memory_margin;
  /// Whether the job's memory is checked against the device.
  bool checks_memory = true;
  /// Globs for what a search is to pass over, besides the project's.
  std::vector<std::string> excluded;
  /// A Hugging Face config.json or its folder, which takes the place of the project's.
  std::optional<std::string> model_config;
  /// Takes the place of the nearest `.trainplan.yaml`.
  std::optional<std::string> project_file;
  bool uses_project_file = true;
  /// The tools of other files that write what this one's jobs read. They must outlive the result.
  std::vector<Writer> writers;
};

}  // namespace trainplan
