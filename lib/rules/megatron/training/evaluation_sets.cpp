// Jobs that only evaluate, and several validation sets that are each evaluated by themselves.

#include "engine/context.hpp"
#include "job/training_run.hpp"

namespace trainplan::features::evaluation_sets {
namespace {

void check_names(Context& c) {
  if (!c.on(flag::validation_set_names) || !training_run::builds_gpt_datasets(c)) {
    return;
  }
  if (!c.on(flag::multiple_validation_sets)) {
    c.require_on(flag::validation_set_names, flag::multiple_validation_sets);
  } else if (c.has(flag::valid_data_path)) {
    const std::size_t sets = training_run::blend_from(c[flag::valid_data_path]).prefixes.size();
    if (const std::size_t names = c[flag::validation_set_names].size(); names != sets) {
      c.report(flag::validation_set_names, "the number of names, {}, is not that of the validation sets, {}", names,
               sets)
        .fix_by_removing(flag::validation_set_names);
    }
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "validation-sets-without-full-validation",
    .moment = Moment::train,
    .during = During::datasets,
    .since = release::megatron(0, 14),
    .when = "when the data loaders are built",
    .why = "A job counts the samples that it has taken from one validation set only, so several must each be read from "
           "start to end.",
    .upstream = "Megatron-LM:megatron/training/training.py:build_train_valid_test_data_loaders",
    .bad = "--train-data-path a --valid-data-path b c --multiple-validation-sets without --mock-data",
    .good =
      "--train-data-path a --valid-data-path b c --multiple-validation-sets --full-validation without --mock-data",
    .check =
      [](Context& c) {
        if (c.on(flag::multiple_validation_sets) && !c.on(flag::skip_train)) {
          c.require_on(flag::multiple_validation_sets, flag::full_validation);
        }
      },
  },
  Rule{
    .name = "validation-set-names-do-not-fit",
    .moment = Moment::train,
    .during = During::evaluation,
    .since = release::megatron(0, 18),
    .why = "The names label the results of separate validation sets, one each.",
    .upstream = "Megatron-LM:megatron/training/training.py:evaluate_and_print_results",
    .upstream_names = "validation_set_names",
    .bad = "--train-data-path a --valid-data-path b c --multiple-validation-sets --full-validation "
           "--validation-set-names wiki without --mock-data",
    .good = "--train-data-path a --valid-data-path b c --multiple-validation-sets --full-validation "
            "--validation-set-names wiki code without --mock-data",
    .check = check_names,
  },
  Rule{
    .name = "skipped-training-without-length",
    .moment = Moment::train,
    .during = During::datasets,
    .since = release::megatron(0, 16),
    .why = "The training set is sized from the length of the run even when training is skipped. Without one, Python "
           "stops with a TypeError.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_train_valid_test_num_samples",
    .bad = "--skip-train without --train-iters",
    .good = "--skip-train",
    .check =
      [](Context& c) {
        if (c.on(flag::skip_train) && !c.has(flag::train_iters) && !c.on(flag::train_samples)) {
          training_run::expect_in_input(c, flag::train_iters);
          c.report(flag::skip_train, "--skip-train still needs --train-iters or --train-samples")
            .missing(flag::train_iters)
            .fix(flag::train_iters, 1);
        }
      },
  },
};

const Registration k_registration(part::evaluation_sets, k_steps);

}  // namespace
}  // namespace trainplan::features::evaluation_sets
