// The optimizer class that a job really gets, after all patches.

#include "rules/optimizer_choice.hpp"

namespace trainplan::features::optimizer_class {
namespace {

std::string_view class_name(Reader& c) {
  if (c.on(flag::optimizer_cpu_offload)) {
    return "HybridDeviceOptimizer";
  }
  // These leave the embeddings, norms and biases to a second optimizer, which is Adam by default.
  if (c.is_one_of(flag::optimizer, {"muon", "dist_muon"})) {
    return "TensorParallelMuon";
  }
  if (c.is(flag::optimizer, "adaptive_muon")) {
    return "TensorParallelAdaptiveMuon";
  }
  if (c.is(flag::optimizer, "soap")) {
    return "SOAP";
  }
  if (c.is(flag::optimizer, "lion")) {
    return "Lion";
  }
  const bool is_sgd = c.is(flag::optimizer, "sgd");
  if (!c.has_feature(feature::requirements_basic)) {
    return is_sgd ? "FusedSGD" : "FusedAdam";
  }
  // It is built in place of any selected class. Its module tells it from the default AdamW, whose name it shares.
  if (flag_quantizing_optimizer(c)) {
    return "quant_adamw.AdamW";
  }
  if (c.on(flag::o2_optimizer)) {
    return is_sgd ? "FusedSGD" : "O2AdamW";
  }
  if (is_sgd) {
    return "SGD";
  }
  if (c.is(flag::optimizer_selection, "fused_ema_adamw")) {
    // Below level 2 nothing replaces apex's class for this choice.
    return c[flag::optimization_level] >= 2 ? "FusedEmaAdamW" : "FusedAdam";
  }
  return c.is(flag::optimizer_selection, "fused_torch_adamw") ? "FusedTorchAdamW" : "AdamW";
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::optimizer_class},
    .because = "it is the class that the job builds once the patches are in place",
    .apply = [](Context& c) { c.set(flag::optimizer_class, Value(class_name(c))); },
  },
};

const Registration k_registration({.id = feature::optimizer_class, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::optimizer_class
