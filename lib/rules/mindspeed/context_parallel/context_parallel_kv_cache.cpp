// Keeping the keys and values that context parallelism has exchanged, for the backward pass.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::context_parallel_kv_cache {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/context_parallel/context_parallel_kv_cache.py:validate_args";

void check_interval(Context& c) {
  const Int interval = c[flag::context_parallel_cache_interval];
  if (interval != 0 && (interval < 0 || interval >= c[flag::num_layers])) {
    c.report(flag::context_parallel_cache_interval,
             "--context-parallel-cache-interval must be from 0 to {} for {} layers, not {}", c[flag::num_layers] - 1,
             c[flag::num_layers], interval)
      .fix(flag::context_parallel_cache_interval, interval < 0 ? Int(0) : c[flag::num_layers] - 1);
  }
}

void check_allgather_companions(Context& c) {
  if (c.on(flag::use_ulysses_allgather_kv)) {
    c.require_at_least(flag::use_ulysses_allgather_kv, flag::context_parallel_size, 2);
    c.require_one_of(flag::use_ulysses_allgather_kv, flag::context_parallel_algo, {"ulysses_cp_algo"});
    c.require_on(flag::use_ulysses_allgather_kv, flag::group_query_attention);
  }
}

bool has_policy(Reader& c) {
  return c.on(flag::context_parallel_kv_cache_policy) && c.is_installed(feature::context_parallel);
}

/// On MindSpeed the Transformer Engine attention has an exchange of its own, without a cache.
bool has_engine_exchange(Reader& c) {
  return c.is_stack(k_mindspeed) && uses_engine_attention(c);
}

bool caches_under_ulysses(Reader& c) {
  return has_policy(c) && uses_cp_algo(c, "ulysses_cp_algo") && !has_engine_exchange(c) &&
         architecture::is_known_model(c) && !architecture::has_latent_attention(c);
}

void check_heads_are_repeated(Context& c) {
  if (!caches_under_ulysses(c) || c.on(flag::use_ulysses_allgather_kv)) {
    return;
  }
  const Int ranks = ulysses_ranks(c);
  if (const Int heads = local_key_value_heads(c); heads >= ranks) {
    c.report(flag::context_parallel_kv_cache_policy,
             "a rank has {} key/value heads, but the Ulysses cache needs fewer than the {} ranks that exchange them",
             heads, ranks)
      .fix_by_removing(flag::context_parallel_kv_cache_policy)
      .fix({{flag::context_parallel_kv_cache_policy, Value()}, {flag::context_parallel_cache_interval, Value()}});
  }
}

void check_attention_caches(Context& c) {
  if (!has_policy(c) || c[flag::context_parallel_size] <= 1) {
    return;
  }
  std::string cause;
  if (c.is(flag::context_parallel_algo, "ulysses_cp_algo")) {
    cause = has_engine_exchange(c) ? "Ulysses in the Transformer Engine layers" : "";
  } else if (!c.is_one_of(flag::context_parallel_algo, {"megatron_cp_algo", "hybrid_cp_algo"})) {
    cause = c.shown(flag::context_parallel_algo);
  } else if (c.on(flag::tp_2d)) {
    cause = c.shown(flag::tp_2d);
  }
  if (!cause.empty()) {
    c.report(flag::context_parallel_kv_cache_policy, "--context-parallel-kv-cache-policy has no effect with {}", cause)
      .fix_by_removing(flag::context_parallel_kv_cache_policy);
  }
}

constexpr Rule k_without_flash_attention{
  .name = "cp-kv-cache-without-flash-attention",
  .since = release::mindspeed(26, 0),
  .why =
    "The cache is part of the flash attention path. The ring and Ulysses algorithms switch that on by "
    "themselves; the others do so too late or not at all.",
  .upstream = k_validator,
  .bad =
    "--context-parallel-kv-cache-policy full --context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo",
  .good = "--context-parallel-kv-cache-policy full --context-parallel-size 2",
  .check =
    [](Context& c) {
      if (c.on(flag::context_parallel_kv_cache_policy) && c[flag::context_parallel_size] > 1) {
        c.require_on(flag::context_parallel_kv_cache_policy, flag::use_flash_attn);
      }
    },
};

constexpr Rule k_cache_ignored{
  .name = "cp-kv-cache-ignored",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::forward,
  .since = release::mindspeed(26, 0),
  .why = "Only ring attention without TP-2D and the local Ulysses attention have a cache.",
  .upstream = "MindSpeed:mindspeed/core/context_parallel/dot_product_attention.py:CPDotProductAttentionImpl.forward",
  .bad =
    "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
    "--transformer-impl transformer_engine --context-parallel-kv-cache-policy full",
  .good = "--context-parallel-size 2 --context-parallel-kv-cache-policy full",
  .check = check_attention_caches,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "cp-kv-cache-without-cp",
    .why = "Without context parallelism no keys or values are exchanged, so there is nothing to keep.",
    .upstream = k_validator,
    .bad = "--context-parallel-kv-cache-policy full --use-flash-attn",
    .good = "--context-parallel-kv-cache-policy full --use-flash-attn --context-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(flag::context_parallel_kv_cache_policy)) {
          c.require_at_least(flag::context_parallel_kv_cache_policy, flag::context_parallel_size, 2);
        }
      },
  },
  k_without_flash_attention,
  variant_of(
    k_without_flash_attention,
    {
      .stacks = k_mindspeed,
      .before = release::mindspeed(26, 0),
      .bad =
        "--context-parallel-kv-cache-policy full --context-parallel-size 2 --context-parallel-algo adaptive_cp_algo",
    }),
  variant_of(
    k_without_flash_attention,
    {
      .stacks = k_llm,
      .before = release::mindspeed(26, 0),
      .bad = "--context-parallel-kv-cache-policy full --context-parallel-size 2 --context-parallel-algo mamba_cp_algo",
    }),
  Rule{
    .name = "cp-cache-interval-without-policy",
    .why = "The interval picks the layers that cache, and the policy is what makes any layer cache.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --context-parallel-cache-interval 1",
    .good = "--context-parallel-size 2 --context-parallel-cache-interval 1 --context-parallel-kv-cache-policy half",
    .check =
      [](Context& c) {
        if (c[flag::context_parallel_cache_interval] != 0) {
          c.require_one_of(flag::context_parallel_cache_interval, flag::context_parallel_kv_cache_policy,
                           {"full", "half"});
        }
      },
  },
  Rule{
    .name = "cp-cache-interval-out-of-range",
    .why = "The interval is the number of layers that are skipped between two that cache.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --context-parallel-kv-cache-policy half --context-parallel-cache-interval 8",
    .good = "--context-parallel-size 2 --context-parallel-kv-cache-policy half --context-parallel-cache-interval 7",
    .check = check_interval,
  },
  Rule{
    .name = "ulysses-allgather-kv-without-companions",
    .why = "The flag swaps one step of Ulysses attention: a grouped-query model's keys and values are gathered instead "
           "of being repeated and traded.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv "
            "--group-query-attention --num-query-groups 1 --position-embedding-type rope",
    .check = check_allgather_companions,
  },
  Rule{
    .name = "ulysses-allgather-kv-without-policy",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Only the Ulysses attention that caches keys and values reads the flag, and a policy selects that attention.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/dot_product_attention.py:CPDotProductAttentionImpl.forward",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv "
           "--group-query-attention --num-query-groups 1",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv "
            "--group-query-attention --num-query-groups 1 --context-parallel-kv-cache-policy full "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ulysses_allgather_kv) && !c.on(flag::context_parallel_kv_cache_policy)) {
          c.report(flag::use_ulysses_allgather_kv,
                   "--use-ulysses-allgather-kv has no effect without --context-parallel-kv-cache-policy")
            .missing(flag::context_parallel_kv_cache_policy)
            .fix(flag::context_parallel_kv_cache_policy, "full");
        }
      },
  },
  Rule{
    .name = "ulysses-allgather-kv-with-several-heads",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Gathering replaces the exchange only where a rank holds a single key/value head, and attention asserts that.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/ulysses_context_parallel/ulysses_context_parallel.py:"
                "UlyssesAttnWithKVCache.forward",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv "
           "--group-query-attention --num-query-groups 4 --context-parallel-kv-cache-policy full",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv "
            "--group-query-attention --num-query-groups 1 --context-parallel-kv-cache-policy full "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ulysses_allgather_kv) && c.on(flag::group_query_attention) && caches_under_ulysses(c) &&
            local_key_value_heads(c) > 1) {
          c.report(flag::use_ulysses_allgather_kv,
                   "--use-ulysses-allgather-kv needs one key/value head per rank, and each rank has {}",
                   local_key_value_heads(c))
            .fix_by_removing(flag::use_ulysses_allgather_kv)
            .fix({{flag::use_ulysses_allgather_kv, Value()}, {flag::context_parallel_kv_cache_policy, Value()}});
        }
      },
  },
  Rule{
    .name = "ulysses-kv-cache-without-repeated-heads",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Under Ulysses the cache keeps keys and values as they were before being repeated. With as many heads as ranks "
      "nothing is repeated, and attention raises an error.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/ulysses_context_parallel/ulysses_context_parallel.py:"
                "RepeatAll2AllComm.comm_forward",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --context-parallel-kv-cache-policy full "
           "--group-query-attention --num-query-groups 2",
    .good = "--context-parallel-size 4 --context-parallel-algo ulysses_cp_algo --context-parallel-kv-cache-policy full "
            "--group-query-attention --num-query-groups 2 --position-embedding-type rope",
    .check = check_heads_are_repeated,
  },
  Rule{
    .name = "ulysses-kv-cache-with-transformer-engine",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why =
      "The settings of the exchange are left on the Transformer Engine shell, and the attention inside it dies with "
      "an AttributeError when it looks for them.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/context_parallel/dot_product_attention.py:"
                "do_ulyssesattn_context_parallel_with_kv_cache_policy",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --context-parallel-kv-cache-policy full "
           "--group-query-attention --num-query-groups 1 --transformer-impl transformer_engine",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --context-parallel-kv-cache-policy full "
            "--group-query-attention --num-query-groups 1",
    .check =
      [](Context& c) {
        // The packed-sequence feature installs the attention without that shell.
        if (caches_under_ulysses(c) && architecture::layer_spec(c) == architecture::Spec::stock &&
            !c.on(flag::reset_attention_mask)) {
          c.require_one_of(flag::context_parallel_kv_cache_policy, flag::transformer_impl, {"local"});
        }
      },
  },
  k_cache_ignored,
  variant_of(k_cache_ignored,
             {
               .stacks = k_mindspeed,
               .before = release::mindspeed(26, 0),
               .bad = "--context-parallel-size 2 --context-parallel-algo adaptive_cp_algo --use-flash-attn "
                      "--context-parallel-kv-cache-policy full",
             }),
  variant_of(k_cache_ignored,
             {
               .stacks = k_llm,
               .before = release::mindspeed(26, 0),
               .bad = "--context-parallel-size 2 --context-parallel-algo mamba_cp_algo --use-flash-attn "
                      "--context-parallel-kv-cache-policy full",
             }),
};

const Registration k_registration({
  .id = feature::context_parallel_kv_cache,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::context_parallel_kv_cache_policy); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::context_parallel_kv_cache
