// TP-2D and unaligned linear layers each swap in an older TransformerConfig. These are the faults that it adds.

#include "engine/context.hpp"

namespace trainplan::features::replaced_transformer_config {
namespace {

void check_capacity_dispatcher(Context& c) {
  if (!c.has(flag::moe_expert_capacity_factor)) {
    return;
  }
  // MindSpeed-LLM rejects this pair by itself.
  if (c.has_feature(feature::moe_router) && c.is(flag::moe_token_dispatcher_type, "allgather")) {
    return;
  }
  if (c.is_installed(feature::tp_2d)) {
    c.require_one_of(flag::moe_expert_capacity_factor, flag::moe_token_dispatcher_type, {"alltoall", "alltoall_seq"});
  } else if (c.is_installed(feature::unaligned_linear)) {
    c.require_one_of(flag::moe_expert_capacity_factor, flag::moe_token_dispatcher_type, {"alltoall"});
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "expert-capacity-with-other-dispatcher",
    .moment = Moment::config,
    .why = "TP-2D and unaligned linear layers each swap in an older TransformerConfig, from a time when only the "
           "all-to-all dispatcher could drop tokens. It checks this even for a dense model.",
    .upstream =
      "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/transformer_config.py:transformer_config_post_init_impl",
    .bad = "--tp-2d --moe-expert-capacity-factor 1 --moe-token-dispatcher-type flex",
    .good = "--tp-2d",
    .check = check_capacity_dispatcher,
  },
  Rule{
    .name = "extended-tp-with-other-dispatcher",
    .moment = Moment::config,
    .why = "Megatron now ignores --moe-extended-tp, but TP-2D and unaligned linear layers each swap in an older "
           "TransformerConfig that still checks it.",
    .upstream =
      "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/transformer_config.py:transformer_config_post_init_impl",
    .bad = "--tp-2d --moe-extended-tp --moe-token-dispatcher-type alltoall",
    .good = "--tp-2d --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_extended_tp) &&
            (c.is_installed(feature::tp_2d) || c.is_installed(feature::unaligned_linear))) {
          c.require_one_of(flag::moe_extended_tp, flag::moe_token_dispatcher_type, {"allgather"});
        }
      },
  },
  Rule{
    .name = "extended-tp-ffn-not-divisible",
    .moment = Moment::config,
    .stacks = k_mindspeed,
    .why = "Unaligned linear layers take any width, but the older TransformerConfig that they swap in still wants an "
           "even split under --moe-extended-tp, which Megatron now ignores.",
    .upstream = "MindSpeed:mindspeed/core/transformer/transformer_config.py:transformer_config_post_init",
    .bad = "--unaligned-linear --tensor-model-parallel-size 4 --ffn-hidden-size 4094 --moe-extended-tp",
    .good = "--unaligned-linear --tensor-model-parallel-size 4 --ffn-hidden-size 4094",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_extended_tp) && c.is_installed(feature::unaligned_linear) &&
            c.is(flag::moe_token_dispatcher_type, "allgather")) {
          c.require_multiple(flag::ffn_hidden_size, flag::tensor_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "selective-recompute-without-modules",
    .moment = Moment::model,
    .why = "TP-2D and unaligned linear layers each swap in an older TransformerConfig, which gives --recompute-modules "
           "no default. The block then looks for core_attn in None and dies with a TypeError.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_block.py:TransformerBlock.__init__",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --recompute-granularity selective",
    .good = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --recompute-granularity selective "
            "--recompute-modules core_attn",
    .check =
      [](Context& c) {
        const bool is_2d = c.is_installed(feature::tp_2d);
        if ((is_2d || c.is_installed(feature::unaligned_linear)) && c.is(flag::recompute_granularity, "selective") &&
            c.parsed(flag::recompute_modules).is_none()) {
          const Flag subject = is_2d ? flag::tp_2d : flag::unaligned_linear;
          c.report(c.is_given(flag::recompute_granularity) ? Flag(flag::recompute_granularity) : subject,
                   "with {}, selective recomputation needs --recompute-modules to be written out", c.shown(subject))
            .missing(flag::recompute_modules)
            .fix(flag::recompute_modules, Value(Value::List{"core_attn"}));
        }
      },
  },
};

const Registration k_registration(part::replaced_transformer_config, k_steps);

}  // namespace
}  // namespace trainplan::features::replaced_transformer_config
