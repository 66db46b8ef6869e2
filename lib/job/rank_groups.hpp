#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"

namespace trainplan {

/// Every process group of one kind, stored flat because there can be a million.
struct RankGroups {
  std::string_view kind;
  std::vector<std::int32_t> ranks;
  /// Where each group ends in `ranks`.
  std::vector<std::uint32_t> ends;

  std::size_t size() const { return ends.size(); }
  std::span<const std::int32_t> operator[](std::size_t group) const;
};

/// The ranks that each store a shard of one tensor-parallel slice of the dense weights, and of the experts'. They train
/// on different samples. It is 1 unless a `--*-num-weight-shards` flag asks for more.
Int dense_shard_holders(Reader& c);
Int expert_shard_holders(Reader& c);

/// The devices that hold one copy of the model.
Int replica_size(Reader& c);

/// The ranks that hold the same dense weights, and those that hold the same experts.
Int dense_replicas(Reader& c);
Int expert_replicas(Reader& c);

/// tp, cp, dp, pp, ep and expert_dp, as initialize_model_parallel makes them, and tp_x and tp_y with --tp-2d.
std::vector<RankGroups> make_rank_groups(Reader& c);

}  // namespace trainplan
