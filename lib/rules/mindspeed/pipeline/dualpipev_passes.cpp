// What stops a DualPipeV job whose model has been built.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::dualpipev_passes {
namespace {

/// Whether both chunks of the first rank list the word embedding in a torch_dist checkpoint.
bool lists_embedding_twice(Reader& c) {
  return c.is_installed(feature::dualpipev) && c.on(flag::mtp_num_layers) && c.on(flag::use_dist_ckpt) &&
         c.is(flag::ckpt_format, "torch_dist") && architecture::builds_gpt(c);
}

void report_format(Context& c, std::string_view verb) {
  c.report(flag::mtp_num_layers, "under DualPipeV, prediction layers cannot be {} in the torch_dist format", verb)
    .also(flag::schedules_method)
    .missing(flag::ckpt_format)
    .fix(flag::ckpt_format, "torch");
}

void check_saving(Context& c) {
  if (lists_embedding_twice(c) && ((c.on(flag::ckpt_fully_parallel_save) && c[flag::data_parallel_size] > 1) ||
                                   (c.is_stack(k_llm) && !c.on(flag::no_save_optim)))) {
    report_format(c, "saved");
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
  .name = "dualpipev-mtp-cannot-resume",
  .severity = Severity::warning,
  .moment = Moment::train,
  .stacks = k_mindspeed,
  .when = "when the checkpoint is loaded",
  .why =
    "The first rank asks for the word embedding twice under one name, once for each chunk. PyTorch refuses the "
    "overlap as soon as --load finds a checkpoint in this format.",
  .upstream = "Megatron-LM:megatron/core/dist_checkpointing/strategies/torch.py:mcore_to_pyt_state_dict",
  .bad =
    "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
    "--position-embedding-type rope --mtp-num-layers 1 --load out",
  .good =
    "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
    "--position-embedding-type rope --mtp-num-layers 1 --load out --ckpt-format torch",
  .check =
    [](Context& c) {
      if (c.is_set(flag::load) && lists_embedding_twice(c)) {
        report_format(c, "loaded");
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
};

const Registration k_registration(part::dualpipev_passes, k_steps);

}  // namespace
}  // namespace trainplan::features::dualpipev_passes
