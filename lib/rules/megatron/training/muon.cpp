// Muon, Lion and SOAP, and the layer-wise optimizer that spreads their whole matrices over the data-parallel ranks.

#include "engine/context.hpp"
#include "job/optimizer_state.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::muon {
namespace {

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::optimizer},
    .because = "dist_muon is an old name for Muon in the layer-wise optimizer",
    .apply =
      [](Context& c) {
        if (c.is(flag::optimizer, "dist_muon")) {
          c.set(flag::optimizer, "muon");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::use_distributed_optimizer},
    .because = "the layer-wise optimizer takes its place, since this optimizer needs whole matrices",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_distributed_optimizer) && uses_emerging_optimizer(c)) {
          c.set(flag::use_distributed_optimizer, false);
        }
      },
  },
};

const Registration k_registration({.id = feature::muon, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::muon
