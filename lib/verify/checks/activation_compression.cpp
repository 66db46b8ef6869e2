#include <fmt/core.h>

#include "base/error.hpp"
#include "verify/checks/checks.hpp"
#include "verify/checks/compressed.hpp"
#include "verify/numeric/random.hpp"

namespace trainplan::verify {
namespace {

Suite activation_suite(const Context& context, const std::string& name, std::size_t real_elements,
                       Place mantissa_place) {
  const std::size_t elements = context.scaled(real_elements, k_scaled_hans_elements, hans::k_tile_elements);
  const CompressedLayout layout{
    .dtype = context.dtype(), .elements = checked_hans_elements(elements, name), .mantissa_place = mantissa_place};
  const auto run = [layout](Rank& rank) {
    const RandomMatrix activation{.seed = rank.number(), .dtype = layout.dtype};
    measured_round_trip(rank, layout, activation.bytes({0, 1}, {0, layout.elements}));
  };
  const std::string shape = fmt::format("{}, {} elements", name_of(layout.dtype),
                                        size_against_plan(elements, real_elements));
  return compression_suite({name, shape, run}, layout);
}

std::string size_fault(std::size_t elements) {
  return fmt::format("{} elements, and HANS takes a multiple of 64 that is at least 32768", elements);
}

/// False also where the plan does not know.
bool compresses_no_layer(const Plan& plan) {
  try {
    for (const PlanValue& stage : plan["stages"].items()) {
      for (const PlanValue& chunk : stage["chunks"].items()) {
        if (!chunk["compress"].items().empty()) {
          return false;
        }
      }
    }
  } catch (const UnknownValue&) {
    return false;
  }
  return true;
}

/// A shared expert is such an MLP too.
bool has_dense_mlp(const Plan& plan) {
  const auto is_given = [&](std::string_view name) { return plan.arg(name).is_known(); };
  return !is_given("num_experts") || is_given("moe_shared_expert_intermediate_size") || is_given("n_shared_experts") ||
         plan.arg("moe_layer_freq").is_list() || plan.arg("moe_layer_freq").number() != 1;
}

}  // namespace

void add_activation_compression(const Context& context, Suites& suites) {
  if (compresses_no_layer(context.plan)) {
    suites.push_back(inactive_suite("compress-activation", "it names no layer that the model has"));
    return;
  }
  const auto add = [&](const std::string& name, std::size_t elements) {
    if (context.dtype() == Dtype::fp32) {
      suites.push_back(skipped_suite(name, "MindSpeed does not compress fp32 activations"));
    } else if (!hans::is_encodable(elements)) {
      suites.push_back(skipped_suite(name, "MindSpeed leaves this tensor as it is: it has " + size_fault(elements)));
    } else {
      suites.push_back(activation_suite(context, name, elements, Place::device));
    }
  };
  add("compress-activation/residual", context.residual_elements());
  add("compress-activation/fc1-output", context.sharded_elements(context.fc1_width()));
}

void add_dense_compression(const Context& context, Suites& suites) {
  const PlanValue level = context.plan.arg("compress_dense");
  if (!has_dense_mlp(context.plan)) {
    suites.push_back(inactive_suite("compress-dense", "the model has no dense MLP"));
    return;
  }
  if (level.text() != "level0" && level.text() != "level1") {
    level.refuse("disable, level0 or level1");
  }
  const std::string name = "compress-dense/" + level.text();
  const std::size_t elements = context.sharded_elements(context.fc1_width());
  suites.push_back(
    hans::is_encodable(elements)
      ? activation_suite(context, name, elements, level.text() == "level1" ? Place::mapped : Place::device)
      : skipped_suite(name, "the first MLP linear's output has " + size_fault(elements)));
}

Suite suite_for_tensor(Tensor tensor, double fixed_ratio, const Hardware& hardware) {
  const CompressedLayout layout{tensor.dtype, checked_hans_elements(tensor.elements(), "it"), fixed_ratio};
  if (!hans::is_encodable(layout.elements)) {
    throw Error("it has " + size_fault(layout.elements));
  }
  if (layout.fixed_bytes() < hans::k_header_bytes) {
    throw Error(fmt::format("--fixed-ratio {} gives {} bytes, and the header alone takes {}", fixed_ratio,
                            layout.fixed_bytes(), hans::k_header_bytes));
  }
  const auto run = [layout, bytes = std::make_shared<const Bytes>(std::move(tensor.bytes))](Rank& rank) {
    measured_round_trip(rank, layout, *bytes);
  };
  const std::string shape = fmt::format(
    "{}, {} elements on {} of {} vector cores, fixed ratio {}", name_of(layout.dtype), layout.elements,
    hans::cores_for(layout.elements, hardware.vector_cores), hardware.vector_cores, fixed_ratio);
  return compression_suite({"hans/tensor", shape, run}, layout);
}

}  // namespace trainplan::verify
