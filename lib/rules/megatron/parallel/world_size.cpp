// How the devices divide into model replicas.

#include "engine/context.hpp"
#include "job/rank_groups.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::world_size {
namespace {

/// The first release in which an encoder cannot have stages or a TP of its own.
constexpr Release k_without_encoders = release::megatron(0, 14);

void check_world_size(Context& c) {
  const Int replica = replica_size(c);
  if (replica == 1 || c[flag::world_size] % replica == 0) {
    return;
  }
  const std::string encoder = c[flag::encoder_pipeline_model_parallel_size] == 0
                                ? ""
                                : fmt::format(", and {} for the encoder",
                                              c[flag::encoder_tensor_model_parallel_size] *
                                                c[flag::encoder_pipeline_model_parallel_size] *
                                                c[flag::context_parallel_size]);
  const Int holders = dense_shard_holders(c);
  const std::string shards = holders == 1 ? "" : fmt::format(" x {} weight shards of each TP slice", holders);
  c.report(flag::world_size,
           "a world size of {} cannot be split into model replicas of {} devices (TP {} x PP {} x CP {}{}{})",
           c[flag::world_size], replica, c[flag::tensor_model_parallel_size], c[flag::pipeline_model_parallel_size],
           c[flag::context_parallel_size], shards, encoder)
    .fix_to_divisor(flag::tensor_model_parallel_size, c[flag::world_size])
    .fix_to_divisor(flag::pipeline_model_parallel_size, c[flag::world_size])
    .fix_to_divisor(flag::context_parallel_size, c[flag::world_size])
    .fix_by_removing(flag::tensor_parallel_num_weight_shards)
    .fix_to_multiple(flag::world_size, replica)
    .invalidates(flag::world_size);
}

constexpr Rule k_not_divisible{
  .name = "world-size-not-divisible",
  .moment = Moment::arguments,
  .before = k_without_encoders,
  .why = "Each copy of the model takes TP x PP x CP devices, and every device must belong to a whole copy.",
  .upstream = k_validate_args,
  .upstream_names = "total_model_size encoder_model_size decoder_model_size",
  .bad = "WORLD_SIZE=6 --tensor-model-parallel-size 4",
  .good = "WORLD_SIZE=8 --tensor-model-parallel-size 4",
  .check = check_world_size,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "zero-experts",
    .moment = Moment::arguments,
    .before = k_without_encoders,
    .why = "Zero experts is meant to give a dense model, but Megatron first takes it for an encoder that shares a "
           "stage, and demands an encoder TP equal to the decoder's.",
    .upstream = k_validate_args,
    .upstream_names = "num_experts",
    .bad = "--num-experts 0",
    .good = "--num-experts 4 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.value_or(flag::num_experts, 1) == 0 && c[flag::encoder_pipeline_model_parallel_size] == 0 &&
            c[flag::encoder_tensor_model_parallel_size] != c[flag::tensor_model_parallel_size]) {
          c.report(flag::num_experts, "--num-experts 0 stops the job; a dense model leaves the flag out")
            .fix_by_removing(flag::num_experts);
        }
      },
  },
  Rule{
    .name = "heads-not-divisible-by-encoder-tp",
    .moment = Moment::arguments,
    .before = k_without_encoders,
    .why = "Each tensor-parallel rank of the encoder holds a whole number of attention heads.",
    .upstream = k_validate_args,
    .upstream_names = "encoder_tensor_model_parallel_size",
    .bad = "--tensor-model-parallel-size 4 --encoder-tensor-model-parallel-size 3",
    .good = "--tensor-model-parallel-size 4 --encoder-tensor-model-parallel-size 4",
    .check =
      [](Context& c) {
        if (c[flag::encoder_tensor_model_parallel_size] > 0) {
          c.require_multiple(flag::num_attention_heads, flag::encoder_tensor_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "encoder-tp-above-decoder-tp",
    .moment = Moment::arguments,
    .before = k_without_encoders,
    .why = "Every encoder rank must have at least one decoder rank to send its output to.",
    .upstream = k_validate_args,
    .upstream_names = "encoder_tensor_model_parallel_size",
    .bad = "--tensor-model-parallel-size 2 --encoder-tensor-model-parallel-size 4",
    .good = "--tensor-model-parallel-size 2 --encoder-tensor-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c[flag::encoder_tensor_model_parallel_size] > 0 &&
            c[flag::encoder_tensor_model_parallel_size] > c[flag::tensor_model_parallel_size]) {
          c.report(flag::encoder_tensor_model_parallel_size, "the encoder's TP of {} is above the decoder's TP of {}",
                   c[flag::encoder_tensor_model_parallel_size], c[flag::tensor_model_parallel_size])
            .fix(flag::encoder_tensor_model_parallel_size, c[flag::tensor_model_parallel_size]);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::encoder_tensor_model_parallel_size},
    .because = "an encoder with its own stages takes the decoder's TP by default",
    .apply =
      [](Context& c) {
        if (c[flag::encoder_pipeline_model_parallel_size] > 0 && c[flag::encoder_tensor_model_parallel_size] == 0) {
          c.set(flag::encoder_tensor_model_parallel_size, c[flag::tensor_model_parallel_size]);
        }
      },
  },
  k_not_divisible,
  variant_of(k_not_divisible,
             {.since = k_without_encoders, .upstream = k_validate_args, .upstream_names = "total_model_size"}),
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::data_parallel_size},
    .because = "it is the world size over the devices of one replica",
    .apply = [](Context& c) { c.set(flag::data_parallel_size, c[flag::world_size] / replica_size(c)); },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::transformer_pipeline_model_parallel_size},
    .because = "it starts as the pipeline size",
    .apply =
      [](Context& c) {
        c.set(flag::transformer_pipeline_model_parallel_size, c.value(flag::pipeline_model_parallel_size));
      },
  },
  Rule{
    .name = "split-rank-leaves-no-decoder",
    .moment = Moment::arguments,
    .before = k_without_encoders,
    .why = "The stages before the split rank go to the encoder, and the decoder needs at least one of its own.",
    .upstream = k_validate_args,
    .upstream_names = "pipeline_model_parallel_split_rank",
    .bad = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-split-rank 2",
    .good = "--pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.has(flag::pipeline_model_parallel_split_rank) &&
            c[flag::pipeline_model_parallel_split_rank] >= c[flag::pipeline_model_parallel_size]) {
          c.report(flag::pipeline_model_parallel_split_rank,
                   "a split at rank {} leaves none of the {} pipeline stages to the decoder",
                   c[flag::pipeline_model_parallel_split_rank], c[flag::pipeline_model_parallel_size])
            .fix_by_removing(flag::pipeline_model_parallel_split_rank)
            .invalidates(flag::pipeline_model_parallel_split_rank);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::encoder_pipeline_model_parallel_size, flag::pipeline_model_parallel_size},
    .because = "the stages before the split rank go to the encoder",
    .apply =
      [](Context& c) {
        if (c.has(flag::pipeline_model_parallel_split_rank)) {
          c.set(flag::encoder_pipeline_model_parallel_size, c[flag::pipeline_model_parallel_split_rank]);
          c.set(flag::pipeline_model_parallel_size,
                c[flag::pipeline_model_parallel_size] - c[flag::pipeline_model_parallel_split_rank]);
        }
      },
  },
  Rule{
    .name = "hierarchical-cp-sizes-mismatch",
    .moment = Moment::arguments,
    .why = "The levels of hierarchical context parallelism are factors of one context-parallel group.",
    .upstream = k_validate_args,
    .upstream_names = "hierarchical_context_parallel_sizes",
    .bad = "--context-parallel-size 4 --hierarchical-context-parallel-sizes 2 4 --transformer-impl transformer_engine "
           "--use-flash-attn",
    .good = "--context-parallel-size 4 --hierarchical-context-parallel-sizes 2 2 --transformer-impl transformer_engine "
            "--use-flash-attn --normalization RMSNorm",
    .check =
      [](Context& c) {
        if (!c.on(flag::hierarchical_context_parallel_sizes)) {
          return;
        }
        Int product = 1;
        for (const Int level : c[flag::hierarchical_context_parallel_sizes]) {
          product *= level;
        }
        if (product != c[flag::context_parallel_size]) {
          c.report(flag::hierarchical_context_parallel_sizes,
                   "the hierarchical sizes multiply to {}, but --context-parallel-size is {}", product,
                   c[flag::context_parallel_size])
            .also(flag::context_parallel_size)
            .fix(flag::context_parallel_size, product)
            .fix_by_removing(flag::hierarchical_context_parallel_sizes);
        }
      },
  },
  Rule{
    .name = "hierarchical-cp-sizes-missing",
    .moment = Moment::arguments,
    .why = "The a2a+p2p mode uses all-to-all on one level of the group and a ring on the other, so it must be told the "
           "two sizes.",
    .upstream = k_validate_args,
    .upstream_names = "hierarchical_context_parallel_sizes",
    .bad = "--context-parallel-size 4 --cp-comm-type a2a+p2p --transformer-impl transformer_engine --use-flash-attn",
    .good = "--context-parallel-size 4 --cp-comm-type a2a+p2p --hierarchical-context-parallel-sizes 2 2 "
            "--transformer-impl transformer_engine --use-flash-attn --normalization RMSNorm",
    .check =
      [](Context& c) {
        if (c.includes(flag::cp_comm_type, "a2a+p2p") && !c.has(flag::hierarchical_context_parallel_sizes)) {
          c.require_on(flag::cp_comm_type, flag::hierarchical_context_parallel_sizes);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::expert_tensor_parallel_size},
    .because = "experts take the model's TP by default",
    .apply =
      [](Context& c) {
        if (!c.has(flag::expert_tensor_parallel_size)) {
          c.set(flag::expert_tensor_parallel_size, c[flag::tensor_model_parallel_size]);
        }
      },
  },
};

const Registration k_registration({.id = feature::world_size, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::world_size
