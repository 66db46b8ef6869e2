#pragma once

#include <cstdint>
#include <string_view>

namespace trainplan {

class Reader;

/// The parts of a job that some jobs leave out. An entry script that does not train has none but the first.
enum class During : std::uint8_t {
  startup,             ///< What every job goes through.
  optimizer_settings,  ///< OptimizerConfig and the settings of the gradient buffers.
  optimizer,           ///< Building the optimizer, its scheduler and the gradient buffers.
  datasets,            ///< Sizing and building the datasets and their loaders.
  forward,             ///< Any forward pass, whether it trains or evaluates.
  training,            ///< What only the training loop does: recompute, backward passes, updates and their logs.
  evaluation,          ///< A validation or test set, during training or after it.
  saving,              ///< The checkpoints that training writes.
};

/// Whether the job gets to that part.
bool runs(Reader& c, During part);

/// Ends the sentence "the job fails ...".
constexpr std::string_view first_time_of(During part) {
  switch (part) {
    case During::startup:
      break;
    case During::optimizer_settings:
    case During::optimizer:
      return "when the optimizer is built";
    case During::datasets:
      return "when the datasets are built";
    case During::forward:
    case During::training:
      return "in the first step";
    case During::evaluation:
      return "at the first evaluation";
    case During::saving:
      return "at the first checkpoint";
  }
  return {};
}

}  // namespace trainplan
