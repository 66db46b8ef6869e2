// What Megatron's GPT datasets put into a batch beside the tokens.

#include <optional>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/training_run.hpp"

namespace trainplan::features::batch_contents {
namespace {

/// From this length on, the mask of one sample takes a gibibyte on the device.
constexpr Int k_long_sequence = 32768;

void check_mask(Context& c) {
  constexpr Flag k_mask = flag::create_attention_mask_in_dataloader;
  if (!c.on(k_mask) || !architecture::uses_transformer_engine(c) || c[flag::seq_length] < k_long_sequence ||
      c.on(flag::sft) || !training_run::builds_gpt_datasets(c)) {
    return;
  }
  const Int gibibytes = c[flag::seq_length] * c[flag::seq_length] / (1 << 30);
  c.report(flag::seq_length, "the data loader builds a mask for {} tokens, which the attention never reads",
           c[flag::seq_length])
    .note(fmt::format("it takes {} GiB in each loader process, and {} GiB a sample on the device", 4 * gibibytes,
                      gibibytes))
    .missing(k_mask)
    .fix(k_mask, false);
}

/// A data flag that is read as a blend: it has several datasets, or a weight.
std::optional<Flag> blend_in_use(Reader& c) {
  const auto blends = [&c](TextsFlag flag) { return c.has(flag) && c[flag].size() > 1; };
  if (blends(flag::data_path)) {
    return flag::data_path;
  }
  if (blends(flag::train_data_path) && runs(c, During::training)) {
    return flag::train_data_path;
  }
  for (const TextsFlag flag : {flag::valid_data_path, flag::test_data_path}) {
    if (blends(flag) && !c.on(flag::multiple_validation_sets) && runs(c, During::evaluation)) {
      return flag;
    }
  }
  return std::nullopt;
}

constexpr Step k_steps[] = {
  Rule{
    .name = "unused-mask-of-long-sequence",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_megatron,
    .when = "at the first batch, as a stall or a lack of memory",
    .why = "By default the dataset builds a square mask in fp32, and every batch carries it to the device. Transformer "
           "Engine's causal attention makes its own.",
    .upstream = "Megatron-LM:megatron/core/datasets/gpt_dataset.py:_get_ltor_masks_and_position_ids",
    .upstream_names = "create_attention_mask",
    .bad = "--transformer-impl transformer_engine --seq-length 32768 --max-position-embeddings 32768",
    .good = "--transformer-impl transformer_engine --seq-length 32768 --max-position-embeddings 32768 "
            "--no-create-attention-mask-in-dataloader",
    .check = check_mask,
  },
  Rule{
    .name = "blended-data-with-context-parallel",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 18),
    .why = "A blend adds the number of its dataset to each sample. The entry script leaves that in the batch, and "
           "context parallelism then looks for its sequence axis, which is an IndexError.",
    .upstream = "Megatron-LM:pretrain_gpt.py:get_batch",
    .bad = "--transformer-impl transformer_engine --context-parallel-size 2 --data-path 0.5 a 0.5 b --split 100,0,0 "
           "without --mock-data",
    .good = "--transformer-impl transformer_engine --context-parallel-size 2 --data-path a --split 100,0,0 without "
            "--mock-data",
    .check =
      [](Context& c) {
        if (c[flag::context_parallel_size] == 1 || c.on(flag::sft) || c.on(flag::hybrid_context_parallel) ||
            !training_run::builds_gpt_datasets(c) || !architecture::builds_gpt(c)) {
          return;
        }
        if (const std::optional<Flag> blend = blend_in_use(c)) {
          c.report(*blend, "context parallelism cannot split the batches of a blend in {}", c.spelling(*blend))
            .also(flag::context_parallel_size)
            .help("merge the datasets into one, or drop `dataset_id` from the batch in the entry script's get_batch");
        }
      },
  },
};

const Registration k_registration(part::batch_contents, k_steps);

}  // namespace
}  // namespace trainplan::features::batch_contents
