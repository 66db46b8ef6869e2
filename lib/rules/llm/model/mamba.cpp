// Mamba-2 layers as MindSpeed-LLM's pretrain_mamba.py builds them.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/hybrid_pattern.hpp"

namespace trainplan::features::mamba {
namespace {

constexpr PatchRow k_patches[] = {
  {"mamba_ssm.ops.triton.layernorm_gated.RMSNorm", "Mamba2RMSNorm"},
  {"megatron.core.ssm.mamba_mixer.MambaMixer.forward", "mamba_mixer_forward"},
  {"megatron.core.ssm.mamba_block.MambaStack.forward", "mamba_block_forward"},
};

bool builds_mixers(Reader& c) {
  if (!hybrid::builds_mamba(c)) {
    return false;
  }
  return c.has(flag::hybrid_override_pattern) ? contains(c[flag::hybrid_override_pattern], "M")
                                              : c[flag::hybrid_attention_ratio] + c[flag::hybrid_mlp_ratio] < 1;
}

void check_mixer_shape(Context& c) {
  if (!builds_mixers(c)) {
    return;
  }
  for (const IntFlag size : {flag::mamba_head_dim, flag::mamba_num_groups}) {
    if (c[size] < 1) {
      c.report(size, "{} is not a positive size", c.shown(size)).fix_by_removing(size);
      return;
    }
  }
  const Int width = c[flag::mamba_expand] * c[flag::hidden_size];
  for (const IntFlag part : {flag::mamba_head_dim, flag::mamba_num_groups}) {
    if (width % c[part] != 0) {
      c.report(part, "the mixer's width of {} (--mamba-expand x --hidden-size) is not a multiple of {}", width,
               c.shown(part))
        .fix_to_divisor(part, width);
      return;
    }
  }
  c.require_multiple(flag::mamba_num_groups, flag::tensor_model_parallel_size);
  if (const Int heads = width / c[flag::mamba_head_dim]; heads % c[flag::tensor_model_parallel_size] != 0) {
    c.report(flag::tensor_model_parallel_size, "{} Mamba heads cannot be split across {} tensor-parallel ranks", heads,
             c[flag::tensor_model_parallel_size])
      .fix_to_divisor(flag::tensor_model_parallel_size, heads);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "llm-mamba-without-core-spec",
    .moment = Moment::model,
    .why = "The Mamba model exists only in Megatron Core, and has no default layer definition.",
    .upstream = "MindSpeed-LLM:pretrain_mamba.py:model_provider",
    .bad = "pretrain_mamba.py",
    .good = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec",
    .check =
      [](Context& c) {
        if (!hybrid::builds_mamba(c)) {
          return;
        }
        if (c.on(flag::use_legacy_models)) {
          c.report(flag::use_legacy_models, "pretrain_mamba.py has no legacy model")
            .fix_by_removing(flag::use_legacy_models);
        }
        c.require_given(flag::spec);
      },
  },
  Rule{
    .name = "llm-mamba-shape-not-divisible",
    .moment = Moment::model,
    .why = "The mixer's width is cut into heads and into groups, and each tensor-parallel rank holds a whole number of "
           "both. MindSpeed-LLM's --mamba-expand defaults to 1, where Megatron's mixer uses 2.",
    .upstream = "Megatron-LM:megatron/core/ssm/mamba_mixer.py:MambaMixer.__init__",
    .bad = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec --mamba-num-groups 1 "
           "--tensor-model-parallel-size 2",
    .good = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec --mamba-num-groups 2 "
            "--tensor-model-parallel-size 2",
    .check = check_mixer_shape,
  },
  Rule{
    .name = "llm-mamba-heads-not-divisible-by-groups",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The scan repeats each group's B and C a whole number of times, which must give one for each head.",
    .upstream =
      "MindSpeed-LLM:mindspeed_llm/tasks/models/ssm/state_space_duality.py:StateSpaceProcessor._expand_groups_to_heads",
    .bad = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec --mamba-num-groups 32",
    .good = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec --mamba-num-groups 1",
    .check =
      [](Context& c) {
        if (!builds_mixers(c) || c[flag::mamba_head_dim] < 1 || c[flag::mamba_num_groups] < 1) {
          return;
        }
        if (const Int heads = c[flag::mamba_expand] * c[flag::hidden_size] / c[flag::mamba_head_dim];
            heads % c[flag::mamba_num_groups] != 0) {
          c.report(flag::mamba_num_groups, "{} Mamba heads cannot be shared out among {} groups", heads,
                   c[flag::mamba_num_groups])
            .fix_to_divisor(flag::mamba_num_groups, heads);
        }
      },
  },
};

const Registration k_registration({.id = feature::mamba, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::mamba
