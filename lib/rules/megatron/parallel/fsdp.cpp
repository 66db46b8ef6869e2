// What Megatron's validation demands of PyTorch's FSDP2 and of its own FSDP.

#include "engine/context.hpp"
#include "job/optimizer_state.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::fsdp {
namespace {

constexpr Rule k_weight_hash{
  .name = "weight-hash-check-with-sharded-parameters",
  .moment = Moment::arguments,
  .before = release::megatron(0, 14),
  .why =
    "The check compares each rank's weights with its replicas', and with sharded parameters no two ranks hold "
    "the same ones.",
  .upstream = k_validate_args,
  .upstream_names = "use_custom_fsdp",
  .bad =
    "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim_grads_params "
    "--no-gradient-accumulation-fusion --check-weight-hash-across-dp-replicas-interval 10",
  .good =
    "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim_grads_params "
    "--no-gradient-accumulation-fusion",
  .check =
    [](Context& c) {
      if (c.on(megatron_fsdp_switch(c)) && c.is(flag::data_parallel_sharding_strategy, "optim_grads_params") &&
          c.has(flag::check_weight_hash_across_dp_replicas_interval)) {
        c.report(flag::check_weight_hash_across_dp_replicas_interval,
                 "weight hashes cannot be compared when optim_grads_params shards the weights")
          .fix_by_removing(flag::check_weight_hash_across_dp_replicas_interval);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "fsdp2-with-pipeline-parallel",
    .moment = Moment::arguments,
    .why =
      "FSDP2 gathers a layer's parameters for every forward pass, which Megatron's pipeline schedules do not drive.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2",
    .bad = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights "
           "--pipeline-model-parallel-size 2",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_equal(flag::use_torch_fsdp2, flag::pipeline_model_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "fsdp2-with-expert-parallel",
    .moment = Moment::arguments,
    .why = "FSDP2 shards every parameter over one data-parallel group, but experts that are spread over ranks need a "
           "group of their own.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2",
    .bad = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights --num-experts 4 "
           "--disable-bias-linear --expert-model-parallel-size 2",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights --num-experts 4 "
            "--disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_equal(flag::use_torch_fsdp2, flag::expert_model_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "fsdp2-with-distributed-optimizer",
    .moment = Moment::arguments,
    .why = "Both shard the optimizer's state over the data-parallel ranks.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2",
    .bad = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights "
           "--use-distributed-optimizer",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_off(flag::use_torch_fsdp2, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "fsdp2-with-gradient-accumulation-fusion",
    .moment = Moment::arguments,
    .why = "The fused kernel adds into Megatron's own gradient buffer, which does not exist under FSDP2.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2",
    .bad = "--use-torch-fsdp2 --untie-embeddings-and-output-weights",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_off(flag::use_torch_fsdp2, flag::gradient_accumulation_fusion);
        }
      },
  },
  Rule{
    .name = "fsdp2-with-torch-checkpoints",
    .moment = Moment::arguments,
    .why = "The torch format saves whole tensors, and FSDP2 holds only shards.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2",
    .bad =
      "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights --ckpt-format torch",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights --ckpt-format "
            "torch_dist",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_one_of(flag::use_torch_fsdp2, flag::ckpt_format, {"torch_dist", "torch_dcp"});
        }
      },
  },
  Rule{
    .name = "fsdp2-with-tied-embeddings",
    .moment = Moment::arguments,
    .why = "FSDP2 frees the embedding's weight after its forward pass, before the output layer could share it.",
    .upstream = k_validate_args,
    .upstream_names = "untie_embeddings_and_output_weights",
    .bad = "--use-torch-fsdp2 --no-gradient-accumulation-fusion",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_on(flag::use_torch_fsdp2, flag::untie_embeddings_and_output_weights);
        }
      },
  },
  Rule{
    .name = "fsdp2-with-fp16",
    .moment = Moment::arguments,
    .why = "Megatron's loss scaling has not been adapted to FSDP2's sharded gradients.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2",
    .bad =
      "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights --fp16 without --bf16",
    .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.require_off(flag::use_torch_fsdp2, flag::fp16);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-without-distributed-optimizer",
    .moment = Moment::arguments,
    .before = release::megatron(0, 14),
    .why = "Megatron's own FSDP leaves the sharded update to the distributed optimizer.",
    .upstream = k_validate_args,
    .upstream_names = "use_custom_fsdp",
    .bad = "--use-custom-fsdp",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp)) {
          c.require_on(flag::use_custom_fsdp, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "sharded-gradients-with-accumulation-fusion",
    .moment = Moment::arguments,
    .before = release::megatron(0, 14),
    .why = "The fused kernel adds into a whole gradient buffer, and these strategies keep only a shard of it.",
    .upstream = k_validate_args,
    .upstream_names = "use_custom_fsdp",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim_grads",
    .good = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim_grads "
            "--no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) &&
            c.is_one_of(flag::data_parallel_sharding_strategy, {"optim_grads", "optim_grads_params"})) {
          c.require_off(flag::data_parallel_sharding_strategy, flag::gradient_accumulation_fusion);
        }
      },
  },
  k_weight_hash,
  variant_of(
    k_weight_hash,
    {.since = release::megatron(0, 14),
     .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor "
            "--data-parallel-sharding-strategy optim_grads_params --check-weight-hash-across-dp-replicas-interval 10",
     .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor "
             "--data-parallel-sharding-strategy optim_grads_params"}),
  Rule{
    .name = "fsdp-with-one-device-connection",
    .moment = Moment::arguments,
    .why = "With a single hardware queue, FSDP's gathers could not run beside the computation, and Megatron refuses to "
           "start.",
    .upstream = k_validate_args,
    .upstream_names = "use_torch_fsdp2 use_custom_fsdp",
    .bad = "CUDA_DEVICE_MAX_CONNECTIONS=1 --use-torch-fsdp2 --no-gradient-accumulation-fusion "
           "--untie-embeddings-and-output-weights",
    .good = "CUDA_DEVICE_MAX_CONNECTIONS=8 --use-torch-fsdp2 --no-gradient-accumulation-fusion "
            "--untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if ((c.on(flag::use_torch_fsdp2) || c.on(megatron_fsdp_switch(c))) &&
            c.env("CUDA_DEVICE_MAX_CONNECTIONS") == "1") {
          c.report_env("CUDA_DEVICE_MAX_CONNECTIONS", "FSDP cannot be used with CUDA_DEVICE_MAX_CONNECTIONS=1")
            .help("leave the variable unset, or set it above 1");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .sets = {flag::fp8_param_gather},
    .because = "FSDP2 cannot gather the FP8 parameters of Transformer Engine 2",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_torch_fsdp2)) {
          c.set(flag::fp8_param_gather, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 13),
    .sets = {flag::high_priority_stream_groups},
    .because = "FSDP2's gathers must not wait behind the computation",
    .apply =
      [](Context& c) {
        // Megatron's own FSDP gets this too, but only on Blackwell and later devices.
        if (c.on(flag::use_torch_fsdp2) && !c.includes(flag::high_priority_stream_groups, "dp_cp")) {
          const Value& given = c.value(flag::high_priority_stream_groups);
          Value::List groups = given.is_none() ? Value::List() : given.list();
          groups.emplace_back("dp_cp");
          c.set(flag::high_priority_stream_groups, std::move(groups));
        }
      },
  },
};

const Registration k_registration({.id = feature::fsdp, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::fsdp
