// What stops the backward passes of a job with --swap-attention.

#include <algorithm>
#include <iterator>
#include <vector>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "job/schedule.hpp"
#include "job/swap_policy.hpp"
#include "rules/mindspeed/pipeline/chunk_size.hpp"

namespace trainplan::features::swap_attention_passes {
namespace {

constexpr std::string_view k_queue = "MindSpeed:mindspeed/core/memory/swap_attention/prefetch.py:sync_d2h";
constexpr std::int64_t k_least_swapped_bytes = std::int64_t{512} * 1024;

bool hooks_known_layers(Reader& c) {
  return uses_swap_attention(c) && architecture::is_known_model(c) && !lacks_chunk_size(c);
}

/// Whether attention surely saves a tensor that is large enough to be swapped. In a tiny model nothing is.
bool swaps_tensors(Reader& c) {
  if (!hooks_known_layers(c) || !contains(c[flag::swap_modules], "self_attention")) {
    return false;
  }
  const Int elements = c[flag::seq_length] * c[flag::micro_batch_size] * c[flag::hidden_size] /
                       (c[flag::tensor_model_parallel_size] * c[flag::context_parallel_size]);
  return elements * 2 >= k_least_swapped_bytes;
}

void check_recomputed_mlps_lack_bias(Context& c) {
  if (!hooks_known_layers(c) || !c.on(flag::add_bias_linear)) {
    return;
  }
  Layers layers;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    if (const Recompute recompute = recomputed_layers(c, chunk); recompute.scope == "mlp") {
      std::ranges::set_intersection(recompute.layers, dense_layers_in(c, chunk), std::back_inserter(layers));
    }
  });
  if (layers.empty()) {
    return;
  }
  const Flag cause = c.is(flag::recompute_method, "uniform") ? Flag(flag::recompute_method)
                                                             : Flag(flag::recompute_num_layers);
  c.report(cause, "--swap-attention with {} recomputes the MLPs, which works only with --disable-bias-linear",
           c.shown(cause))
    .missing(flag::add_bias_linear)
    .fix({{flag::recompute_num_layers, Value()},
          {flag::recompute_method, Value()},
          {flag::recompute_granularity, Value()}})
    .fix(flag::add_bias_linear, false);
}

void check_prediction_layers_are_spared(Context& c) {
  if (!c.on(flag::mtp_num_layers) || !swaps_tensors(c)) {
    return;
  }
  const std::vector<ChunkLayers> stage = place_layers(c).back();
  const ChunkPlace last{c[flag::pipeline_model_parallel_size] - 1, stage.size() - 1, stage.size(), stage.back()};
  if (const Layers swapped = swapped_layers(c, last);
      !swapped.empty() && swapped.front() - last.layers.first < c[flag::mtp_num_layers]) {
    c.report(flag::swap_attention, "--swap-attention cannot be used with {}", c.shown(flag::mtp_num_layers))
      .fix_by_removing(flag::swap_attention);
  }
}

void check_groups_are_rounds(Context& c) {
  constexpr IntFlag k_group = flag::microbatch_group_size_per_vp_stage;
  if (!c.is_given(k_group) || !swaps_tensors(c) || !has_virtual_stages(c)) {
    return;
  }
  const Schedule schedule = schedule_of(c);
  if (schedule.group == schedule.stages || !schedule.can_run()) {
    return;
  }
  std::vector<int> swapping_chunks(static_cast<std::size_t>(schedule.stages));
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    swapping_chunks[static_cast<std::size_t>(chunk.pp_rank.value())] += swapped_layers(c, chunk).empty() ? 0 : 1;
  });
  if (std::ranges::max(swapping_chunks) > 1) {
    c.report(k_group, "--swap-attention needs groups of {} microbatches, one for each stage, not {}", schedule.stages,
             c[k_group])
      .fix_by_removing(k_group);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "swap-attention-recomputes-mlp-with-bias",
    .moment = Moment::train,
    .during = During::training,
    .when = "in the first step, whose backward pass never ends",
    .why = "An MLP returns its last bias beside its output. That parameter thereby becomes a result of the checkpoint "
           "around the MLP, whose backward pass then starts itself again and again.",
    .upstream =
      "MindSpeed:mindspeed/core/memory/adaptive_recomputing/adaptive_recompute_apply.py:hook_checkpoint_forward",
    .bad = "--swap-attention --use-flash-attn --recompute-num-layers 2",
    .good = "--swap-attention --use-flash-attn --recompute-num-layers 2 --disable-bias-linear",
    .check = check_recomputed_mlps_lack_bias,
  },
  Rule{
    .name = "swap-attention-with-mtp",
    .moment = Moment::train,
    .during = During::training,
    .why = "The hooks know a layer by the number in its name, and the prediction layers count from 0 again. Their "
           "tensors are filed as those of the next microbatch, and the backward pass raises a ValueError.",
    .upstream = k_queue,
    .bad = "--swap-attention --use-flash-attn --position-embedding-type rope --no-rope-fusion --mtp-num-layers 1",
    .good = "--use-flash-attn --position-embedding-type rope --no-rope-fusion --mtp-num-layers 1",
    .check = check_prediction_layers_are_spared,
  },
  Rule{
    .name = "swap-attention-with-microbatch-groups",
    .moment = Moment::train,
    .during = During::training,
    .why = "Swapped tensors wait in a queue, and a backward pass finds its own by counting PP microbatches for each "
           "chunk. With larger groups it fetches those of another pass, and raises a ValueError.",
    .upstream = k_queue,
    .bad = "--swap-attention --use-flash-attn --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --microbatch-group-size-per-virtual-pipeline-stage 4",
    .good = "--swap-attention --use-flash-attn --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = check_groups_are_rounds,
  },
};

const Registration k_registration(part::swap_attention_passes, k_steps);

}  // namespace
}  // namespace trainplan::features::swap_attention_passes
