// --smart-swap: a policy, found while the job runs, moves activations to the host.

#include "engine/context.hpp"

namespace trainplan::features::smart_swap {
namespace {

// Its validator only bans adaptive recomputation, whose flags this release no longer has.
const Registration k_registration({
  .id = feature::smart_swap,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::smart_swap); },
});

}  // namespace
}  // namespace trainplan::features::smart_swap
