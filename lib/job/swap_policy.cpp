#include "job/swap_policy.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

/// The stage as the solver pictures it.
struct SolverStage {
  Int rank;
  Int stages;
  Int chunks;
  Int chunk_layers;
  std::vector<std::int64_t> noops;
  Int swapped;
  Int recomputed;
  bool spares_last_layer = false;
};

/// The chunk's share when `count` layers are dealt out to the chunks in turn, from each one's first layer on.
std::vector<std::int64_t> deal_layers(const SolverStage& stage, Int chunk, Int count) {
  std::vector<std::int64_t> list;
  for (Int index = 0; index * stage.chunks + chunk < count; ++index) {
    list.push_back(index.value());
  }
  if (list.empty() && stage.chunks > 1) {
    list.push_back(SwapPolicy::k_gap);
  }
  return list;
}

/// Takes the model's last layer off the last chunk's list. Upstream takes a list of one for that layer unseen.
void spare_last_layer(const SolverStage& stage, std::vector<std::int64_t>& list) {
  if (stage.recomputed <= stage.chunks || list.back() == stage.chunk_layers - 1) {
    list.pop_back();
  }
  if (list.empty()) {
    list.push_back(SwapPolicy::k_gap);
  }
}

/// With several chunks, upstream looks for noop layers only as far as the swap list reaches.
void blank_noops(const SolverStage& stage, Int chunk, ChunkSwaps& lists) {
  const Int first = (stage.stages * chunk + stage.rank) * stage.chunk_layers;
  const std::size_t reach = stage.chunks > 1 ? lists.swap.size() : std::max(lists.swap.size(), lists.recompute.size());
  for (std::size_t index = 0; index < reach; ++index) {
    if (!std::ranges::binary_search(stage.noops, (first + index).value())) {
      continue;
    }
    for (auto* list : {&lists.swap, &lists.recompute}) {
      if (index < list->size()) {
        (*list)[index] = SwapPolicy::k_gap;
      }
    }
  }
}

ChunkSwaps lists_of_chunk(const SolverStage& stage, Int chunk) {
  ChunkSwaps lists{deal_layers(stage, chunk, stage.swapped), deal_layers(stage, chunk, stage.recomputed)};
  if (stage.spares_last_layer && chunk == stage.chunks - 1) {
    spare_last_layer(stage, lists.recompute);
  }
  blank_noops(stage, chunk, lists);
  return lists;
}

SolverStage solver_stage(Reader& c, Int pp_rank) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  const Int chunks = c.value_or(flag::virtual_pipeline_model_parallel_size, 1);
  const Int stage_layers = c[flag::num_layers] / stages;
  if (stage_layers > limits::k_layers || chunks < 1 || chunks > limits::k_layers) {
    throw Undecided::from_bad_value("a layer count within the limit");
  }
  SolverStage stage{
    pp_rank, stages, chunks, chunks > 1 ? c[flag::num_layers_per_virtual_pipeline_stage] : stage_layers, {}};
  const Int asked_chunk_layers = c.value_or(flag::num_layers_per_virtual_pipeline_stage, stage_layers);
  for (const Int layer : c.integers(flag::noop_layers)) {
    if (layer % (asked_chunk_layers * stages) / asked_chunk_layers == pp_rank) {
      stage.noops.push_back(layer.value());
    }
  }

  const Int asked = c.value_or(flag::recompute_num_layers, 0);
  const bool counts_per_stage = c.on(flag::enable_recompute_layers_per_pp_rank);
  const bool recomputes_all = asked >= (counts_per_stage ? stage_layers : asked_chunk_layers) ||
                              c.is(flag::recompute_method, "uniform");
  stage.recomputed = recomputes_all ? stage_layers : counts_per_stage ? asked : asked * chunks;
  stage.swapped = c.is(flag::recompute_method, "block") ? stage.recomputed : stage_layers;
  // This holds even where the validator has cleared the flag.
  stage.spares_last_layer = chunks > 1 && pp_rank == stages - 1 && c.parsed(flag::recompute_in_advance).is_truthy();
  return stage;
}

}  // namespace

bool uses_swap_attention(Reader& c) {
  return c.on(flag::swap_attention) && c.is_installed(feature::swap_attention);
}

bool swaps_layer_inputs(Reader& c) {
  // Swap-attention takes the checkpoints away, and only a layer inside one sends its input off.
  return is_enabled_by(c, flag::swap_layer_input) && c.is(flag::recompute_granularity, "full") &&
         !uses_swap_attention(c);
}

bool swaps_mlp(Reader& c) {
  return contains(c[flag::swap_modules], "mlp");
}

SwapPolicy solve_swap_policy(Reader& c, Int pp_rank) {
  const SolverStage stage = solver_stage(c, pp_rank);
  SwapPolicy policy{.num_prefetch = (stage.chunks > 1 ? stage.swapped : std::max<Int>(stage.swapped, 0)).value(),
                    .noop_layers = stage.noops};
  for (Int chunk = 0; chunk < stage.chunks; ++chunk) {
    ChunkSwaps lists = lists_of_chunk(stage, chunk);
    policy.swap.push_back(std::move(lists.swap));
    policy.recompute.push_back(std::move(lists.recompute));
  }
  return policy;
}

ChunkSwaps solve_chunk_swaps(Reader& c, Int pp_rank, Int chunk) {
  const SolverStage stage = solver_stage(c, pp_rank);
  return chunk < stage.chunks ? lists_of_chunk(stage, chunk) : ChunkSwaps();
}

}  // namespace trainplan
