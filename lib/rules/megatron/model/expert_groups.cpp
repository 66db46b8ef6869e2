// What fails when the ranks disagree about the groups in which experts communicate.

#include <algorithm>
#include <vector>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "job/optimizer_state.hpp"
#include "job/traits.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::expert_groups {
namespace {

constexpr IntFlag k_stages = flag::pipeline_model_parallel_size;
constexpr std::string_view k_chain_state =
  "Megatron-LM:megatron/core/optimizer/optimizer.py:ChainedOptimizer.sharded_state_dict";

bool has_expert_optimizer(Reader& c) {
  return c[flag::expert_model_parallel_size] > 1 ||
         (c.is_since(release::megatron(0, 17)) &&
          architecture::expert_tensor_parallel_size(c) != c[flag::tensor_model_parallel_size]);
}

/// For each pipeline rank, whether it builds a second optimizer, for its experts. Empty if all ranks are alike.
std::vector<bool> unlike_optimizers(Reader& c) {
  // LoRA may freeze the experts, and then no rank has that optimizer.
  if (c[k_stages] == 1 || !architecture::has_moe_layers(c) || !has_expert_optimizer(c) ||
      replaces_data_parallelism(c) || c.is_set(flag::lora_target_modules) || c.on(flag::tp_2d) ||
      uses_emerging_optimizer(c)) {
    return {};
  }
  std::vector<bool> has_experts(static_cast<std::size_t>(c[k_stages].value()));
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    // A prediction layer is like the layer before it, or in MindSpeed-LLM always has experts.
    const bool predicts = c.on(flag::mtp_num_layers) && chunk.pp_rank == rank_with_mtp(c) &&
                          (traits(c).makes_dense_layers_from_moe_layers || !noop_layers_in(c, chunk).empty());
    if (predicts || chunk.layers.count > dense_layers_in(c, chunk).size() + noop_layers_in(c, chunk).size()) {
      has_experts[static_cast<std::size_t>(chunk.pp_rank.value())] = true;
    }
  });
  const auto count = std::ranges::count(has_experts, true);
  return count == 0 || count == std::ssize(has_experts) ? std::vector<bool>() : has_experts;
}

Finding& report_stage(Context& c, const std::vector<bool>& has_experts, std::string_view consequence) {
  return c
    .report(k_stages, "pipeline stage {} has no experts, so {}",
            std::find(has_experts.begin(), has_experts.end(), false) - has_experts.begin(), consequence)
    .also(flag::expert_model_parallel_size);
}

void check_statistics(Context& c) {
  const std::vector<bool> has_experts = unlike_optimizers(c);
  if (has_experts.empty()) {
    return;
  }
  if (!c.on(flag::use_distributed_optimizer)) {
    report_stage(c, has_experts, "the other stages wait for it when they sum the experts' gradient norm")
      .missing(flag::use_distributed_optimizer)
      .fix(flag::use_distributed_optimizer, true)
      .help("give every stage a layer with experts");
  } else if (c.on(flag::log_num_zeros_in_grad) && !c.is_stack(k_megatron)) {
    report_stage(c, has_experts, "the other stages wait for it when they count the zeros in the experts' gradients")
      .fix_by_removing(flag::log_num_zeros_in_grad);
  }
}

/// Whether the optimizer's state is stored under the names of the weights.
bool stores_state_by_weight(Reader& c) {
  return c.on(flag::use_distributed_optimizer) && c.on(flag::use_dist_ckpt) && c.is(flag::ckpt_format, "torch_dist") &&
         c.on(flag::ckpt_fully_parallel_save);
}

void check_saved_names(Context& c) {
  if (c.on(flag::no_save_optim) || (c.on(flag::untie_embeddings_and_output_weights) && !c.on(flag::mtp_num_layers)) ||
      uses_dualpipev(c)) {
    return;
  }
  if (const std::vector<bool> has_experts = unlike_optimizers(c);
      !has_experts.empty() && has_experts.front() != has_experts.back() && stores_state_by_weight(c)) {
    report_stage(c, has_experts, "torch_dist cannot save the optimizer's state for the shared embedding")
      .fix(flag::ckpt_format, "torch");
  }
}

void check_loaded_state(Context& c) {
  if (!c.is_set(flag::load) || c.on(flag::no_load_optim) || c.on(flag::finetune)) {
    return;
  }
  const bool is_at_risk = c.is_since(release::megatron(0, 14))
                            ? !c.on(flag::use_distributed_optimizer) && c.is(flag::ckpt_format, "torch_dist") &&
                                (c.on(flag::bf16) || c.on(flag::fp16))
                            : stores_state_by_weight(c);
  if (const std::vector<bool> has_experts = unlike_optimizers(c); !has_experts.empty() && is_at_risk) {
    report_stage(c, has_experts, "the optimizer's state cannot be loaded in the torch_dist format")
      .fix(flag::ckpt_format, "torch")
      .fix(flag::no_load_optim, true);
  }
}

void check_whole_experts(Context& c) {
  // Transformer Engine's own layers know the experts' group. Without FP8, MindSpeed puts Megatron's in their place.
  if (!c.is_given(flag::expert_tensor_parallel_size) || c[flag::expert_tensor_parallel_size] != 1 ||
      c[flag::expert_model_parallel_size] != 1 || c[flag::tensor_model_parallel_size] == 1 ||
      !c.on(flag::sequence_parallel) || c.on(flag::moe_grouped_gemm) || !architecture::has_stock_moe_layers(c) ||
      (architecture::uses_transformer_engine(c) && (c.is_stack(k_megatron) || c.on(flag::fp8)))) {
    return;
  }
  c.report(flag::expert_tensor_parallel_size,
           "without expert parallelism, experts that run one by one must be split {} ways like the dense layers",
           c[flag::tensor_model_parallel_size])
    .fix_by_removing(flag::expert_tensor_parallel_size)
    .fix(flag::expert_model_parallel_size, c[flag::tensor_model_parallel_size]);
}

constexpr Rule k_statistics{
  .name = "stage-without-experts",
  .moment = Moment::train,
  .during = During::training,
  .before = release::megatron(0, 14),
  .when = "in the first step, which never ends",
  .why =
    "With expert parallelism the experts have an optimizer of their own, which sums its gradients' statistics over "
    "all stages. A stage without experts builds none, and never joins. The distributed optimizer sums both norms at "
    "once, but under MindSpeed each optimizer still counts its own zeros.",
  .upstream = "Megatron-LM:megatron/core/optimizer/__init__.py:get_megatron_optimizer",
  .upstream_names = "moe_param_groups",
  .bad =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
    "--num-layers 3 --account-for-embedding-in-pipeline-split",
  .good =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
    "--num-layers 7 --account-for-embedding-in-pipeline-split",
  .check = check_statistics,
};

constexpr Rule k_saved_names{
  .name = "stage-without-experts-cannot-save",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 14),
  .why =
    "A stage with a second optimizer, for its experts, saves all state under other names than a stage without. The "
    "last stage's copy of the embedding is then a replica of nothing, which the integrity check refuses.",
  .upstream = k_chain_state,
  .bad =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
    "--num-layers 3 --account-for-embedding-in-pipeline-split --use-distributed-optimizer --save out "
    "--save-interval 50",
  .good =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
    "--num-layers 3 --account-for-embedding-in-pipeline-split --use-distributed-optimizer --save out "
    "--save-interval 50 --ckpt-format torch",
  .check = check_saved_names,
};

constexpr Rule k_loaded_state{
  .name = "stage-without-experts-cannot-resume",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::optimizer,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 14),
  .when = "when the checkpoint is loaded",
  .why =
    "The optimizers' settings are saved by the first rank alone. They do not fit a stage with another number of "
    "optimizers, so the job stops as soon as --load finds optimizer state.",
  .upstream = k_chain_state,
  .bad =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
    "--num-layers 3 --account-for-embedding-in-pipeline-split --use-distributed-optimizer --load out",
  .good =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
    "--num-layers 3 --account-for-embedding-in-pipeline-split --use-distributed-optimizer --load out "
    "--ckpt-format torch",
  .check = check_loaded_state,
};

constexpr Step k_steps[] = {
  k_statistics,
  k_saved_names,
  // Until then MindSpeed-LLM always uses the torch format.
  variant_of(k_saved_names, {.stacks = k_llm, .since = release::llm(26, 1)}),
  k_loaded_state,
  variant_of(
    k_loaded_state,
    {
      .stacks = k_megatron,
      .since = release::megatron(0, 14),
      .why =
        "A stage without experts has an empty optimizer for them, whose empty state is left out of the checkpoint. "
        "Only the distributed optimizer can load that, so the job stops as soon as --load finds optimizer state.",
      .upstream = "Megatron-LM:megatron/core/optimizer/optimizer.py:Float16OptimizerWithFloat16Params.load_state_dict",
      .upstream_names = "common_step",
      .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
             "--num-layers 3 --account-for-embedding-in-pipeline-split --load out",
      .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --pipeline-model-parallel-size 4 "
              "--num-layers 3 --account-for-embedding-in-pipeline-split --load out --use-distributed-optimizer",
    }),
  variant_of(k_loaded_state, {.stacks = k_llm, .since = release::llm(26, 1)}),
  Rule{
    .name = "whole-sequential-experts-without-expert-parallel",
    .moment = Moment::train,
    .during = During::forward,
    .before = release::megatron(0, 13),
    .why = "An expert that is neither split nor spread is taken for a dense layer. It scatters its output over the "
           "tensor-parallel ranks, although each of them has other tokens.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/layers.py:RowParallelLinear.forward",
    .upstream_names = "explicit_expert_comm",
    .bad = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
           "--expert-tensor-parallel-size 1 --transformer-impl local",
    .good = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
            "--expert-tensor-parallel-size 1 --transformer-impl local --expert-model-parallel-size 2",
    .check = check_whole_experts,
  },
  Rule{
    .name = "unspread-experts-cannot-save",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_megatron,
    .before = release::megatron(0, 14),
    .why = "Without expert parallelism the optimizer shards the experts like dense layers. Tensor-parallel ranks that "
           "hold the same expert then each claim the same part of its state.",
    .upstream = "Megatron-LM:megatron/core/dist_checkpointing/validation.py:_validate_sharding_for_key_flattened",
    .bad =
      "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
      "--expert-tensor-parallel-size 1 --moe-grouped-gemm --use-distributed-optimizer --save out --save-interval 50",
    .good = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
            "--expert-tensor-parallel-size 1 --moe-grouped-gemm --use-distributed-optimizer --save out --save-interval "
            "50 --expert-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.is_given(flag::expert_tensor_parallel_size) && c[flag::expert_model_parallel_size] == 1 &&
            c[flag::expert_tensor_parallel_size] < c[flag::tensor_model_parallel_size] &&
            architecture::has_stock_moe_layers(c) && stores_state_by_weight(c) && !c.on(flag::no_save_optim) &&
            !replaces_data_parallelism(c)) {
          c.report(flag::expert_tensor_parallel_size,
                   "without expert parallelism, torch_dist cannot save the state of experts that several ranks hold")
            .fix_by_removing(flag::expert_tensor_parallel_size)
            .fix(flag::expert_model_parallel_size, c[flag::tensor_model_parallel_size]);
        }
      },
  },
  Rule{
    .name = "alltoall-seq-pads-under-tensor-parallel",
    // It stops on a CPU, but MindSpeed-LLM ships scripts with these flags.
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .before = release::megatron(0, 13),
    .when = "the job is likely to stop in the first step",
    .why = "With padding, this dispatcher sorts one chunk of tokens for each tensor-parallel rank as well, and has "
           "received only those of the expert-parallel ranks.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/"
                "legacy_a2a_token_dispatcher.py:MoEAlltoAllSEQTokenDispatcher.preprocess",
    .bad =
      "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
      "--moe-expert-capacity-factor 1.0 --moe-pad-expert-input-to-capacity --moe-token-dispatcher-type alltoall_seq",
    .good = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
            "--moe-expert-capacity-factor 1.0 --moe-pad-expert-input-to-capacity --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_pad_expert_input_to_capacity) && c.has(flag::moe_expert_capacity_factor) &&
            c.is(flag::moe_token_dispatcher_type, "alltoall_seq") && c[flag::tensor_model_parallel_size] > 1 &&
            architecture::has_stock_moe_layers(c) && architecture::expert_tensor_parallel_size(c) > 1 &&
            c[flag::num_experts] > c[flag::expert_model_parallel_size]) {
          c.report(flag::moe_token_dispatcher_type,
                   "alltoall_seq cannot pad the experts' input under tensor parallelism")
            .fix(flag::moe_token_dispatcher_type, "alltoall");
        }
      },
  },
};

const Registration k_registration(part::expert_groups, k_steps);

}  // namespace
}  // namespace trainplan::features::expert_groups
