#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/shape/model_config.hpp"
#include "plan/init/draft.hpp"

namespace trainplan::init {

/// What the flags depend on besides the model.
struct Purpose {
  std::int64_t world_size = 1;
  std::int64_t sequence_length = 1;
  bool is_from_scratch = false;
};

/// Adds the flags that build the model, and returns a sentence for each trait that the stack has no flags for. Throws
/// Error if it cannot build the model's tensors.
std::vector<std::string> add_model_flags(Draft& draft, const shape::ModelConfig& model, const Purpose& purpose);
/// Adds all else that a job needs, on a layout that splits nothing.
void add_training_flags(Draft& draft, const shape::ModelConfig& model, const Purpose& purpose);

}  // namespace trainplan::init
