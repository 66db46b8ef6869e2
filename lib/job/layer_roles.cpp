#include "job/layer_roles.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/swap_policy.hpp"
#include "job/traits.hpp"

namespace trainplan {
namespace {

/// The chunk's real layers whose index within it passes the test.
template <typename Test>
Layers real_layers_where(Reader& c, const ChunkPlace& chunk, const Test& test) {
  const Layers noops = noop_layers_in(c, chunk);
  Layers layers;
  for (std::int64_t index = 0; index < chunk.layers.count; ++index) {
    const std::int64_t layer = chunk.layers.first.value() + index;
    if (test(index) && !std::ranges::binary_search(noops, layer)) {
      layers.push_back(layer);
    }
  }
  return layers;
}

/// The chunk's layers that are in a list of integers, in which its first layer has the number `number`.
Layers layers_listed(const ChunkPlace& chunk, const Value& list, Int number) {
  Layers layers;
  for (const Value& item : list.list()) {
    if (item.integer() >= number && item.integer() < number + chunk.layers.count) {
      layers.push_back((item.integer() - number + chunk.layers.first).value());
    }
  }
  std::ranges::sort(layers);
  layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
  return layers;
}

Layers layers_in_policy(Reader& c, const ChunkPlace& chunk, std::vector<std::int64_t> ChunkSwaps::* which) {
  const ChunkSwaps lists = solve_chunk_swaps(c, chunk.pp_rank, chunk.vpp_rank);
  // A chunk with nothing to swap gets no hooks at all, for recomputation either.
  if (std::ranges::count(lists.swap, SwapPolicy::k_gap) == std::ssize(lists.swap)) {
    return {};
  }
  const std::vector<std::int64_t>& list = lists.*which;
  return real_layers_where(c, chunk, [&](std::int64_t local) {
    return local < std::ssize(list) && list[static_cast<std::size_t>(local)] == local;
  });
}

Layers fully_recomputed(Reader& c, const ChunkPlace& chunk) {
  if (!c.is(flag::recompute_method, "block")) {
    return real_layers_where(c, chunk, [](std::int64_t) { return true; });
  }
  // The overlapped MoE schedule has a loop of its own, which knows nothing of MindSpeed's additions to the method.
  const bool is_extended = c.is_installed(feature::recompute_method) && !c.is_installed(feature::moe_fb_overlap);
  const bool counts_per_stage = is_extended && counts_recompute_per_stage(c);
  const Int count = c[flag::recompute_num_layers];
  // Where the validator has cleared the flag, only MindSpeed's second validation takes this effect back.
  const bool is_in_advance = traits(c).validates_twice ? c.on(flag::recompute_in_advance)
                                                       : c.parsed(flag::recompute_in_advance).is_truthy();
  const bool spares_last = is_extended && is_in_advance && chunk.pp_rank == c[flag::pipeline_model_parallel_size] - 1 &&
                           chunk.vpp_rank == chunk.chunks_in_stage - 1;
  const Int end = chunk.layers.count - (spares_last ? 1 : 0);
  return real_layers_where(c, chunk, [&](std::int64_t index) {
    return index < end && (counts_per_stage ? chunk.turn_in_stage(index) : index) < count;
  });
}

}  // namespace

bool counts_recompute_per_stage(Reader& c) {
  return c.on(flag::enable_recompute_layers_per_pp_rank) && !uses_dualpipev(c);
}

bool compresses_activations(Reader& c) {
  return c.on(flag::compress_activation) && c.is_installed(feature::compress_activation);
}

bool recomputes_module(Reader& c, std::string_view module) {
  return c.is(flag::recompute_granularity, "selective") &&
         (c.has(flag::recompute_modules) ? c.includes(flag::recompute_modules, module) : module == "core_attn");
}

Layers all_layers(const ChunkPlace& chunk) {
  Layers layers;
  for (Int index = 0; index < chunk.layers.count; ++index) {
    layers.push_back((chunk.layers.first + index).value());
  }
  return layers;
}

Layers noop_layers_in(Reader& c, const ChunkPlace& chunk) {
  const Value& listed = c.value(flag::noop_layers);
  return listed.type() == Value::Type::list && c.is_installed(feature::noop_layers)
           ? layers_listed(chunk, listed, chunk.layers.even_first)
           : Layers();
}

Layers dense_layers_in(Reader& c, const ChunkPlace& chunk) {
  const Int first = traits(c).numbers_layers_evenly ? chunk.layers.even_first : chunk.layers.first;
  return real_layers_where(c, chunk, [&](std::int64_t index) { return !architecture::is_moe_layer(c, first + index); });
}

Layers swapped_layers(Reader& c, const ChunkPlace& chunk) {
  return uses_swap_attention(c) ? layers_in_policy(c, chunk, &ChunkSwaps::swap) : Layers();
}

Recompute recomputed_layers(Reader& c, const ChunkPlace& chunk) {
  Recompute recompute;
  if (uses_swap_attention(c)) {
    recompute = {swaps_mlp(c) ? Layers() : layers_in_policy(c, chunk, &ChunkSwaps::recompute), "mlp"};
  } else if (c.is(flag::recompute_granularity, "full")) {
    recompute = {fully_recomputed(c, chunk), "layer"};
  }
  if (recompute.layers.empty() && c.is(flag::recompute_granularity, "selective")) {
    recompute = {real_layers_where(c, chunk, [](std::int64_t) { return true; }), "selective"};
  }
  return recompute.layers.empty() ? Recompute() : recompute;
}

Layers compressed_layers(Reader& c, const ChunkPlace& chunk) {
  const Value& listed = c.value(flag::compress_activation);
  if (listed.type() != Value::Type::list || !compresses_activations(c)) {
    return {};
  }
  const Layers wanted = layers_listed(chunk, listed, chunk.layers.first + 1);
  return real_layers_where(c, chunk, [&](std::int64_t index) {
    return std::ranges::binary_search(wanted, chunk.layers.first.value() + index);
  });
}

}  // namespace trainplan
