// Where MindSpeed-LLM's copy of the training loop differs from Megatron's.

#include "engine/context.hpp"
#include "job/rampup.hpp"

namespace trainplan::features::training_loop {
namespace {

constexpr std::string_view k_loop = "MindSpeed-LLM:mindspeed_llm/training/training.py:train";

constexpr Flag k_unread_by_loop[] = {flag::non_persistent_save_interval,
                                     flag::check_weight_hash_across_dp_replicas_interval, flag::iterations_to_skip,
                                     flag::train_sync_interval, flag::log_straggler};

/// Whether the batch has surely grown before the last step.
bool batch_grows(Reader& c) {
  const std::optional<rampup::Rampup> ramp = rampup::parse_rampup(c);
  return ramp && c[flag::global_batch_size] > ramp->start &&
         ramp->samples + 2 * c[flag::global_batch_size] <= c[flag::train_samples];
}

constexpr Step k_steps[] = {
  Rule{
    .name = "external-dataloader-unsupported",
    .moment = Moment::train,
    .during = During::datasets,
    .when = "when the data loaders are built",
    .why = "MindSpeed-LLM builds its data loaders itself, and knows only the single and cyclic kinds.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/legacy/data/data_samplers.py:build_pretraining_data_loader",
    .bad = "--dataloader-type external",
    .good = "--dataloader-type cyclic",
    .check =
      [](Context& c) {
        if (c.is(flag::dataloader_type, "external")) {
          c.report(flag::dataloader_type, "MindSpeed-LLM has no external data loader")
            .fix_by_removing(flag::dataloader_type);
        }
      },
  },
  Rule{
    .name = "rampup-without-save",
    .moment = Moment::train,
    .during = During::training,
    .when = "when the batch first grows",
    .why = "The loop saves a checkpoint each time the batch grows. Unlike Megatron's, it does not ask first whether "
           "there is a folder to save to.",
    .upstream = k_loop,
    .bad = "--rampup-batch-size 8 8 1000 --train-samples 3200 without --train-iters",
    .good = "--rampup-batch-size 8 8 1000 --train-samples 3200 --save out --save-interval 50 without --train-iters",
    .check =
      [](Context& c) {
        if (c.has(flag::rampup_batch_size) && !c.has(flag::save) && c.has(flag::train_samples) && batch_grows(c)) {
          c.require_on(flag::rampup_batch_size, flag::save);
        }
      },
  },
  Rule{
    .name = "flag-unread-by-llm-loop",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "during training",
    .why = "MindSpeed-LLM replaces Megatron's training loop with a copy of an older one, which lacks these options.",
    .upstream = k_loop,
    .bad = "--iterations-to-skip 10",
    .good = "--exit-interval 10",
    .check =
      [](Context& c) {
        for (const Flag unread : k_unread_by_loop) {
          if (c.is_given(unread)) {
            c.report(unread, "{} has no effect in MindSpeed-LLM's training loop", c.spelling(unread))
              .fix_by_removing(unread);
          }
        }
      },
  },
};

const Registration k_registration(part::training_loop, k_steps);

}  // namespace
}  // namespace trainplan::features::training_loop
