// Sizes that are zero, negative or enormous. Each is reported once, and is unknown to the rules that follow.

#include <cstdint>
#include <limits>

#include "base/limits.hpp"
#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::sizes {
namespace {

/// Kernels and collectives count in 32 bits.
constexpr std::int64_t k_largest_dimension = std::numeric_limits<std::int32_t>::max();

/// The flag's value if it has a known one. This is no read, so that a finding does not list every size before its own.
std::optional<Int> size_of(const Context& c, IntFlag flag) {
  const Value& value = c.resolution().values[flag.index];
  return value.type() == Value::Type::integer ? std::optional<Int>(value.integer()) : std::nullopt;
}

bool is_zero(const Context& c, IntFlag flag) {
  return size_of(c, flag) == Int(0);
}

bool is_below(const Context& c, IntFlag flag, Int least) {
  return size_of(c, flag).value_or(least) < least;
}

std::string described(Context& c, IntFlag flag) {
  return flag == flag::world_size ? "the world size" : std::string(c.spelling(flag));
}

void require_positive(Context& c, IntFlag flag) {
  if (is_below(c, flag, 1)) {
    c.report(flag, "{} must be at least 1, not {}", described(c, flag), c[flag])
      .invalidates(flag)
      .fix_by_removing(flag);
  }
}

void require_at_most(Context& c, std::initializer_list<IntFlag> flags, Int most) {
  for (const IntFlag flag : flags) {
    if (size_of(c, flag).value_or(most) > most) {
      c.report(flag, "{} is {}, above the limit of {}", described(c, flag), c[flag], most).invalidates(flag);
    }
  }
}

void check_enormous(Context& c) {
  require_at_most(c,
                  {flag::num_layers, flag::encoder_num_layers, flag::decoder_num_layers, flag::mtp_num_layers,
                   flag::num_layers_per_virtual_pipeline_stage, flag::num_virtual_stages_per_pipeline_rank,
                   flag::decoder_first_pipeline_num_layers, flag::decoder_last_pipeline_num_layers},
                  limits::k_layers);
  require_at_most(c,
                  {flag::world_size, flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size,
                   flag::context_parallel_size, flag::expert_model_parallel_size, flag::expert_tensor_parallel_size,
                   flag::encoder_tensor_model_parallel_size, flag::encoder_pipeline_model_parallel_size,
                   flag::num_experts, flag::num_distributed_optimizer_instances},
                  limits::k_world_size);
  require_at_most(
    c,
    {flag::hidden_size, flag::ffn_hidden_size, flag::moe_ffn_hidden_size, flag::num_attention_heads, flag::kv_channels,
     flag::num_query_groups, flag::seq_length, flag::micro_batch_size, flag::global_batch_size},
    k_largest_dimension);
}

void check_parallel_sizes(Context& c) {
  for (const IntFlag flag : {flag::world_size, flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size,
                             flag::context_parallel_size}) {
    require_positive(c, flag);
  }
  for (const IntFlag flag : {flag::expert_model_parallel_size, flag::expert_tensor_parallel_size,
                             flag::num_distributed_optimizer_instances}) {
    if (is_zero(c, flag)) {
      require_positive(c, flag);
    }
  }
}

void check_divisors(Context& c) {
  // A width that is not positive is reported here only if validation trips over it. Building the model does otherwise.
  const auto require_positive_pair = [&](IntFlag whole, IntFlag part) {
    const bool is_nonsense = is_below(c, whole, 1) || is_below(c, part, 1);
    if (is_nonsense && (is_zero(c, part) || c[whole] % c[part] != 0)) {
      require_positive(c, whole);
      require_positive(c, part);
      return false;
    }
    return true;
  };
  if (size_of(c, flag::kv_channels) || require_positive_pair(flag::hidden_size, flag::num_attention_heads)) {
    const bool has_groups = is_below(c, flag::num_query_groups, 0) && c.on(flag::group_query_attention);
    require_positive_pair(has_groups ? flag::num_query_groups : flag::num_attention_heads,
                          flag::tensor_model_parallel_size);
  }
  // With two stages, MindSpeed-LLM takes a zero for an absent flag.
  if (is_zero(c, flag::num_layers_per_virtual_pipeline_stage) &&
      !(c.is_stack(k_llm) && c[flag::pipeline_model_parallel_size] == 2)) {
    require_positive(c, flag::num_layers_per_virtual_pipeline_stage);
  }
  if (is_zero(c, flag::num_virtual_stages_per_pipeline_rank) &&
      (c.has(flag::decoder_first_pipeline_num_layers) || c.has(flag::decoder_last_pipeline_num_layers) ||
       c.on(flag::account_for_embedding_in_pipeline_split) || c.on(flag::account_for_loss_in_pipeline_split))) {
    require_positive(c, flag::num_virtual_stages_per_pipeline_rank);
  }
}

/// Reports a size that others were worked out from, and silences those too.
void require_positive_source(Context& c, IntFlag flag, std::initializer_list<IntFlag> derived) {
  if (!is_below(c, flag, 1)) {
    return;
  }
  Finding& finding = c.report(flag, "{} must be at least 1, not {}", c.spelling(flag), c[flag]).invalidates(flag);
  for (const IntFlag other : derived) {
    finding.invalidates(other);
  }
}

void check_widths(Context& c) {
  // The other widths may be worked out from these two.
  if (is_below(c, flag::hidden_size, 1) || is_below(c, flag::num_attention_heads, 1)) {
    require_positive_source(c, flag::hidden_size,
                            {flag::kv_channels, flag::ffn_hidden_size, flag::moe_ffn_hidden_size});
    require_positive_source(c, flag::num_attention_heads, {flag::kv_channels});
    return;
  }
  if (is_below(c, flag::kv_channels, 1) && !c.on(flag::multi_latent_attention)) {
    require_positive(c, flag::kv_channels);
  }
  if (is_below(c, flag::num_query_groups, 1) && c.on(flag::group_query_attention) &&
      !c.on(flag::multi_latent_attention)) {
    require_positive(c, flag::num_query_groups);
  }
  // An MLP of width zero can be built, and so can one of any width that no layer uses.
  if (is_below(c, flag::ffn_hidden_size, 0) && !c.has(flag::num_experts)) {
    require_positive(c, flag::ffn_hidden_size);
  }
  if (is_below(c, flag::moe_ffn_hidden_size, 0) && c.has(flag::num_experts)) {
    require_positive(c, c.is_given(flag::moe_ffn_hidden_size) ? flag::moe_ffn_hidden_size : flag::ffn_hidden_size);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "size-beyond-limit",
    .moment = Moment::pre_validate,
    .why = "No real job comes near these limits, so the value is a slip. The stack would run out of memory or time on "
           "it, and trainplan does not work with it.",
    .upstream = k_validate_args,
    .bad = "--num-layers 1000000",
    .good = "--num-layers 128",
    .check = check_enormous,
  },
  Rule{
    .name = "parallel-size-not-positive",
    .moment = Moment::pre_validate,
    .why = "The devices are divided by each parallel size. A kind of parallelism is switched off with 1, not with 0.",
    .upstream = k_validate_args,
    .bad = "--tensor-model-parallel-size 0",
    .good = "--tensor-model-parallel-size 1",
    .check = check_parallel_sizes,
  },
  Rule{
    .name = "batch-size-not-positive",
    .moment = Moment::pre_validate,
    .why = "Every step takes at least one sample.",
    .upstream = k_validate_args,
    .upstream_names = "micro_batch_size global_batch_size",
    .bad = "--micro-batch-size 0",
    .good = "--micro-batch-size 1",
    .check =
      [](Context& c) {
        require_positive(c, flag::micro_batch_size);
        require_positive(c, flag::global_batch_size);
      },
  },
  Rule{
    .name = "layer-count-not-positive",
    .moment = Moment::pre_validate,
    .why = "The initial weights of the output projections are scaled by one over the square root of the depth.",
    .upstream = "Megatron-LM:megatron/core/utils.py:scaled_init_method_normal",
    .bad = "--num-layers 0",
    .good = "--num-layers 1",
    .check =
      [](Context& c) {
        require_positive(c, flag::num_layers);
        require_positive(c, flag::encoder_num_layers);
      },
  },
  Rule{
    .name = "divisor-not-positive",
    .moment = Moment::pre_validate,
    .why = "Validation divides the hidden size among the heads, the heads among the ranks and the layers among the "
           "virtual stages. A zero there ends in a ZeroDivisionError.",
    .upstream = k_validate_args,
    .bad = "--num-attention-heads 0",
    .good = "--num-attention-heads 16",
    .check = check_divisors,
  },
  Rule{
    .name = "virtual-stages-not-positive",
    .moment = Moment::model,
    .why = "A rank builds one model chunk for each virtual stage, so it ends up with no model at all.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_model",
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 0",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .check =
      [](Context& c) {
        if (is_below(c, flag::virtual_pipeline_model_parallel_size, 1)) {
          require_positive_source(c,
                                  c.has(flag::num_virtual_stages_per_pipeline_rank)
                                    ? flag::num_virtual_stages_per_pipeline_rank
                                    : flag::num_layers_per_virtual_pipeline_stage,
                                  {flag::virtual_pipeline_model_parallel_size});
        }
      },
  },
  Rule{
    .name = "width-not-positive",
    .moment = Moment::model,
    .why = "These sizes are dimensions of the weights, and attention divides by them.",
    .upstream = "Megatron-LM:megatron/core/transformer/attention.py:Attention.__init__",
    .bad = "--hidden-size 0",
    .good = "--hidden-size 1024",
    .check = check_widths,
  },
  Rule{
    .name = "sequence-length-not-positive",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "The data is cut into samples of this many tokens.",
    .upstream = "Megatron-LM:megatron/core/datasets/gpt_dataset.py:GPTDataset",
    .bad = "--seq-length 0",
    .good = "--seq-length 4096",
    .check = [](Context& c) { require_positive(c, flag::seq_length); },
  },
  Rule{
    .name = "expert-parallel-size-negative",
    .moment = Moment::train,
    .when = "when an expert group is first used",
    .why = "With a negative size no expert groups are created, and the optimizer, the experts and every checkpoint "
           "look them up.",
    .upstream = "Megatron-LM:megatron/core/parallel_state.py:initialize_model_parallel",
    .bad = "--expert-model-parallel-size -1",
    .good = "--expert-model-parallel-size 1",
    .check =
      [](Context& c) {
        require_positive(c, flag::expert_model_parallel_size);
        require_positive(c, flag::expert_tensor_parallel_size);
      },
  },
};

const Registration k_registration({.id = feature::sizes, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::sizes
