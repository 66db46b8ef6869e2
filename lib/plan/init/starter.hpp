#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/setup.hpp"
#include "input/launch.hpp"
#include "plan/fit/figures.hpp"
#include "plan/init/converter.hpp"
#include "plan/init/draft.hpp"

namespace trainplan::init {

struct Request {
  const Stack* stack = nullptr;
  std::shared_ptr<const shape::ModelConfig> model;
  Device device;
  /// Without a size, the fewest nodes that hold the job are taken, in powers of two.
  Cluster cluster;
  /// They replace or add to the flags that are written, and the search leaves them alone.
  std::vector<std::string> job_flags;
  bool is_from_scratch = false;
  /// The weights are to come from the stack's own converter, even where another would allow more layouts.
  bool needs_converter = false;
};

/// A launch that builds the model, on the fastest layout that was found to fit.
struct Starter {
  std::shared_ptr<const Setup> setup;
  Draft draft;
  std::int64_t nodes = 1;
  std::int64_t devices_per_node = 1;
  std::vector<std::pair<std::string, std::string>> env;
  fit::Figures figures;
  /// A sentence for each trait of the model that the launch lacks.
  std::vector<std::string> left_out;
  /// Empty if none is needed, or none writes this layout.
  std::optional<Converter> converter;
};

struct Outcome {
  std::optional<Starter> starter;
  /// Why there is none.
  std::string obstacle;
};

/// Throws Error for a family that is not known, a model that the stack cannot build, or faulty flags.
Outcome write_starter(const Request& request);

}  // namespace trainplan::init
