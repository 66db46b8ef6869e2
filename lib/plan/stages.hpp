#pragma once

#include <optional>
#include <vector>

#include "job/layer_roles.hpp"
#include "job/swap_policy.hpp"
#include "plan/memory/stage_memory.hpp"

namespace trainplan {

/// A list is absent if it could not be worked out.
struct Chunk {
  ChunkPlace place;
  Layers layers;
  std::optional<Layers> noop;
  std::optional<Layers> swap;
  std::optional<Recompute> recompute;
  std::optional<Layers> compress;
};

struct Stage {
  std::vector<Chunk> chunks;
  std::optional<SwapPolicy> swap_policy;
  std::optional<std::int64_t> parameters;
  std::optional<StageMemory> memory;
};

/// By pipeline rank, without their parameters and memory.
std::vector<Stage> plan_stages(Reader& c, const Placement& placement);

/// By pipeline rank. Empty without swap-attention.
std::vector<SwapPolicy> swap_policies(Reader& c);

}  // namespace trainplan
