// --enable-dsa-indexer: MindSpeed-LLM's sparse attention, in which an indexer picks the keys for each query.

#include "engine/context.hpp"

namespace trainplan::features::dsa_indexer {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/multi_latent_attention/dsa_indexer_feature.py:"
  "validate_args";

constexpr Step k_steps[] = {
  Rule{
    .name = "dsa-indexer-without-companions",
    .why =
      "The indexer is written for one model: it reads latent attention's query projection, applies YaRN to it, and "
      "hands its choice to the flash attention kernel.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--rope-scaling-type yarn --rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer)) {
          c.require_on(flag::enable_dsa_indexer, flag::multi_latent_attention);
          c.require_on(flag::enable_dsa_indexer, flag::use_flash_attn);
          c.require_one_of(flag::enable_dsa_indexer, flag::rope_scaling_type, {"yarn"});
        }
      },
  },
  Rule{
    .name = "dsa-indexer-with-unsupported-cp-algo",
    .why = "The indexer ranks all keys of a sequence at once, and a ring never has them in one place.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --context-parallel-size 2",
    .good = "--enable-dsa-indexer --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
            "--position-embedding-type rope --multi-latent-attention --rope-scaling-type yarn "
            "--rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer) && c[flag::context_parallel_size] > 1) {
          c.require_one_of(flag::enable_dsa_indexer, flag::context_parallel_algo,
                           {"ulysses_cp_algo", "kvallgather_cp_algo"});
        }
      },
  },
  Rule{
    .name = "dsa-indexer-with-packed-documents",
    .why = "The indexer takes batches of equal sequences, and knows nothing of document boundaries within them.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --reset-position-ids",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--rope-scaling-type yarn --rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer)) {
          c.require_off(flag::enable_dsa_indexer, flag::reset_attention_mask);
          c.require_off(flag::enable_dsa_indexer, flag::reset_position_ids);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::dsa_indexer,
  .is_installed = [](Reader& c) { return c.on(flag::enable_dsa_indexer); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::dsa_indexer
