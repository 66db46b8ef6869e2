// The adaptive algorithms, which schedule attention blocks across ranks from the mask.

#include "engine/context.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/context_parallel/all_to_all.hpp"

namespace trainplan::features::adaptive_context_parallel {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/context_parallel/adaptive_context_parallel.py:validate_args";

bool is_hybrid(Reader& c) {
  return uses_cp_algo(c, "hybrid_adaptive_cp_algo");
}

bool is_adaptive(Reader& c) {
  return uses_cp_algo(c, "adaptive_cp_algo") || is_hybrid(c);
}

void check_mask_is_supplied(Context& c) {
  constexpr Int k_causal_mask_tokens = 2048;
  if (!is_adaptive(c) || c.on(flag::adaptive_cp_manually_set_mask_list) || c.on(flag::reset_attention_mask) ||
      c.entry() != "pretrain_gpt.py") {
    return;
  }
  if (c.is(flag::attention_mask_type, "general") || c[flag::seq_length] != k_causal_mask_tokens) {
    c.report(flag::context_parallel_algo, "{} works only with a script that calls set_attention_mask",
             c.shown(flag::context_parallel_algo))
      .fix({{flag::context_parallel_algo, Value("megatron_cp_algo")}, {flag::attention_mask_type, Value()}});
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "adaptive-cp-ulysses-degree-invalid",
    .why = "The hybrid adaptive algorithm schedules work between Ulysses groups, so it needs two groups or more.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 4 --context-parallel-algo hybrid_adaptive_cp_algo",
    .good = "--context-parallel-size 4 --context-parallel-algo hybrid_adaptive_cp_algo --ulysses-degree-in-cp 2",
    .check =
      [](Context& c) {
        if (is_hybrid(c)) {
          check_ulysses_degree(c);
        }
      },
  },
  Rule{
    .name = "heads-not-divisible-by-adaptive-cp",
    .why = "Within a Ulysses group the ranks trade tokens for heads, so each needs a whole share of them.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 8 --context-parallel-algo hybrid_adaptive_cp_algo --ulysses-degree-in-cp 4 "
           "--num-attention-heads 2",
    .good = "--context-parallel-size 8 --context-parallel-algo hybrid_adaptive_cp_algo --ulysses-degree-in-cp 2 "
            "--num-attention-heads 2",
    .check =
      [](Context& c) {
        if (is_hybrid(c)) {
          require_heads_for_all_to_all(c, flag::ulysses_degree_in_cp);
        }
      },
  },
  Rewrite{
    .sets = {flag::use_flash_attn},
    .because = "adaptive attention is built on the flash attention kernel",
    .apply = [](Context& c) { c.set(flag::use_flash_attn, c.on(flag::use_flash_attn) || is_adaptive(c)); },
  },
  Rule{
    .name = "adaptive-cp-without-mask",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "in the first step",
    .why = "The schedule is worked out from a mask of the whole sequence, which the training script must supply. "
           "Megatron's pretrain_gpt.py supplies none, and stops unless it has been edited. The built-in causal mask "
           "will not do: it always covers 2048 tokens.",
    .upstream =
      "MindSpeed:mindspeed/core/context_parallel/get_batch_utils.py:_get_batch_on_this_cp_rank_in_adaptive_cp",
    .bad = "--context-parallel-size 2 --context-parallel-algo adaptive_cp_algo --attention-mask-type general",
    .good = "--context-parallel-size 2 --attention-mask-type general",
    .check = check_mask_is_supplied,
  },
};

const Registration k_registration({
  .id = feature::adaptive_context_parallel,
  .is_installed = [](Reader& c) { return is_adaptive(c) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::adaptive_context_parallel
