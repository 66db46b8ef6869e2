#include "features/layout/swap_policy.hpp"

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
};

/// Deals `count` layers out to the chunks in turn, from each chunk's first layer on.
std::vector<std::vector<std::int64_t>> deal_layers(const SolverStage& stage, Int count) {
  std::vector<std::vector<std::int64_t>> lists;
  for (Int chunk = 0; chunk < stage.chunks; ++chunk) {
    std::vector<std::int64_t>& list = lists.emplace_back();
    for (Int index = 0; index * stage.chunks + chunk < count; ++index) {
      list.push_back(index.value());
    }
    if (list.empty() && stage.chunks > 1) {
      list.push_back(SwapPolicy::k_gap);
    }
  }
  return lists;
}

/// Takes the model's last layer off the last chunk's list. Upstream takes a list of one for that layer unseen.
void spare_last_layer(const SolverStage& stage, Int recomputed, std::vector<std::int64_t>& list) {
  if (recomputed <= stage.chunks || list.back() == stage.chunk_layers - 1) {
    list.pop_back();
  }
  if (list.empty()) {
    list.push_back(SwapPolicy::k_gap);
  }
}

/// With several chunks, upstream looks for noop layers only as far as the swap list reaches.
void blank_noops(const SolverStage& stage, SwapPolicy& policy) {
  for (std::size_t chunk = 0; chunk < policy.swap.size(); ++chunk) {
    const Int first = (stage.stages * chunk + stage.rank) * stage.chunk_layers;
    const std::size_t reach = stage.chunks > 1 ? policy.swap[chunk].size()
                                               : std::max(policy.swap[chunk].size(), policy.recompute[chunk].size());
    for (std::size_t index = 0; index < reach; ++index) {
      if (!std::ranges::binary_search(stage.noops, (first + index).value())) {
        continue;
      }
      for (auto* list : {&policy.swap[chunk], &policy.recompute[chunk]}) {
        if (index < list->size()) {
          (*list)[index] = SwapPolicy::k_gap;
        }
      }
    }
  }
}

}  // namespace

bool uses_swap_attention(Reader& c) {
  return c.on(flag::swap_attention) && c.is_installed("swap-attention");
}

bool swaps_mlp(Reader& c) {
  return contains(c[flag::swap_modules], "mlp");
}

SwapPolicy solve_swap_policy(Reader& c, Int pp_rank) {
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
  const Int recomputed = recomputes_all ? stage_layers : counts_per_stage ? asked : asked * chunks;
  const Int swapped = c.is(flag::recompute_method, "block") ? recomputed : stage_layers;

  SwapPolicy policy{deal_layers(stage, swapped), deal_layers(stage, recomputed),
                    (chunks > 1 ? swapped : std::max<Int>(swapped, 0)).value(), stage.noops};
  // This holds even where the validator has cleared the flag.
  if (chunks > 1 && pp_rank == stages - 1 && c.parsed(flag::recompute_in_advance).is_truthy()) {
    spare_last_layer(stage, recomputed, policy.recompute.back());
  }
  blank_noops(stage, policy);
  return policy;
}

}  // namespace trainplan
