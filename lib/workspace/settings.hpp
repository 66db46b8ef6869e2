#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/check.hpp"
#include "check/tools/pairing.hpp"
#include "input/overrides.hpp"
#include "input/read_options.hpp"
#include "plan/memory/device.hpp"

namespace trainplan {

/// What a client says about a job. The workspace adds the project's settings, its files and its caches.
struct Settings {
  ReadOptions read;
  Overrides overrides;
  CheckOptions check;
  /// The job's memory is checked against it.
  std::optional<Device> device;
  /// A Hugging Face config.json or its folder, which takes the place of the project's.
  std::optional<std::string> model_config;
  /// Takes the place of the nearest `.trainplan.yaml`.
  std::optional<std::string> project_file;
  bool uses_project_file = true;
  /// The tools of other files that write what this one's jobs read. They must outlive the result.
  std::vector<Writer> writers;
};

}  // namespace trainplan
