// --context-parallel-algo ulysses_cp_algo: ranks trade tokens for heads around attention.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/mindspeed/context_parallel/all_to_all.hpp"

namespace trainplan::features::ulysses_context_parallel {
namespace {

bool is_ulysses(Reader& c) {
  return uses_cp_algo(c, "ulysses_cp_algo");
}

/// MindSpeed's Transformer Engine attention has an exchange of its own, which takes even shares only.
bool exchanges_in_engine_attention(Reader& c) {
  return c.is_stack(k_mindspeed) && c.is_installed(feature::ulysses_context_parallel) && !c.on(flag::tp_2d) &&
         uses_engine_attention(c) && architecture::layer_spec(c) == architecture::Spec::stock &&
         !architecture::has_latent_attention(c);
}

template <bool in_engine_attention>
void check_key_value_heads(Context& c) {
  if (!c.on(flag::group_query_attention) || exchanges_in_engine_attention(c) != in_engine_attention) {
    return;
  }
  const Int ranks = c.is_one_of(flag::context_parallel_algo, {"ulysses_cp_algo", "hybrid_cp_algo"}) ? ulysses_ranks(c)
                                                                                                    : 1;
  if (ranks == 1) {
    return;
  }
  const Int heads = local_key_value_heads(c);
  // Fewer heads than ranks are repeated first.
  if (heads > ranks && heads % ranks != 0) {
    c.report(flag::num_query_groups, "a rank's {} key/value heads do not split evenly over its {} Ulysses peers", heads,
             ranks)
      .fix_to_divisor(flag::context_parallel_size, heads)
      .fix(flag::context_parallel_algo, "megatron_cp_algo");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "heads-not-divisible-by-ulysses-cp",
    .why = "Each rank attends over the whole sequence with a share of the heads that tensor parallelism has left it.",
    .upstream = "MindSpeed:mindspeed/features_manager/context_parallel/ulysses_context_parallel.py:validate_args",
    .bad = "--context-parallel-size 8 --context-parallel-algo ulysses_cp_algo --num-attention-heads 4",
    .good = "--context-parallel-size 4 --context-parallel-algo ulysses_cp_algo --num-attention-heads 4 "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (is_ulysses(c)) {
          require_heads_for_all_to_all(c, flag::context_parallel_size);
        }
      },
  },
  Rewrite{
    .sets = {flag::use_flash_attn},
    .because = "Ulysses attention is built on the flash attention kernel",
    .apply = [](Context& c) { c.set(flag::use_flash_attn, c.on(flag::use_flash_attn) || is_ulysses(c)); },
  },
  Rewrite{
    .stacks = k_llm,
    .sets = {flag::kv_head_repeat_before_uly_alltoall},
    .because = "there is no context parallelism",
    .apply =
      [](Context& c) {
        if (c[flag::context_parallel_size] <= 1) {
          c.set(flag::kv_head_repeat_before_uly_alltoall, false);
        }
      },
  },
  Rule{
    .name = "key-value-heads-uneven-under-ulysses",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "Query heads are dealt out evenly and key/value heads are not, so some queries land on a rank without the "
           "keys of their group. Nothing checks this, and they attend to another group's keys.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/ulysses_context_parallel/ulysses_context_parallel.py:"
                "UlyssesContextAttention.forward",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --hidden-size 1536 "
           "--num-attention-heads 12 --group-query-attention --num-query-groups 3",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --hidden-size 1536 "
            "--num-attention-heads 12 --group-query-attention --num-query-groups 4 --position-embedding-type rope",
    .check = check_key_value_heads<false>,
  },
  Rule{
    .name = "key-value-heads-not-divisible-by-ulysses-cp",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 0),
    .why =
      "The Transformer Engine attention, which is the default, deals key/value heads out in equal shares and raises "
      "an error if it cannot. Only the query heads are checked at start-up.",
    .upstream =
      "MindSpeed:mindspeed/te/pytorch/attention/dot_product_attention/ulysses_context_parallel.py:_all_to_all",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --transformer-impl transformer_engine "
           "--hidden-size 1536 --num-attention-heads 12 --group-query-attention --num-query-groups 3",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --transformer-impl transformer_engine "
            "--hidden-size 1536 --num-attention-heads 12 --group-query-attention --num-query-groups 4",
    .check = check_key_value_heads<true>,
  },
};

const Registration k_registration({
  .id = feature::ulysses_context_parallel,
  .is_installed = [](Reader& c) { return is_ulysses(c) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::ulysses_context_parallel
