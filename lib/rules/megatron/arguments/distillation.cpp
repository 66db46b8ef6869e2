// Running a frozen teacher to save its logits, from which a student learns later.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::distillation {
namespace {

void check_saver(Context& c) {
  if (!c.has(flag::logits_save_dir)) {
    return;
  }
  if (!c.has(flag::logits_save_top_k)) {
    c.require_on(flag::logits_save_dir, flag::logits_save_top_k);
  }
  if (!c.on(flag::async_save)) {
    c.report(flag::logits_save_dir, "--logits-save-dir needs --async-save and --use-persistent-ckpt-worker")
      .missing(flag::async_save)
      .fix({Edit(flag::async_save, true), Edit(flag::use_persistent_ckpt_worker, true)});
  }
}

void check_selection(Context& c) {
  if (!c.has(flag::logits_save_dir)) {
    return;
  }
  for (const IntFlag count : {flag::logits_save_top_k, flag::logits_save_top_p_min_k}) {
    if (c.value_or(count, 1) < 1) {
      c.report(count, "{} must be at least 1", c.shown(count)).fix(count, 1);
    }
  }
  if (const RealFlag mass = flag::logits_save_top_p; c.has(mass) && (c[mass] <= 0 || c[mass] > 1)) {
    c.report(mass, "{} must be above 0 and at most 1", c.shown(mass)).fix_by_removing(mass);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "logit-saving-incomplete",
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .why = "Only the largest logits of each token are kept, and the worker that writes checkpoints in the background "
           "writes them too.",
    .upstream = k_validate_args,
    .upstream_names = "logits_save_dir",
    .bad = "--logits-save-dir logits",
    .good = "--logits-save-dir logits --async-save --use-persistent-ckpt-worker --logits-save-top-k 64",
    .check = check_saver,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .sets = {flag::use_distributed_optimizer, flag::overlap_param_gather},
    .because = "--freeze-all-layers leaves nothing to optimize",
    .apply =
      [](Context& c) {
        if (c.on(flag::freeze_all_layers)) {
          c.set(flag::use_distributed_optimizer, false);
          c.set(flag::overlap_param_gather, false);
        }
      },
  },
  Rule{
    .name = "logit-selection-invalid",
    .moment = Moment::train,
    .since = release::megatron(0, 19),
    .when = "before the optimizer is built",
    .why = "The logits to keep are chosen by a count and by a share of the probability.",
    .upstream = "Megatron-LM:megatron/training/distillation/logits_saver.py:LogitsSaverHooks.__init__",
    .bad = "--logits-save-dir logits --async-save --use-persistent-ckpt-worker --logits-save-top-k 0",
    .good = "--logits-save-dir logits --async-save --use-persistent-ckpt-worker --logits-save-top-k 64 "
            "--logits-save-top-p 0.9",
    .check = check_selection,
  },
};

const Registration k_registration({.id = feature::distillation, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::distillation
