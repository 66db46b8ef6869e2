#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/files.hpp"
#include "engine/entry.hpp"
#include "engine/setup.hpp"
#include "flags/argparse.hpp"
#include "input/launch.hpp"

namespace trainplan {

/// One launch as one stack reads it. It points into the launch.
struct Job {
  const Launch* launch = nullptr;
  std::shared_ptr<const Setup> setup;
  /// With the world size and the tokenizer's size among its values.
  Arguments arguments;
  Entry entry;
  bool is_partial = false;
  bool checks_paths = false;
  std::shared_ptr<const Files> files = no_files();
};

}  // namespace trainplan
