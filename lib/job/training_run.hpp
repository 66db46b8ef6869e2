#pragma once

#include <string_view>
#include <vector>

#include "engine/context.hpp"

/// What several topics need to know about a training run.
namespace trainplan::features::training_run {

/// Call it before reporting that a flag which only training needs is absent. It throws Undecided if the flags are a
/// fragment, or if the entry script is the user's own and may work the value out itself.
void expect_in_input(Context& c, Flag absent);

/// False for the quantized optimizers of both Ascend stacks, which skip OptimizerConfig's checks.
bool checks_optimizer_config(Reader& c);

/// Whether the entry script is a stack's own for pretraining a GPT or a Mamba model.
bool pretrains_on_text(Reader& c);
/// Whether the entry script is a stack's own for fine-tuning, which picks a trainer by `--stage`.
bool posttrains(Reader& c);

/// Whether the entry script is known to build Megatron's GPT datasets from the data flags.
bool builds_gpt_datasets(Reader& c);

/// The words of a data flag, as Megatron reads them.
struct Blend {
  std::vector<std::string_view> prefixes;
  /// Empty unless every other word, from the first, is a number.
  std::vector<double> weights;
};

Blend blend_from(const std::vector<std::string_view>& words);

}  // namespace trainplan::features::training_run
