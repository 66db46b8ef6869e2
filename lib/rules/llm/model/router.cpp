// MindSpeed-LLM's router, with its own routing types, balancing losses and zero experts.

#include "rules/mindspeed/moe/moe_layer.hpp"

namespace trainplan::features::moe_router {
namespace {

constexpr TextFlag k_type = flag::moe_router_load_balancing_type;
constexpr RealFlag k_capacity = flag::moe_expert_capacity_factor;
constexpr std::string_view k_validator = "MindSpeed-LLM:mindspeed_llm/features_manager/moe/moe_router.py:validate_args";
constexpr std::string_view k_routing = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:topk_router_routing";
constexpr std::string_view k_zero_experts =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/zero_experts_moe_layer.py:zero_experts_moe_layer_init_wrapper";

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.moe.router.TopKRouter.routing", "topk_router_routing"},
  {"megatron.core.transformer.moe.router.TopKRouter.gating", "topk_router_gating_func"},
  {"megatron.core.transformer.moe.router.z_loss_func", "z_loss_func"},
};

constexpr PatchRow k_hash_aware_patches[] = {
  {"megatron.core.transformer.moe.router.TopKRouter.forward", "topk_router_forward_patch"},
  {"megatron.core.distributed.finalize_model_grads._update_router_expert_bias", "_update_router_expert_bias_for_patch"},
};

void install(Context& c) {
  const bool knows_hashing = c.is_since(release::llm(26, 1));
  c.patch(k_patches);
  if (knows_hashing) {
    c.patch(k_hash_aware_patches);
  }
  if (c.on(flag::num_zero_experts)) {
    c.patch(k_moe_forward_target, "zero_experts_moe_forward");
  } else if ((knows_hashing || !c.on(flag::moe_alltoall_mc2)) && !c.on(flag::moe_allgather_overlap_comm) &&
             !c.on(flag::moe_alltoall_overlap_comm)) {
    c.patch(k_moe_forward_target, "moe_layer_forward");
  }
  if (c.on(flag::topk_softmax_in_fp32)) {
    c.patch("megatron.core.transformer.moe.moe_utils.topk_softmax_with_capacity", "topk_softmax_with_capacity");
  }
  if (knows_hashing && c[flag::n_hash_layers] >= 1) {
    c.patch("megatron.core.transformer.transformer_block.TransformerBlock._checkpointed_forward",
            "_checkpointed_forward_patch_input_ids");
  }
}

bool has_zero_experts(Reader& c) {
  return c.on(flag::num_zero_experts) && uses_megatron_moe_class(c);
}

void check_gate_width(Context& c) {
  constexpr IntFlag k_gate = flag::shared_expert_gate_output_dimension;
  if (c.has(k_capacity) && c[k_gate] != 1 && c[k_gate] != c[flag::hidden_size]) {
    c.report(k_gate, "the shared expert's gate has {} outputs, not 1 or the hidden size of {}", c[k_gate],
             c[flag::hidden_size])
      .fix(k_gate, 1);
  }
}

void check_unread_losses(Context& c) {
  const auto report_unread = [&](RealFlag coefficient) {
    c.report(coefficient, "{} has no effect with {} routing", c.spelling(coefficient), c[k_type])
      .missing(k_type)
      .fix_by_removing(coefficient);
  };
  if (!c.on(flag::num_experts) || c.is(k_type, "group_limited_greedy")) {
    return;
  }
  for (const RealFlag coefficient : {flag::moe_device_level_aux_loss_coeff, flag::moe_comm_aux_loss_coeff}) {
    if (c.on(coefficient)) {
      report_unread(coefficient);
    }
  }
  if (c.is_one_of(k_type, {"softmax_topk", "sparsemixer_topk"}) && c.on(flag::moe_aux_loss_coeff) &&
      !c.on(flag::use_global_aux_loss)) {
    report_unread(flag::moe_aux_loss_coeff);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "llm-capacity-factor-with-allgather",
    .why = "The allgather dispatcher, which is the default, cannot drop tokens.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-expert-capacity-factor 1.0",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1.0",
    .check =
      [](Context& c) {
        if (c.has(k_capacity) && c.is(flag::moe_token_dispatcher_type, "allgather")) {
          c.require_one_of(k_capacity, flag::moe_token_dispatcher_type, {"alltoall", "alltoall_seq"});
        }
      },
  },
  Rule{
    .name = "llm-capacity-factor-negative",
    .why = "A negative factor is meant to turn dropping off, but the call that announces this lacks an argument and "
           "raises a TypeError.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor -1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.has(k_capacity) && c[k_capacity] < 0) {
          c.report(k_capacity, "MindSpeed-LLM cannot take a negative capacity factor")
            .fix_by_removing(k_capacity)
            .invalidates(k_capacity);
        }
      },
  },
  Rule{
    .name = "llm-capacity-factor-with-routing-type",
    .why = "MindSpeed-LLM drops tokens under only these two routing types. Megatron's seq_aux_loss is refused as "
           "well.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1.0 "
           "--moe-router-load-balancing-type seq_aux_loss",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1.0",
    .check =
      [](Context& c) {
        if (c.has(k_capacity) && !c.is_one_of(k_type, {"aux_loss", "none"})) {
          c.report(k_capacity, "{} routing cannot drop tokens by --moe-expert-capacity-factor", c[k_type])
            .fix_by_removing(k_capacity)
            .fix(k_type, "aux_loss")
            .invalidates(k_capacity);
        }
      },
  },
  Rule{
    .name = "shared-expert-gate-width-invalid",
    .why = "The gate scales the shared expert's output as a whole or by channel. The validator checks it only when a "
           "capacity factor is given.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1.0 "
           "--shared-expert-gate-output-dimension 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1.0 "
            "--shared-expert-gate-output-dimension 1024",
    .check = check_gate_width,
  },
  Rule{
    .name = "llm-expert-bias-without-sigmoid",
    .before = release::llm(26, 0),
    .why = "The bias that balances the experts is added to sigmoid scores only. Later releases lift the limit.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/moe/moe_router.py:_validate_aux_loss_free",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-enable-expert-bias",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-enable-expert-bias "
            "--moe-router-score-function sigmoid",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_router_enable_expert_bias)) {
          c.require_one_of(flag::moe_router_enable_expert_bias, flag::moe_router_score_function, {"sigmoid"});
        }
      },
  },
  Rule{
    .name = "zero-experts-fewer-than-ep",
    .moment = Moment::model,
    .since = release::llm(26, 0),
    .why = "Zero experts have a dispatcher of their own, which needs at least one of them on each expert-parallel "
           "rank.",
    .upstream = k_zero_experts,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --num-zero-experts 1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --num-zero-experts 2",
    .check =
      [](Context& c) {
        if (has_zero_experts(c) && c[flag::num_zero_experts] < c[flag::expert_model_parallel_size]) {
          c.report(flag::num_zero_experts, "{} leaves some of the {} expert-parallel ranks without one",
                   c.shown(flag::num_zero_experts), c[flag::expert_model_parallel_size])
            .fix(flag::num_zero_experts, c[flag::expert_model_parallel_size]);
        }
      },
  },
  Rule{
    .name = "zero-experts-not-divisible-by-ep",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 0),
    .why = "The all-to-all dispatchers reshape the token counts to EP times the zero experts of a rank, which leaves "
           "no room for a remainder.",
    .upstream = k_zero_experts,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --num-zero-experts 3",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --num-zero-experts 4",
    .check =
      [](Context& c) {
        if (has_zero_experts(c) && c.is_one_of(flag::moe_token_dispatcher_type, {"alltoall", "alltoall_seq"}) &&
            c[flag::num_zero_experts] > c[flag::expert_model_parallel_size]) {
          c.require_multiple(flag::num_zero_experts, flag::expert_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "zero-experts-skip-shared-expert",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 0),
    .why = "The forward pass for zero experts never calls the shared expert, so it is built but takes no part in the "
           "model.",
    .upstream =
      "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/zero_experts_moe_layer.py:zero_experts_moe_forward",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --num-zero-experts 2 --n-shared-experts 1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --num-zero-experts 2",
    .check =
      [](Context& c) {
        if (has_zero_experts(c) && c.on(flag::moe_shared_expert_intermediate_size) &&
            !c.on(flag::moe_shared_expert_overlap)) {
          c.report(flag::num_zero_experts, "the shared expert is never run because of --num-zero-experts")
            .fix_by_removing(flag::num_zero_experts);
        }
      },
  },
  Rule{
    .name = "sparsemixer-without-top-2",
    .moment = Moment::train,
    .during = During::forward,
    .why = "This routing is written out for a first and a second expert.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:sparsemixer_top2",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-load-balancing-type sparsemixer_topk "
           "--moe-router-topk 4",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-load-balancing-type sparsemixer_topk "
            "--moe-router-topk 2",
    .check =
      [](Context& c) {
        if (c.is(k_type, "sparsemixer_topk") && c.on(flag::num_experts) && !c.on(flag::use_legacy_models)) {
          c.require_equal(k_type, flag::moe_router_topk, 2);
        }
      },
  },
  Rule{
    .name = "balancing-loss-not-computed",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "Only group_limited_greedy computes the device and communication losses, and softmax_topk and "
           "sparsemixer_topk compute no balancing loss at all.",
    .upstream = k_routing,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-load-balancing-type softmax_topk "
           "--moe-aux-loss-coeff 0.01",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-aux-loss-coeff 0.01",
    .check = check_unread_losses,
  },
};

const Registration k_registration({.id = feature::moe_router, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::moe_router
