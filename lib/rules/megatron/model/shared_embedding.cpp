// What fails where the first and a later pipeline stage each hold a copy of the word embedding.

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/model/model.hpp"
#include "job/optimizer_state.hpp"
#include "job/pipeline_layout.hpp"
#include "job/placement.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::shared_embedding {
namespace {

bool has_copies(Reader& c) {
  // DualPipeV has both ends of the model on one device.
  return c[flag::pipeline_model_parallel_size] > 1 &&
         (!c.on(flag::untie_embeddings_and_output_weights) || c.on(flag::mtp_num_layers)) && !uses_dualpipev(c);
}

/// The elements of a chunk's gradient buffer that lie before the words, which come last.
Int offset_of_words(Reader& c, const model::Chunk& chunk) {
  const model::Weights weights = chunk.weights();
  const Int experts = c[flag::expert_model_parallel_size] == 1 ? weights.expert + weights.expert_padding : 0;
  const Int words = c.value_or(flag::padded_vocabulary, 0) / c[flag::tensor_model_parallel_size] * c[flag::hidden_size];
  return weights.dense + weights.dense_padding + experts - round_up(words, model::buffer_alignment(c));
}

/// Whether the first chunk's buffer is cut into buckets before this offset. Each cut is padded, and where they fall
/// depends on the order of the tensors, which is not modelled.
bool may_be_cut_before(Reader& c, Int offset) {
  constexpr Int k_least_bucket = 40'000'000;
  constexpr Int k_bucket_for_each_rank = 1'000'000;
  if (!c.on(flag::overlap_grad_reduce)) {
    return false;
  }
  const Int by_default = std::max(k_least_bucket, k_bucket_for_each_rank * c[flag::data_parallel_size]);
  return c.has(flag::ddp_num_buckets) || offset >= c.value_or(flag::ddp_bucket_size, by_default);
}

/// The offset of the words on each stage where something lies before them, and where that can be worked out.
std::vector<Int> known_offsets(Reader& c) {
  const model::Model described = model::describe_layers(c, place_layers(c));
  if (described.stages.empty() || (c[flag::expert_model_parallel_size] == 1 && c.on(flag::num_experts) &&
                                   architecture::spreads_experts_over_tp(c))) {
    return {};
  }
  std::vector<Int> offsets;
  if (const Int first = offset_of_words(c, described.stages.front().chunks.front()); !may_be_cut_before(c, first)) {
    offsets.push_back(first);
  }
  // Without prediction layers the last stage's copy is its output layer, which comes first in the buffer.
  const model::Chunk& last = described.stages.back().chunks.back();
  if (last.mtp_depths > 0 && c.has(flag::padded_vocabulary)) {
    offsets.push_back(offset_of_words(c, last));
  }
  return offsets;
}

void check_bucket(Context& c) {
  if (!c.on(flag::use_distributed_optimizer) || !has_copies(c) || replaces_data_parallelism(c) ||
      is_enabled_by(c, flag::param_and_grad_buffer_pad) || c.on(flag::lora_target_modules) ||
      !architecture::is_known_model(c)) {
    return;
  }
  const Int ranks = c[flag::data_parallel_size] * c[flag::context_parallel_size] /
                    c[flag::num_distributed_optimizer_instances];
  const Int unit = std::lcm(ranks.value(), c.on(flag::ddp_pad_buckets_for_high_nccl_busbw) ? 65536 : 128);
  const Int step = is_enabled_by(c, flag::reuse_fp32_param) ? 2 * unit : unit;
  for (const Int offset : known_offsets(c)) {
    if (offset % ranks == 0 && offset % step != 0) {
      Finding& finding =
        c.report(flag::use_distributed_optimizer,
                 "the shared embedding starts at element {} of its buffer, inside a bucket that is padded to {}",
                 offset, round_up(offset, step))
          .also(flag::pipeline_model_parallel_size)
          .note("Megatron-LM 0.13 and MindSpeed-LLM 26.1 have mended this")
          .fix_by_removing(flag::ddp_pad_buckets_for_high_nccl_busbw);
      if (c.has_flag(flag::param_and_grad_buffer_pad)) {
        finding.fix(flag::param_and_grad_buffer_pad, 512);
      }
      finding.fix_by_removing(flag::use_distributed_optimizer);
      return;
    }
  }
}

bool predicts_beside_loss(Reader& c) {
  return !c.has(flag::pipeline_model_parallel_layout) ||
         pipeline_layout_of(c).stages.back().find(PipelineLayout::k_mtp) != std::string::npos;
}

constexpr Rule k_bucket{
  .name = "shared-embedding-bucket-unaligned",
  .moment = Moment::train,
  .during = During::optimizer,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 13),
  .why =
    "A shared embedding gets a bucket of its own. The bucket before it is padded to a multiple of 128 elements or "
    "more, but the embedding moves up only if the data-parallel size does not divide its start. It then lies in "
    "both buckets, which the distributed optimizer refuses.",
  .upstream = "Megatron-LM:megatron/core/distributed/param_and_grad_buffer.py:_ParamAndGradBuffer.__init__",
  .bad = "--pipeline-model-parallel-size 2 --use-distributed-optimizer --ddp-pad-buckets-for-high-nccl-busbw",
  .good = "--pipeline-model-parallel-size 2 --use-distributed-optimizer",
  .check = check_bucket,
};

constexpr Rule k_tied_prediction{
  .name = "tied-mtp-with-distributed-checkpoint",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_megatron | k_mindspeed,
  .why =
    "With prediction layers the last stage has its own copy of the embedding, and an output weight that it "
    "never uses. The distributed format asserts that there is no such weight.",
  .upstream =
    "Megatron-LM:megatron/core/models/common/language_module/language_module.py:"
    "tie_embeddings_and_output_weights_state_dict",
  .bad =
    "--pipeline-model-parallel-size 2 --mtp-num-layers 1 --position-embedding-type rope --save out "
    "--save-interval 50 --ckpt-format torch_dist",
  .good =
    "--pipeline-model-parallel-size 2 --mtp-num-layers 1 --position-embedding-type rope --save out "
    "--save-interval 50 --ckpt-format torch",
  .check =
    [](Context& c) {
      if (c.on(flag::mtp_num_layers) && !c.on(flag::untie_embeddings_and_output_weights) && has_copies(c) &&
          c.on(flag::use_dist_ckpt) && c.is(flag::ckpt_format, "torch_dist") && architecture::builds_gpt(c) &&
          predicts_beside_loss(c)) {
        c.report(flag::mtp_num_layers,
                 "a pipeline with prediction layers and tied embeddings cannot be saved in the torch_dist format")
          .also(flag::ckpt_format)
          .missing(flag::untie_embeddings_and_output_weights)
          .fix(flag::ckpt_format, "torch")
          .fix(flag::untie_embeddings_and_output_weights, true);
      }
    },
};

constexpr Step k_steps[] = {
  k_bucket,
  variant_of(k_bucket, {.stacks = k_llm, .before = release::llm(26, 1)}),
  k_tied_prediction,
  // Until then MindSpeed-LLM always uses the torch format.
  variant_of(k_tied_prediction, {.stacks = k_llm, .since = release::llm(26, 1)}),
};

const Registration k_registration(part::shared_embedding, k_steps);

}  // namespace
}  // namespace trainplan::features::shared_embedding
