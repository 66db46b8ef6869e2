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

bool only_converts(Reader& c) {
  return c.has(flag::ckpt_convert_format);
}

bool takes_steps(Reader& c) {
  return !c.on(flag::skip_train) && !only_converts(c);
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

bool builds_datasets(Reader& c) {
  return !only_converts(c) && !c.on(flag::perform_rl_step);
}

bool builds_gpt_datasets(Reader& c) {
  return builds_datasets(c) && (pretrains_on_text(c) || (posttrains(c) && !c.on(flag::is_instruction_dataset) &&
                                                         !c.on(flag::is_pairwise_dataset)));
}

bool saves_checkpoints(Reader& c) {
  return c.is_set(flag::save) && takes_steps(c);
}

bool evaluates(Reader& c) {
  if (c[flag::eval_iters] < 1 && !c.on(flag::full_validation)) {
    return false;
  }
  if (c.has(flag::train_data_path)) {
    return c.has(flag::valid_data_path) || c.has(flag::test_data_path);
  }
  const std::string_view shares = c.has(flag::split) && !c.on(flag::mock_data) ? c[flag::split] : "1,1";
  return shares.find_first_of("123456789", shares.find_first_of(",/")) != std::string_view::npos;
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
