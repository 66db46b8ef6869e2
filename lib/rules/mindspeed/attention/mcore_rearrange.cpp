// Registers attention's parameters in the order of their use, for --overlap-param-gather.

#include "engine/context.hpp"

namespace trainplan::features::mcore_rearrange {
namespace {

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.attention.SelfAttention.__init__", "mindspeed_self_attention_init_wrapper"},
  {"megatron.core.transformer.module.MegatronModule.__init__", "megatron_module_init_wrapper"},
};

constexpr Step k_steps[] = {Patches{.apply = [](Context& c) { c.patch(k_patches); }}};

const Registration k_registration({.id = feature::mcore_rearrange, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::mcore_rearrange
