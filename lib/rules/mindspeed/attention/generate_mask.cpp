// MindSpeed builds the causal mask on the device instead of in the data loader.

#include "engine/context.hpp"

namespace trainplan::features::generate_mask {
namespace {

constexpr Step k_steps[] = {
  Rewrite{
    .sets = {flag::create_attention_mask_in_dataloader},
    .because = "MindSpeed builds the mask on the device",
    .apply = [](Context& c) { c.set(flag::create_attention_mask_in_dataloader, false); },
  },
};

const Registration k_registration({
  .id = feature::generate_mask,
  .is_installed =
    [](Reader& c) { return c[flag::optimization_level] >= 2 && c.on(flag::create_attention_mask_in_dataloader); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::generate_mask
