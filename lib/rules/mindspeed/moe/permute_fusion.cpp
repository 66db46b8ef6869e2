// --moe-permute-fusion on Ascend: one kernel sorts the tokens by expert.

#include "rules/mindspeed/moe/moe_layer.hpp"

namespace trainplan::features::moe_permute_fusion {
namespace {

constexpr BoolFlag k_older_name = flag::use_fused_moe_token_permute_and_unpermute;
constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/fusions/fused_moe_permute.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.moe.moe_utils.permute", "permute"},
  {"megatron.core.transformer.moe.moe_utils.unpermute", "unpermute"},
};
constexpr PatchRow k_alltoall_seq_patches[] = {
  {"megatron.core.transformer.moe.legacy_a2a_token_dispatcher.MoEAlltoAllSEQTokenDispatcher.token_permutation",
   "alltoall_seq_token_permutation"},
  {"megatron.core.transformer.moe.legacy_a2a_token_dispatcher.MoEAlltoAllSEQTokenDispatcher.token_unpermutation",
   "alltoall_seq_token_unpermutation"},
};

/// The name by which the user asked for it, if at all.
BoolFlag switch_of(Reader& c) {
  return c.on(k_older_name) ? k_older_name : flag::moe_permute_fusion;
}

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch(k_patches);
        if (is_dispatcher_given(c, {"alltoall_seq"})) {
          c.patch(k_alltoall_seq_patches);
        } else if (is_dispatcher_given(c, {"alltoall"}) && !c.is_since(release::mindspeed(26, 0))) {
          // Later releases do this only on a machine without Triton.
          c.patch(
            "megatron.core.transformer.moe.token_dispatcher.MoEAlltoAllTokenDispatcher._maybe_dtoh_and_synchronize",
            "maybe_dtoh_and_synchronize");
        }
      },
  },
  Rule{
    .name = "permute-fusion-with-allgather",
    .why = "The allgather dispatcher, which is the default, sorts tokens in a way that the kernel does not cover.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-permute-fusion",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --moe-permute-fusion",
    .check =
      [](Context& c) {
        if (c.on(switch_of(c)) && c.is(flag::moe_token_dispatcher_type, "allgather")) {
          c.require_one_of(switch_of(c), flag::moe_token_dispatcher_type, {"alltoall", "alltoall_seq"});
        }
      },
  },
  Rule{
    .name = "permute-fusion-with-unpadded-capacity",
    .why = "The kernel needs a token count that is known beforehand. Dropping tokens without padding leaves it open.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --moe-permute-fusion --moe-expert-capacity-factor 1.0",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-token-dispatcher-type alltoall --moe-permute-fusion --moe-expert-capacity-factor 1.0 "
            "--moe-pad-expert-input-to-capacity",
    .check =
      [](Context& c) {
        if (c.on(switch_of(c)) && c.on(flag::moe_expert_capacity_factor)) {
          c.require_on(switch_of(c), flag::moe_pad_expert_input_to_capacity);
        }
      },
  },
  Rewrite{
    .sets = {flag::moe_permute_fusion, k_older_name},
    .because = "the two flags are names for one feature",
    .apply =
      [](Context& c) {
        if (c.on(switch_of(c))) {
          c.set(flag::moe_permute_fusion, true);
          c.set(k_older_name, true);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::moe_permute_fusion,
  .is_installed = [](Reader& c) { return is_enabled_by(c, switch_of(c)); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_permute_fusion
