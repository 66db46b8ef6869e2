// What stops a DualPipeV job whose model has been built.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::dualpipev_passes {
namespace {

bool uses_torch_dist(Reader& c) {
  return c.is_installed(feature::dualpipev) && c.on(flag::use_dist_ckpt) && c.is(flag::ckpt_format, "torch_dist") &&
         architecture::builds_gpt(c);
}

void check_saving(Context& c) {
  if (c.on(flag::mtp_num_layers) && uses_torch_dist(c) &&
      ((c.on(flag::ckpt_fully_parallel_save) && c[flag::data_parallel_size] > 1) ||
       (c.is_stack(k_llm) && !c.on(flag::no_save_optim)))) {
    c.report(flag::mtp_num_layers, "under DualPipeV, prediction layers cannot be saved in the torch_dist format")
      .also(flag::schedules_method)
      .missing(flag::ckpt_format)
      .fix(flag::ckpt_format, "torch");
  }
}

constexpr Rule k_saving{
  .name = "dualpipev-mtp-with-distributed-checkpoint",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_mindspeed,
  .why =
    "The first rank holds the word embedding and the prediction layers' copy under one name. When the data-parallel "
    "ranks share out the writing, both become the main copy, which the integrity check refuses.",
  .upstream =
    "Megatron-LM:megatron/core/dist_checkpointing/strategies/"
    "fully_parallel.py:distribute_main_replicas_with_precomputed_distribution",
  .bad =
    "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
    "--position-embedding-type rope --mtp-num-layers 1 --save out --save-interval 50",
  .good =
    "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
    "--position-embedding-type rope --mtp-num-layers 1 --save out --save-interval 50 --ckpt-format torch",
  .check = check_saving,
};

constexpr Rule k_loading{
  .name = "dualpipev-cannot-resume",
  .severity = Severity::warning,
  .moment = Moment::train,
  .stacks = k_mindspeed,
  .when = "when the checkpoint is loaded",
  .why =
    "The torch_dist format finds a layer by its distance from the stage's first. That is negative in the second chunk, "
    "so the job stops as soon as --load finds a checkpoint in this format.",
  .upstream = "Megatron-LM:megatron/core/transformer/transformer_block.py:TransformerBlock.sharded_state_dict",
  .bad =
    "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --load out",
  .good =
    "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --load out "
    "--ckpt-format torch",
  .check =
    [](Context& c) {
      if (c.is_set(flag::load) && uses_torch_dist(c)) {
        c.report(flag::schedules_method, "DualPipeV cannot load a checkpoint in the torch_dist format")
          .missing(flag::ckpt_format)
          .fix(flag::ckpt_format, "torch");
      }
    },
};

constexpr Step k_steps[] = {
  k_saving,
  // Until then MindSpeed-LLM always uses the torch format.
  variant_of(
    k_saving,
    {.stacks = k_llm,
     .since = release::llm(26, 1),
     .why = "The first rank lists one word embedding for both of its chunks. Its optimizer state is filed as "
            "a replica of nothing, or both entries become the main copy. The integrity check refuses either."}),
  k_loading,
  variant_of(k_loading, {.stacks = k_llm, .since = release::llm(26, 1)}),
};

const Registration k_registration(part::dualpipev_passes, k_steps);

}  // namespace
}  // namespace trainplan::features::dualpipev_passes
