#include "job/training_run.hpp"

#include "base/number.hpp"
#include "engine/resolution.hpp"

namespace trainplan::features::training_run {

void expect_in_input(Context& c, Flag absent) {
  const Job& job = *c.resolution().job;
  if (job.is_partial || job.entry.may_add_flags) {
    throw Undecided{std::string(c.spelling(absent))};
  }
}

bool checks_optimizer_config(Reader& c) {
  return !((c.on(flag::quant_states) || c.on(flag::quant_grads)) && c.is_installed(feature::low_precision_optimizer));
}

bool pretrains_on_text(Reader& c) {
  const Program& program = c.program();
  return program.is_known() && program.role == Program::Role::pretraining && program.model != Program::Model::other;
}

bool posttrains(Reader& c) {
  return c.program().role == Program::Role::post_training;
}

bool builds_gpt_datasets(Reader& c) {
  return runs(c, During::datasets) && (pretrains_on_text(c) || (posttrains(c) && !c.on(flag::is_instruction_dataset) &&
                                                                !c.on(flag::is_pairwise_dataset)));
}

Blend blend_from(const std::vector<std::string_view>& words) {
  Blend blend;
  for (std::size_t index = 0; index < words.size(); index += 2) {
    const std::optional<double> weight = parse_python_float(words[index]);
    if (!weight || words.size() % 2 != 0) {
      return {.prefixes = words};
    }
    blend.weights.push_back(*weight);
    blend.prefixes.push_back(words[index + 1]);
  }
  return blend;
}

}  // namespace trainplan::features::training_run
