#include "job/optimizer_state.hpp"

#include "flags/handles.hpp"

namespace trainplan {

bool swaps_optimizer_state(Reader& c) {
  return is_enabled_by(c, flag::swap_optimizer) && c.on(flag::use_distributed_optimizer);
}

bool compresses_optimizer_state(Reader& c) {
  // The patch replaces the step of one optimizer class only.
  return is_enabled_by(c, flag::compress_optimizer) && c.is(flag::optimizer_class, "AdamW");
}

Flag megatron_fsdp_switch(const Reader& c) {
  return c.has_flag(flag::use_megatron_fsdp) ? flag::use_megatron_fsdp : flag::use_custom_fsdp;
}

bool replaces_data_parallelism(Reader& c) {
  return c.on(flag::use_torch_fsdp2) || c.on(megatron_fsdp_switch(c)) || is_enabled_by(c, flag::layerzero);
}

bool uses_emerging_optimizer(Reader& c) {
  return !c.is_one_of(flag::optimizer, {"adam", "sgd"});
}

bool uses_layer_wise_optimizer(Reader& c) {
  // Validation rewrites both ways of asking for it.
  return uses_emerging_optimizer(c) &&
         (c.parsed(flag::optimizer) == Value("dist_muon") ||
          (c.parsed(flag::use_distributed_optimizer).is_truthy() && !c.on(flag::use_distributed_optimizer)));
}

}  // namespace trainplan
