// TransformerConfig's checks on experts and token dispatchers. Most apply even to a model without experts.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/routing.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_config {
namespace {

using architecture::runs_stock_config_checks;

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

bool names_dense_layers(const Value& pattern) {
  if (pattern.type() == Value::Type::list) {
    return std::ranges::count(pattern.list(), Value(0)) > 0;
  }
  return pattern.type() == Value::Type::integer && pattern.integer() > 1;
}

void check_width_without_experts(Context& c) {
  if (c.has(flag::moe_ffn_hidden_size) && !c.has(flag::num_experts) &&
      !(c.is_since(release::megatron(0, 18)) && names_dense_layers(c.value(flag::moe_layer_freq)))) {
    c.require_on(flag::moe_ffn_hidden_size, flag::num_experts);
  }
}

void check_bias_with_split_experts(Context& c) {
  if (c.has(flag::num_experts) && c.on(flag::add_bias_linear) && c[flag::expert_tensor_parallel_size] != 1) {
    c.report(flag::num_experts, "experts that are split across {} tensor-parallel ranks need --disable-bias-linear",
             c[flag::expert_tensor_parallel_size])
      .missing(flag::add_bias_linear)
      .fix(flag::add_bias_linear, false)
      .fix(flag::expert_tensor_parallel_size, 1);
  }
}

constexpr Rule k_linear_bias{
  .name = "moe-with-linear-bias",
  .moment = Moment::config,
  // MindSpeed-LLM hides the bias from this check.
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 15),
  .why = "Linear layers have a bias by default, and the token dispatchers cannot carry an expert's bias back.",
  .upstream = k_post_init,
  .upstream_names = "add_bias_linear",
  .bad = "--num-experts 8",
  .good = "--num-experts 8 --disable-bias-linear",
  .check =
    [](Context& c) {
      if (c.has(flag::num_experts) && runs_stock_config_checks(c)) {
        c.require_off(flag::num_experts, flag::add_bias_linear);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "negative-expert-count",
    .moment = Moment::config,
    .why = "The flag counts the experts of each MoE layer, and 0 or no flag makes the model dense.",
    .upstream = k_post_init,
    .upstream_names = "num_moe_experts",
    .bad = "--disable-bias-linear --num-experts -8",
    .good = "--disable-bias-linear --num-experts 8",
    .check =
      [](Context& c) {
        if (c.has(flag::num_experts) && c[flag::num_experts] <= 0) {
          c.report(flag::num_experts, "a layer cannot have {} experts", c[flag::num_experts])
            .fix_by_removing(flag::num_experts)
            .invalidates(flag::num_experts);
        }
      },
  },
  Rule{
    .name = "expert-width-without-experts",
    .moment = Moment::config,
    .since = release::megatron(0, 13),
    .why = "A dense model takes its width from --ffn-hidden-size. From 0.18 the flag is let through if "
           "--moe-layer-freq names dense layers.",
    .upstream = k_post_init,
    .upstream_names = "moe_ffn_hidden_size",
    .bad = "--moe-ffn-hidden-size 1024",
    .good = "--num-experts 8 --disable-bias-linear --moe-ffn-hidden-size 1024",
    .check = check_width_without_experts,
  },
  Rule{
    .name = "deepep-without-flex-dispatcher",
    .moment = Moment::config,
    .why = "DeepEP is a back end of the flex token dispatcher, and no other dispatcher can call it.",
    .upstream = k_post_init,
    .upstream_names = "moe_enable_deepep",
    .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --moe-enable-deepep",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --moe-enable-deepep "
            "--moe-token-dispatcher-type flex",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_enable_deepep) && runs_stock_config_checks(c)) {
          c.require_one_of(flag::moe_enable_deepep, flag::moe_token_dispatcher_type, {"flex"});
        }
      },
  },
  Rule{
    .name = "flex-dispatcher-with-capacity-padding",
    .moment = Moment::config,
    .why =
      "Through DeepEP, the flex dispatcher sends only real tokens, and cannot pad each expert's share to a fixed size.",
    .upstream = k_post_init,
    .upstream_names = "moe_pad_expert_input_to_capacity",
    .bad = "--moe-token-dispatcher-type flex --moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity",
    .good = "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_token_dispatcher_type, "flex") && routing::flex_back_end(c) == "deepep" &&
            runs_stock_config_checks(c)) {
          c.require_off(flag::moe_token_dispatcher_type, flag::moe_pad_expert_input_to_capacity);
        }
      },
  },
  Rule{
    .name = "shared-expert-size-not-positive",
    .moment = Moment::config,
    .why = "The size is the width of all the shared experts together. A model without them leaves the flag out.",
    .upstream = k_post_init,
    .upstream_names = "moe_shared_expert_intermediate_size",
    .bad = "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 0",
    .good = "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 1024",
    .check =
      [](Context& c) {
        constexpr IntFlag k_size = flag::moe_shared_expert_intermediate_size;
        if (c.has(k_size) && c[k_size] <= 0 && runs_stock_config_checks(c)) {
          const IntFlag cause = c.is_given(k_size) || !c.has(flag::n_shared_experts) ? k_size : flag::n_shared_experts;
          c.report(cause, "the shared experts' width must be 1 or more, not {}", c[k_size])
            .fix_by_removing(cause)
            .invalidates(k_size);
        }
      },
  },
  Rule{
    .name = "shared-expert-overlap-needs-alltoall",
    .moment = Moment::config,
    .why = "The shared experts compute while the all-to-all exchange runs, and only that dispatcher calls them then. "
           "From 0.18 the flex dispatcher does too.",
    .upstream = k_post_init,
    .upstream_names = "moe_shared_expert_intermediate_size",
    .bad =
      "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 1024 --moe-shared-expert-overlap",
    .good = "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 1024 "
            "--moe-shared-expert-overlap --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_shared_expert_overlap) && c.has(flag::moe_shared_expert_intermediate_size) &&
            runs_stock_config_checks(c)) {
          if (c.is_since(release::megatron(0, 18))) {
            c.require_one_of(flag::moe_shared_expert_overlap, flag::moe_token_dispatcher_type, {"alltoall", "flex"});
          } else {
            c.require_one_of(flag::moe_shared_expert_overlap, flag::moe_token_dispatcher_type, {"alltoall"});
          }
        }
      },
  },
  k_linear_bias,
  variant_of(
    k_linear_bias,
    {.since = release::megatron(0, 15),
     .why = "Linear layers have a bias by default, and every rank that holds a slice of an expert would add it again.",
     .bad = "--num-experts 8 --tensor-model-parallel-size 2 --sequence-parallel",
     .good = "--num-experts 8 --tensor-model-parallel-size 2 --sequence-parallel --disable-bias-linear",
     .check = check_bias_with_split_experts}),
  Rule{
    .name = "alltoall-seq-with-own-expert-tp",
    .moment = Moment::config,
    .before = release::megatron(0, 13),
    .why = "This older dispatcher gathers tokens in the dense layers' tensor-parallel group, so the experts must be "
           "split in the same way.",
    .upstream = k_post_init,
    .upstream_names = "expert_tensor_parallel_size",
    .bad = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall_seq "
           "--expert-tensor-parallel-size 2",
    .good =
      "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall --expert-tensor-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_token_dispatcher_type, "alltoall_seq") && runs_stock_config_checks(c) &&
            architecture::expert_tensor_parallel_size(c) != c[flag::tensor_model_parallel_size]) {
          c.report(
             flag::expert_tensor_parallel_size,
             "the alltoall_seq dispatcher needs the same tensor parallelism for experts ({}) as for the rest ({})",
             c[flag::expert_tensor_parallel_size], c[flag::tensor_model_parallel_size])
            .fix(flag::moe_token_dispatcher_type, "alltoall")
            .fix_by_removing(flag::expert_tensor_parallel_size);
        }
      },
  },
  Rule{
    .name = "alltoall-seq-with-permute-fusion",
    .moment = Moment::config,
    // The Ascend stacks bring a fused permutation for this dispatcher, and hide the flag from the check.
    .stacks = k_megatron,
    .before = release::megatron(0, 13),
    .why = "This older dispatcher never calls the fused permutation.",
    .upstream = k_post_init,
    .upstream_names = "moe_permute_fusion",
    .bad = "--num-experts 8 --disable-bias-linear --moe-permute-fusion --moe-token-dispatcher-type alltoall_seq",
    .good = "--num-experts 8 --disable-bias-linear --moe-permute-fusion --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_token_dispatcher_type, "alltoall_seq")) {
          c.require_off(flag::moe_token_dispatcher_type, flag::moe_permute_fusion);
        }
      },
  },
  Rule{
    .name = "permute-fusion-not-installed",
    .moment = Moment::config,
    .stacks = k_mindspeed | k_llm,
    .why = "Megatron looks for Transformer Engine's fused permutation, and MindSpeed supplies its own only at level 2.",
    .upstream = k_post_init,
    .upstream_names = "moe_permute_fusion",
    .bad = "--moe-token-dispatcher-type alltoall --moe-permute-fusion --optimization-level 1",
    .good = "--moe-token-dispatcher-type alltoall --moe-permute-fusion --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_permute_fusion)) {
          c.require_at_least(flag::moe_permute_fusion, flag::optimization_level, 2);
        }
      },
  },
  Rule{
    .name = "variable-lengths-with-gathering-dispatcher",
    .moment = Moment::config,
    // Megatron never sets the value, and MindSpeed-LLM hides it. MindSpeed hides it only in dense models.
    .stacks = k_mindspeed,
    .why = "The allgather and alltoall_seq dispatchers gather equal numbers of tokens from all ranks.",
    .upstream = k_post_init,
    .upstream_names = "variable_seq_lengths",
    .bad = "--use-flash-attn --num-experts 8 --disable-bias-linear --variable-seq-lengths",
    .good = "--use-flash-attn --num-experts 8 --disable-bias-linear --variable-seq-lengths "
            "--moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.on(flag::variable_seq_lengths) && c.has(flag::num_experts) && runs_stock_config_checks(c)) {
          c.require_one_of(flag::variable_seq_lengths, flag::moe_token_dispatcher_type, {"alltoall", "flex"});
        }
      },
  },
};

const Registration k_registration({.id = feature::moe_config, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::moe_config
