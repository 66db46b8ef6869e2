// What validation demands of the checkpoint flags.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::checkpoints {
namespace {

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::use_dist_ckpt},
    .because = "every checkpoint format but torch is distributed",
    .apply = [](Context& c) { c.set(flag::use_dist_ckpt, !c.is(flag::ckpt_format, "torch")); },
  },
  Rule{
    .name = "save-interval-missing",
    .moment = Moment::arguments,
    .why = "The interval between checkpoints has no default, even for a job that should save only at its end.",
    .upstream = k_validate_args,
    .upstream_names = "save_interval",
    .bad = "--save out",
    .good = "--save out --save-interval 100",
    .check =
      [](Context& c) {
        if (c.has(flag::save) && !c.has(flag::save_interval)) {
          Finding& finding = c.report(flag::save, "--save needs --save-interval")
                               .missing(flag::save_interval)
                               .invalidates(flag::save_interval);
          finding.fix(flag::save_interval,
                      c.is_known(flag::train_iters) && c.on(flag::train_iters) ? c[flag::train_iters] : Int(1000));
        }
      },
  },
  Rule{
    .name = "in-memory-checkpoints-not-implemented",
    .moment = Moment::arguments,
    .why = "The parser offers in_memory, but only global and local non-persistent checkpoints exist.",
    .upstream = k_validate_args,
    .upstream_names = "non_persistent_ckpt_type",
    .bad = "--non-persistent-ckpt-type in_memory",
    .good = "--non-persistent-ckpt-type global",
    .check =
      [](Context& c) {
        if (c.is(flag::non_persistent_ckpt_type, "in_memory")) {
          c.report(flag::non_persistent_ckpt_type, "in_memory checkpoints are not implemented")
            .fix(flag::non_persistent_ckpt_type, "global");
        }
      },
  },
  Rule{
    .name = "local-checkpoint-dir-missing",
    .moment = Moment::arguments,
    .why = "Local checkpoints go to each node's own disk, at a place that has no default.",
    .upstream = k_validate_args,
    .upstream_names = "non_persistent_local_ckpt_dir",
    .bad = "--non-persistent-ckpt-type local",
    .good = "--non-persistent-ckpt-type local --non-persistent-local-ckpt-dir /scratch",
    .check =
      [](Context& c) {
        if (c.is(flag::non_persistent_ckpt_type, "local") && !c.has(flag::non_persistent_local_ckpt_dir)) {
          c.require_on(flag::non_persistent_ckpt_type, flag::non_persistent_local_ckpt_dir);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .apply =
      [](Context& c) {
        if (c.is(flag::non_persistent_ckpt_type, "local")) {
          c.need_from_machine("nvidia_resiliency_ext");
        }
      },
  },
  Rule{
    .name = "replication-incomplete",
    .moment = Moment::arguments,
    .why =
      "Replication copies each rank's local checkpoint to the rank that is --replication-jump away, so it needs both.",
    .upstream = k_validate_args,
    .upstream_names = "replication",
    .bad = "--replication",
    .good =
      "--replication --replication-jump 4 --non-persistent-ckpt-type local --non-persistent-local-ckpt-dir /scratch",
    .check =
      [](Context& c) {
        if (!c.on(flag::replication)) {
          return;
        }
        if (!c.has(flag::replication_jump)) {
          c.require_on(flag::replication, flag::replication_jump);
        }
        c.require_one_of(flag::replication, flag::non_persistent_ckpt_type, {"local"});
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::replication_jump},
    .because = "there is no --replication",
    .apply =
      [](Context& c) {
        if (!c.on(flag::replication) && c.on(flag::replication_jump)) {
          c.set(flag::replication_jump, Value());
        }
      },
  },
  Rule{
    .name = "torch-dcp-without-fsdp2",
    .moment = Moment::arguments,
    .why = "The torch_dcp format stores FSDP2's distributed tensors, and knows nothing of Megatron's own sharding.",
    .upstream = k_validate_args,
    .upstream_names = "ckpt_format",
    .bad = "--ckpt-format torch_dcp",
    .good = "--ckpt-format torch_dcp --use-torch-fsdp2 --no-gradient-accumulation-fusion "
            "--untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.is(flag::ckpt_format, "torch_dcp")) {
          c.require_on(flag::ckpt_format, flag::use_torch_fsdp2);
        }
      },
  },
  Rule{
    .name = "torch-dcp-with-model-parallel",
    .moment = Moment::arguments,
    .why = "The torch_dcp format would take the shards of different tensor-parallel ranks for copies of one tensor.",
    .upstream = k_validate_args,
    .upstream_names = "ckpt_format",
    .bad = "--ckpt-format torch_dcp --use-torch-fsdp2 --no-gradient-accumulation-fusion "
           "--untie-embeddings-and-output-weights --tensor-model-parallel-size 2",
    .good = "--ckpt-format torch_dcp --use-torch-fsdp2 --no-gradient-accumulation-fusion "
            "--untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (!c.is(flag::ckpt_format, "torch_dcp") || !c.on(flag::use_torch_fsdp2)) {
          return;
        }
        // FSDP2 refuses the decoder's pipeline by itself.
        for (const IntFlag size : {flag::tensor_model_parallel_size, flag::encoder_pipeline_model_parallel_size}) {
          if (c[size] > 1) {
            c.report(size, "--ckpt-format torch_dcp cannot be used with {}", c.shown(size))
              .fix(flag::ckpt_format, "torch_dist");
          }
        }
      },
  },
};

const Registration k_registration({.id = feature::checkpoints, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::checkpoints
