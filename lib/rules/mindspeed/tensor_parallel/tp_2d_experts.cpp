// Mixture-of-experts models under TP-2D, which its validator rejects only with expert parallelism.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tp_2d_experts {
namespace {

bool has_unchecked_experts(Reader& c) {
  return is_enabled_by(c, flag::tp_2d) && c.on(flag::num_experts) && c[flag::expert_model_parallel_size] == 1 &&
         !c.on(flag::use_legacy_models);
}

bool has_grouped_experts(Reader& c) {
  return has_unchecked_experts(c) && c.on(flag::moe_grouped_gemm);
}

bool refuses_to_train(Reader& c) {
  return c[flag::tensor_model_parallel_size] > 1 && runs(c, During::training) && architecture::has_stock_moe_layers(c);
}

void report(Context& c, std::string_view what_fails) {
  c.report(flag::num_experts, "--tp-2d {} the {} experts of a mixture-of-experts layer", what_fails,
           c[flag::num_experts])
    .help("use ordinary tensor parallelism: replace --tp-2d and its options with --sequence-parallel");
}

constexpr Rule k_unsupported_experts{
  .name = "tp-2d-with-unsupported-experts",
  .severity = Severity::warning,
  .moment = Moment::train,
  .since = release::mindspeed(26, 0),
  .why =
    "The feature's guide rules out mixture-of-experts models. Where nothing stops them, grouped experts run as "
    "1D layers that know nothing of the 2D activation layout.",
  .upstream = "MindSpeed:docs/zh/features/tensor-parallel-2d.md",
  .bad = "--tp-2d --num-experts 8 --disable-bias-linear --moe-grouped-gemm",
  .good = "--num-experts 8 --disable-bias-linear --moe-grouped-gemm",
  .check =
    [](Context& c) {
      if (has_grouped_experts(c) && !refuses_to_train(c)) {
        report(c, "does not support");
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "tp-2d-with-sequential-experts",
    .moment = Moment::model,
    .why = "The validator rejects experts only under expert parallelism. Each expert is an MLP, and the wrapper that "
           "makes an MLP 2D cannot take an expert's constructor arguments.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/adaptor.py:mindspeed_mlp_init_wrapper",
    .bad = "--tp-2d --num-experts 8 --disable-bias-linear",
    .good = "--num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (has_unchecked_experts(c) && !c.on(flag::moe_grouped_gemm)) {
          report(c, "cannot build");
        }
      },
  },
  Rule{
    .name = "tp-2d-with-grouped-experts",
    .moment = Moment::train,
    .during = During::training,
    .why = "Grouped experts are built, but under tensor parallelism the MoE layer trains only with sequence "
           "parallelism, which TP-2D forbids.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_layer.py:MoELayer.forward",
    .bad = "--tensor-model-parallel-size 2 --tp-2d --tp-x 2 --num-experts 8 --disable-bias-linear --moe-grouped-gemm",
    .good =
      "--tensor-model-parallel-size 2 --sequence-parallel --num-experts 8 --disable-bias-linear --moe-grouped-gemm",
    .check =
      [](Context& c) {
        if (has_grouped_experts(c) && refuses_to_train(c)) {
          report(c, "cannot train");
        }
      },
  },
  k_unsupported_experts,
  variant_of(k_unsupported_experts,
             {.before = release::mindspeed(26, 0), .upstream = "MindSpeed:docs/features/tensor-parallel-2d.md"}),
};

const Registration k_registration(part::tp_2d_experts, k_steps);

}  // namespace
}  // namespace trainplan::features::tp_2d_experts
