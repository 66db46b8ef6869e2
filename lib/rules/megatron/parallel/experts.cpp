// What validation demands of a mixture of experts.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::experts {
namespace {

void unwrap_single(Context& c, Flag flag) {
  if (const Value& value = c.value(flag); value.type() == Value::Type::list && value.list().size() == 1) {
    c.set(flag, value.list().front());
  }
}

void check_latent_size(Context& c) {
  constexpr IntFlag k_size = flag::moe_latent_size;
  if (!c.has(k_size)) {
    return;
  }
  if (c[k_size] < 1) {
    c.report(k_size, "--moe-latent-size must be 1 or more, not {}", c[k_size])
      .fix_by_removing(k_size)
      .invalidates(k_size);
    return;
  }
  c.require_on(k_size, flag::num_experts);
  c.require_off(k_size, flag::moe_use_legacy_grouped_gemm);
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::num_experts},
    .because = "zero experts means a dense model",
    .apply =
      [](Context& c) {
        if (c.value_or(flag::num_experts, 1) == 0) {
          c.set(flag::num_experts, Value());
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::moe_ffn_hidden_size},
    .because = "experts are as wide as the dense MLP by default",
    .apply =
      [](Context& c) {
        if (!c.has(flag::moe_ffn_hidden_size) && (!c.is_since(release::megatron(0, 13)) || c.has(flag::num_experts))) {
          c.set(flag::moe_ffn_hidden_size, c[flag::ffn_hidden_size]);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .sets = {flag::moe_router_load_balancing_type},
    .because = "a list of one stands for its item",
    .apply = [](Context& c) { unwrap_single(c, flag::moe_router_load_balancing_type); },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .sets = {flag::moe_aux_loss_coeff},
    .because = "a list of one stands for its item",
    .apply = [](Context& c) { unwrap_single(c, flag::moe_aux_loss_coeff); },
  },
  Rule{
    .name = "grouped-gemm-without-bf16",
    .moment = Moment::arguments,
    .before = release::megatron(0, 16),
    .why = "Megatron accepts the grouped matrix multiplication of experts only in bf16.",
    .upstream = k_validate_args,
    .upstream_names = "moe_grouped_gemm",
    .bad = "--num-experts 4 --disable-bias-linear --moe-grouped-gemm without --bf16",
    .good = "--num-experts 4 --disable-bias-linear --moe-grouped-gemm",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_grouped_gemm) && !c.on(flag::bf16)) {
          c.report(flag::moe_grouped_gemm, "--moe-grouped-gemm needs --bf16")
            .missing(flag::bf16)
            .fix({Edit(flag::fp16, Value()), Edit(flag::bf16, true)})
            .fix_by_removing(flag::moe_grouped_gemm);
        }
      },
  },
  Rule{
    .name = "spec-with-experts",
    .moment = Moment::arguments,
    .stacks = k_megatron | k_mindspeed,
    .before = release::megatron(0, 16),
    .why = "Megatron builds the layer spec of an MoE model itself, and would ignore the one that is named.",
    .upstream = k_validate_args,
    .upstream_names = "spec",
    .bad = "--num-experts 4 --disable-bias-linear --spec my_specs layer_spec",
    .good = "--num-experts 4 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.has(flag::spec) && c.has(flag::num_experts)) {
          c.report(flag::spec, "--spec cannot be used with --num-experts").fix_by_removing(flag::spec);
        }
      },
  },
  Rule{
    .name = "expert-parallel-without-experts",
    .moment = Moment::arguments,
    .why = "Expert parallelism spreads experts over ranks, and a dense model has none.",
    .upstream = k_validate_args,
    .upstream_names = "expert_model_parallel_size",
    .bad = "--expert-model-parallel-size 2",
    .good = "--expert-model-parallel-size 2 --num-experts 4 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c[flag::expert_model_parallel_size] > 1 && !c.has(flag::num_experts)) {
          c.report(flag::expert_model_parallel_size, "{} needs --num-experts",
                   c.shown(flag::expert_model_parallel_size))
            .missing(flag::num_experts)
            .fix_by_removing(flag::expert_model_parallel_size)
            .invalidates(flag::expert_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "experts-not-divisible-by-ep",
    .moment = Moment::arguments,
    .why = "Each expert-parallel rank holds the same number of experts.",
    .upstream = k_validate_args,
    .upstream_names = "expert_model_parallel_size",
    .bad = "--expert-model-parallel-size 4 --num-experts 6 --disable-bias-linear",
    .good = "--expert-model-parallel-size 2 --num-experts 6 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c[flag::expert_model_parallel_size] > 1 && c.has(flag::num_experts) &&
            c[flag::num_experts] % c[flag::expert_model_parallel_size] != 0) {
          c.report(flag::expert_model_parallel_size,
                   "{} experts cannot be split evenly across {} expert-parallel ranks", c[flag::num_experts],
                   c[flag::expert_model_parallel_size])
            .fix_to_divisor(flag::expert_model_parallel_size, c[flag::num_experts])
            .fix_to_multiple(flag::num_experts, c[flag::expert_model_parallel_size]);
        }
      },
  },
  Rule{
    .name = "expert-parallel-with-fp16",
    .moment = Moment::arguments,
    .before = release::megatron(0, 16),
    .why = "With expert parallelism the experts get an optimizer of their own, and two optimizers cannot share one "
           "fp16 loss scale.",
    .upstream = k_validate_args,
    .upstream_names = "expert_model_parallel_size",
    .bad = "--expert-model-parallel-size 2 --num-experts 4 --disable-bias-linear --fp16 without --bf16",
    .good = "--expert-model-parallel-size 2 --num-experts 4 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c[flag::expert_model_parallel_size] > 1 && c.on(flag::fp16)) {
          c.report(flag::fp16, "--fp16 cannot be used with {}", c.shown(flag::expert_model_parallel_size))
            .fix({Edit(flag::fp16, Value()), Edit(flag::bf16, true)});
        }
      },
  },
  Rule{
    .name = "upcycling-without-save",
    .moment = Moment::arguments,
    .why = "Upcycling turns a dense checkpoint into an MoE one, and writes the result before it trains.",
    .upstream = k_validate_args,
    .upstream_names = "moe_use_upcycling",
    .bad = "--moe-use-upcycling --num-experts 4 --disable-bias-linear --load dense",
    .good = "--num-experts 4 --disable-bias-linear --load dense",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_use_upcycling) && !c.has(flag::save)) {
          c.require_on(flag::moe_use_upcycling, flag::save);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::no_load_optim, flag::no_load_rng},
    .because = "upcycling takes only the weights of the dense checkpoint",
    .apply =
      [](Context& c) {
        if (c.on(flag::moe_use_upcycling)) {
          c.set(flag::no_load_optim, true);
          c.set(flag::no_load_rng, true);
        }
      },
  },
  Rule{
    .name = "expert-latent-size-invalid",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "The size is the width to which tokens are narrowed on their way to the experts.",
    .upstream = k_validate_args,
    .upstream_names = "moe_latent_size",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-latent-size 0",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-latent-size 256",
    .check = check_latent_size,
  },
  Rule{
    .name = "upcycling-cannot-load",
    .moment = Moment::train,
    .when = "when it loads the dense model",
    .why = "Upcycling hands the dense model to the checkpoint loader under a name that the loader does not take. From "
           "0.13 to 0.18 it stops even earlier, because the dense model keeps the experts' width.",
    .upstream = "Megatron-LM:megatron/training/training.py:setup_model_and_optimizer",
    .upstream_names = "load_and_upcycle_model",
    .bad = "--moe-use-upcycling --num-experts 4 --disable-bias-linear --load dense --save moe --save-interval 50",
    .good = "--num-experts 4 --disable-bias-linear --save moe --save-interval 50",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_use_upcycling)) {
          c.report(flag::moe_use_upcycling, "--moe-use-upcycling cannot load the dense checkpoint")
            .help("convert the dense checkpoint beforehand, and load that");
        }
      },
  },
};

const Registration k_registration({.id = feature::experts, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::experts
