// What the models from before Megatron Core, and Retro, cannot do.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::legacy_models {
namespace {

void refuse(Context& c, Flag other) {
  c.report(other, "{} cannot be used with --use-legacy-models", c.shown(other))
    .fix_by_removing(flag::use_legacy_models)
    .fix_by_removing(other);
}

void check_features(Context& c) {
  if (!c.on(flag::use_legacy_models)) {
    return;
  }
  for (const Flag flag : {flag::overlap_param_gather, flag::rotary_interleaved}) {
    if (c.on(flag)) {
      refuse(c, flag);
    }
  }
  for (const Flag flag :
       std::initializer_list<Flag>{flag::decoupled_lr, flag::decoupled_min_lr, flag::moe_latent_size}) {
    if (c.has(flag)) {
      refuse(c, flag);
    }
  }
  if (c[flag::context_parallel_size] > 1) {
    refuse(c, flag::context_parallel_size);
  } else if (c.on(flag::mtp_num_layers)) {
    refuse(c, flag::mtp_num_layers);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "legacy-models-with-distributed-checkpoint",
    .moment = Moment::arguments,
    .before = release::megatron(0, 18),
    .why = "Legacy models cannot describe how their tensors are sharded, which every format but torch needs. The "
           "default format is torch_dist.",
    .upstream = k_validate_args,
    .upstream_names = "use_legacy_models",
    .bad = "--use-legacy-models",
    .good = "--use-legacy-models --ckpt-format torch --no-masked-softmax-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::use_legacy_models)) {
          c.require_one_of(flag::use_legacy_models, flag::ckpt_format, {"torch"});
        }
      },
  },
  Rule{
    .name = "core-feature-with-legacy-models",
    .moment = Moment::arguments,
    .before = release::megatron(0, 18),
    .why = "Overlapped parameter gathers, interleaved RoPE, a decoupled learning rate, context parallelism, latent "
           "experts and multi-token prediction exist only for Megatron Core's models.",
    .upstream = k_validate_args,
    .upstream_names = "use_legacy_models",
    .bad = "--use-legacy-models --ckpt-format torch --decoupled-lr 1e-4",
    .good = "--use-legacy-models --ckpt-format torch --no-masked-softmax-fusion",
    .check = check_features,
  },
  Rule{
    .name = "retro-without-train-samples",
    .moment = Moment::arguments,
    .before = release::megatron(0, 16),
    .why =
      "Retro's neighbours are looked up beforehand for a fixed number of samples, which its project directory records.",
    .upstream = k_validate_args,
    .upstream_names = "retro_add_retriever",
    .bad = "--retro-add-retriever",
    .good = "--retro-add-retriever --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.on(flag::retro_add_retriever) && !c.has(flag::train_samples)) {
          c.require_on(flag::retro_add_retriever, flag::retro_project_dir);
        }
      },
  },
  Rule{
    .name = "retro-with-split-sequence-or-pipeline",
    .moment = Moment::arguments,
    .before = release::megatron(0, 16),
    .why = "Retro's chunked cross-attention needs whole sequences, and the retrieved neighbours on the same stage.",
    .upstream = k_validate_args,
    .upstream_names = "retro_add_retriever",
    .bad = "--retro-add-retriever --train-samples 3200 --pipeline-model-parallel-size 2 without --train-iters",
    .good = "--retro-add-retriever --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.on(flag::retro_add_retriever)) {
          c.require_off(flag::retro_add_retriever, flag::sequence_parallel);
          c.require_equal(flag::retro_add_retriever, flag::pipeline_model_parallel_size, 1);
        }
      },
  },
};

const Registration k_registration({.id = feature::legacy_models, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::legacy_models
