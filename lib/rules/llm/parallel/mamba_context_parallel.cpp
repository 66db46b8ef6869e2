// --context-parallel-algo mamba_cp_algo: context parallelism for state-space layers.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/context_parallel/all_to_all.hpp"

namespace trainplan::features::mamba_context_parallel {
namespace {

bool uses_mamba_cp(Reader& c) {
  return uses_cp_algo(c, "mamba_cp_algo");
}

constexpr Step k_steps[] = {
  Rule{
    .name = "heads-not-divisible-by-mamba-cp",
    .why = "This algorithm cuts the sequence as Ulysses does, and its validator asks for the same whole share of heads "
           "on every rank.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/context_parallel/mamba_context_parallel.py:validate_args",
    .bad = "--context-parallel-size 8 --context-parallel-algo mamba_cp_algo --num-attention-heads 4",
    .good = "--context-parallel-size 4 --context-parallel-algo mamba_cp_algo --num-attention-heads 4",
    .check =
      [](Context& c) {
        if (uses_mamba_cp(c)) {
          require_heads_for_all_to_all(c, flag::context_parallel_size);
        }
      },
  },
  Rewrite{
    .sets = {flag::use_flash_attn},
    .because = "context parallelism is built on the flash attention kernel",
    .apply = [](Context& c) { c.set(flag::use_flash_attn, c.on(flag::use_flash_attn) || uses_mamba_cp(c)); },
  },
  Rule{
    .name = "mamba-cp-with-rotary-embedding",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The function that cuts the table of angles for a rank has no branch for this algorithm, so the whole table "
           "meets a part of the sequence.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/rotary_pos_embedding_utils.py:get_pos_emb_on_this_cp_rank",
    .bad = "pretrain_gpt.py --context-parallel-size 2 --context-parallel-algo mamba_cp_algo "
           "--position-embedding-type rope",
    .good = "pretrain_gpt.py --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        // The fused kernel may take a longer table, and packed documents look their angles up by position.
        if (uses_mamba_cp(c) && c.is_entry_given() && architecture::layer_spec(c) == architecture::Spec::stock &&
            c.is(flag::position_embedding_type, "rope") && !c.on(flag::use_fused_rotary_pos_emb) &&
            !c.on(flag::reset_attention_mask) && !c.on(flag::reset_position_ids) &&
            c.is(flag::transformer_impl, "local")) {
          c.report(flag::context_parallel_algo, "mamba_cp_algo cannot split a rotary embedding across {} ranks",
                   c[flag::context_parallel_size])
            .also(flag::position_embedding_type)
            .invalidates(flag::context_parallel_algo)
            .fix(flag::context_parallel_algo, "ulysses_cp_algo");
        }
      },
  },
  Rule{
    .name = "mamba-cp-with-attention-layers",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Only the state-space layers exchange anything under this algorithm. An attention layer has no branch for it, "
      "and trains on each rank's part of the sequence as if it were the whole.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/context_parallel/adaptor.py:attention_init_wrapper",
    .bad = "pretrain_gpt.py --context-parallel-size 2 --context-parallel-algo mamba_cp_algo",
    .good = "pretrain_gpt.py --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (uses_mamba_cp(c) &&
            ((c.is_entry_given() && architecture::builds_gpt(c)) || c[flag::hybrid_attention_ratio] > 0)) {
          c.report(flag::context_parallel_algo,
                   "with mamba_cp_algo, attention on each of the {} ranks sees that rank's tokens only",
                   c[flag::context_parallel_size])
            .help(
              "use ulysses_cp_algo or megatron_cp_algo for a GPT model, and no context parallelism for a hybrid one");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::mamba_context_parallel,
  .is_installed = [](Reader& c) { return uses_mamba_cp(c) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::mamba_context_parallel
