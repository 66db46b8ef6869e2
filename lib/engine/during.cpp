#include "engine/during.hpp"

#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

// These two read their flag only if it is given, or `explain` would list most rules under it.

bool skips_training(Reader& c) {
  return c.is_given(flag::skip_train) && c.on(flag::skip_train);
}

/// Such a job exits as soon as it has written its checkpoint in another format, before it reads any data.
bool only_converts(Reader& c) {
  return c.is_given(flag::ckpt_convert_format) && c.has(flag::ckpt_convert_format);
}

bool builds_optimizer(Reader& c) {
  if (!c.is_since(release::megatron(0, 16)) || !skips_training(c)) {
    return true;
  }
  return c.is_since(release::megatron(0, 17)) && c.on(flag::perform_rl_step) && !c.on(flag::no_load_optim);
}

bool has_evaluation_set(Reader& c) {
  if (c[flag::eval_iters] < 1 && !c.on(flag::full_validation)) {
    return false;
  }
  if (c.has(flag::train_data_path)) {
    return c.has(flag::valid_data_path) || c.has(flag::test_data_path);
  }
  const std::string_view shares = c.has(flag::split) && !c.on(flag::mock_data) ? c[flag::split] : "1,1";
  return shares.find_first_of("123456789", shares.find_first_of(",/")) != std::string_view::npos;
}

}  // namespace

bool runs(Reader& c, During part) {
  if (!c.trains()) {
    return part == During::startup;
  }
  switch (part) {
    case During::startup:
      break;
    case During::optimizer_settings:
      return c.is_since(release::megatron(0, 18)) || builds_optimizer(c);
    case During::optimizer:
      return builds_optimizer(c);
    case During::datasets:
      // Reinforcement learning makes its own data.
      return !only_converts(c) && !c.on(flag::perform_rl_step);
    case During::forward:
      return !only_converts(c) && (!skips_training(c) || has_evaluation_set(c));
    case During::training:
      return !only_converts(c) && !skips_training(c);
    case During::evaluation:
      return !only_converts(c) && has_evaluation_set(c);
    case During::saving:
      return !only_converts(c) && !skips_training(c) && c.is_set(flag::save);
  }
  return true;
}

}  // namespace trainplan
