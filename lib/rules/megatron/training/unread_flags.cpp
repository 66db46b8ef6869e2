// Options of the run that the stack accepts and then does not act on.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::unread_flags {
namespace {

/// A flag that is read only when a switch is on.
struct Dependency {
  Flag option;
  Flag owner;
};

constexpr Dependency k_dependencies[] = {
  {flag::ddp_bucket_size, flag::overlap_grad_reduce},
  {flag::ddp_num_buckets, flag::overlap_grad_reduce},
  {flag::decoupled_min_lr, flag::decoupled_lr},
  {flag::manual_gc_interval, flag::manual_gc},
  {flag::optimizer_offload_fraction, flag::optimizer_cpu_offload},
  {flag::use_pytorch_profiler, flag::profile},
  {flag::wandb_exp_name, flag::wandb_project},
};

void check_dependencies(Context& c) {
  for (const auto& [option, owner] : k_dependencies) {
    // Megatron-FSDP switches the overlap on by itself.
    if (c.is_given(option) && c.on(option) && !c.on(owner) &&
        !(owner == flag::overlap_grad_reduce && c.on(flag::use_megatron_fsdp))) {
      c.report(option, "{} has no effect without {}", c.spelling(option), c.spelling(owner))
        .missing(owner)
        .fix_by_removing(option);
    }
  }
}

void check_checkpoint_format(Context& c) {
  if (c.on(flag::dist_ckpt_format_deprecated) && !c.is(flag::ckpt_format, c[flag::dist_ckpt_format_deprecated])) {
    c.report(flag::dist_ckpt_format_deprecated, "{} is ignored, and checkpoints are in the {} format",
             c.shown(flag::dist_ckpt_format_deprecated), c[flag::ckpt_format])
      .help("the format is chosen with --ckpt-format");
  } else if (c.on(flag::use_dist_ckpt_deprecated) && c.is(flag::ckpt_format, "torch")) {
    c.report(flag::use_dist_ckpt_deprecated, "--use-dist-ckpt is ignored, and checkpoints are in the torch format")
      .help("the format is chosen with --ckpt-format");
  }
}

constexpr Rule k_never_read{
  .name = "flag-never-read",
  .severity = Severity::warning,
  .moment = Moment::train,
  .before = release::megatron(0, 18),
  .why = "The flag is left over from an earlier release. The parser takes it, and no code looks at its value.",
  .upstream = "Megatron-LM:megatron/training/arguments.py:parse_args",
  .bad = "--no-scatter-gather-tensors-in-pipeline",
  .good = "--pipeline-model-parallel-size 2",
  .check =
    [](Context& c) {
      const auto report_if_given = [&](Flag flag) {
        if (c.is_given(flag)) {
          c.report(flag, "{} has no effect", c.spelling(flag)).fix_by_removing(flag);
        }
      };
      report_if_given(flag::scatter_gather_tensors_in_pipeline);
      if (c.is_since(release::megatron(0, 16))) {
        report_if_given(flag::dist_ckpt_save_pre_mcore_014);
        report_if_given(flag::exit_signal_handler_for_dataloader);
      }
      if (c.is_stack(k_megatron)) {
        report_if_given(flag::moe_extended_tp);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "option-without-its-switch",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "The flag tunes a feature that is off, and does not switch it on.",
    .upstream = "Megatron-LM:megatron/training/training.py:pretrain",
    .bad = "--ddp-bucket-size 1000000",
    .good = "--ddp-bucket-size 1000000 --overlap-grad-reduce",
    .check = check_dependencies,
  },
  Rule{
    .name = "wsd-decay-without-wsd",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "The length of the final decay is read only by the warm-up, stable, decay schedule.",
    .upstream = "Megatron-LM:megatron/core/optimizer_param_scheduler.py:OptimizerParamScheduler.get_lr",
    .bad = "--lr-wsd-decay-iters 10",
    .good = "--lr-wsd-decay-iters 10 --lr-decay-style WSD",
    .check =
      [](Context& c) {
        for (const Flag length : {flag::lr_wsd_decay_iters, flag::lr_wsd_decay_samples}) {
          if (c.has(length) && !c.is(flag::lr_decay_style, "WSD")) {
            c.report(length, "{} has no effect on a {} schedule", c.spelling(length), c[flag::lr_decay_style])
              .missing(flag::lr_decay_style)
              .fix(flag::lr_decay_style, "WSD");
          }
        }
      },
  },
  Rule{
    .name = "retired-checkpoint-flag-ignored",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "The flags are still parsed, but the format now comes from --ckpt-format alone.",
    .upstream = k_validate_args,
    .upstream_names = "ckpt_fully_parallel_save_deprecated use_dist_ckpt_deprecated dist_ckpt_format_deprecated",
    .bad = "--use-dist-ckpt --ckpt-format torch",
    .good = "--ckpt-format torch",
    .check = check_checkpoint_format,
  },
  k_never_read,
  variant_of(k_never_read, {.since = release::megatron(0, 18), .bad = "--dist-ckpt-save-pre-mcore-014"}),
};

const Registration k_registration({.id = feature::unread_flags, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::unread_flags
