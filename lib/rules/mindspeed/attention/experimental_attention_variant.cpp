// --experimental-attention-variant dsa: MindSpeed's flags for sparse attention.

#include <algorithm>

#include "engine/context.hpp"

namespace trainplan::features::experimental_attention_variant {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/transformer/experimental_attention_variant/dsa.py:validate_args";

constexpr Flag k_fused_kernels[] = {flag::use_fused_lightning_indexer, flag::use_fused_sparse_flash_attention,
                                    flag::use_fused_lightning_indexer_kl_loss};

bool is_sparse(Reader& c) {
  return c.is(flag::experimental_attention_variant, "dsa");
}

std::optional<Flag> first_fused_kernel(Reader& c) {
  const auto* found = std::ranges::find_if(k_fused_kernels, [&](Flag kernel) { return c.on(kernel); });
  return found == std::end(k_fused_kernels) ? std::nullopt : std::optional(*found);
}

void check_kernels_come_together(Context& c) {
  const std::optional<Flag> subject = first_fused_kernel(c);
  if (!subject) {
    return;
  }
  for (const Flag kernel : k_fused_kernels) {
    c.require_on(*subject, kernel);
  }
  c.require_on(*subject, flag::use_dsa_absorb);
}

constexpr Step k_steps[] = {
  Rule{
    .name = "dsa-without-qk-layernorm",
    .why = "The indexer reads the normalized query latent, which exists only with this norm.",
    .upstream = k_validator,
    .bad = "--experimental-attention-variant dsa",
    .good = "--experimental-attention-variant dsa --qk-layernorm",
    .check =
      [](Context& c) {
        if (is_sparse(c)) {
          c.require_on(flag::experimental_attention_variant, flag::qk_layernorm);
        }
      },
  },
  Rule{
    .name = "dsa-fused-kernels-incomplete",
    .why =
      "The three fused kernels hand their results to each other, and expect the absorbed form of latent attention.",
    .upstream = k_validator,
    .bad = "--use-fused-lightning-indexer --use-fused-sparse-flash-attention --use-fused-lightning-indexer-kl-loss",
    .good = "--use-fused-lightning-indexer --use-fused-sparse-flash-attention --use-fused-lightning-indexer-kl-loss "
            "--use-dsa-absorb",
    .check = check_kernels_come_together,
  },
  Rule{
    .name = "dsa-fused-kernels-with-unsupported-cp-algo",
    .why = "The fused indexer needs all keys of a sequence on each rank, which only the all-gather algorithm gives it.",
    .upstream = k_validator,
    .bad = "--use-fused-lightning-indexer --use-fused-sparse-flash-attention --use-fused-lightning-indexer-kl-loss "
           "--use-dsa-absorb --context-parallel-size 2",
    .good = "--use-fused-lightning-indexer --use-fused-sparse-flash-attention --use-fused-lightning-indexer-kl-loss "
            "--use-dsa-absorb --context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo",
    .check =
      [](Context& c) {
        if (const std::optional<Flag> subject = first_fused_kernel(c); subject && c[flag::context_parallel_size] > 1) {
          c.require_one_of(*subject, flag::context_parallel_algo, {"kvallgather_cp_algo"});
        }
      },
  },
  Rule{
    .name = "dsa-variant-has-no-effect",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "This release validates the flag but registers no patch for it, and Megatron 0.12.1 has no sparse attention "
           "of its own.",
    .upstream = k_validator,
    .bad = "--experimental-attention-variant dsa --qk-layernorm",
    .good = "--qk-layernorm",
    .check =
      [](Context& c) {
        if (is_sparse(c)) {
          c.report(flag::experimental_attention_variant,
                   "--experimental-attention-variant dsa builds no sparse attention in this release")
            .help("MindSpeed-LLM has it as --enable-dsa-indexer");
        }
      },
  },
};

const Registration k_registration({.id = feature::experimental_attention_variant,
                                   .is_installed = is_sparse,
                                   .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::experimental_attention_variant
