#include "job/rank_groups.hpp"

#include "base/limits.hpp"
#include "flags/handles.hpp"
#include "job/architecture.hpp"

namespace trainplan {
namespace {

/// One dimension of a grid of ranks: a group has `size` members, `stride` apart.
struct Axis {
  Int size;
  Int stride;
};

/// The ranks of the encoder or the decoder, in Megatron's order tp-cp-ep-dp-pp or tp-pp-dp.
struct Grid {
  Int first_rank;
  Int devices;
  Axis tp, cp, ep, dp, pp;
};

/// The sizes inside the data-parallel axis, innermost first.
struct InnerSizes {
  Int tp;
  Int ep = 1;
  Int shard_holders = 1;
  Int cp = 1;
};

Grid make_grid(Int first_rank, Int devices, InnerSizes sizes, Int pp, bool has_pp_first) {
  const auto [tp, ep, shard_holders, cp] = sizes;
  const Int inner = tp * ep * shard_holders * cp;
  if (tp < 1 || cp < 1 || ep < 1 || pp < 1 || devices % (inner * pp) != 0) {
    throw Undecided::from_bad_value("a world size that the parallel sizes divide");
  }
  const Int dp = devices / (inner * pp);
  return {first_rank,
          devices,
          {tp, 1},
          {cp, inner / cp},
          {ep, tp},
          {dp, has_pp_first ? inner * pp : inner},
          {pp, has_pp_first ? inner : inner * dp}};
}

void append_groups(RankGroups& groups, const Grid& grid, Axis axis) {
  const std::int64_t stride = axis.stride.value();
  const std::int64_t block = stride * axis.size.value();
  const std::int64_t end = (grid.first_rank + grid.devices).value();
  for (std::int64_t start = grid.first_rank.value(); start < end; start += block) {
    for (std::int64_t first = start; first < start + stride; ++first) {
      for (std::int64_t rank = first; rank < start + block; rank += stride) {
        groups.ranks.push_back(static_cast<std::int32_t>(rank));
      }
      groups.ends.push_back(static_cast<std::uint32_t>(groups.ranks.size()));
    }
  }
}

/// A narrower encoder's pipelines are shared out evenly among the decoder's.
RankGroups join_pipelines(const RankGroups& encoder, const RankGroups& decoder) {
  RankGroups joined{"pp"};
  std::size_t next = 0;
  for (std::size_t index = 0; index < encoder.size(); ++index) {
    const std::size_t share = decoder.size() / encoder.size() + (index < decoder.size() % encoder.size() ? 1 : 0);
    for (const std::size_t last = next + share; next < last; ++next) {
      joined.ranks.insert(joined.ranks.end(), encoder[index].begin(), encoder[index].end());
      joined.ranks.insert(joined.ranks.end(), decoder[next].begin(), decoder[next].end());
      joined.ends.push_back(static_cast<std::uint32_t>(joined.ranks.size()));
    }
  }
  return joined;
}

Int shard_holders(Reader& c, IntFlag shards, IntFlag ranks) {
  if (!c.has(shards)) {
    return 1;
  }
  if (c[shards] < 1 || c[ranks] < 1 || c[shards] % c[ranks] != 0) {
    throw Undecided::from_bad_value("a number of weight shards that the tensor-parallel size divides");
  }
  return c[shards] / c[ranks];
}

}  // namespace

std::span<const std::int32_t> RankGroups::operator[](std::size_t group) const {
  const std::uint32_t start = group == 0 ? 0 : ends[group - 1];
  return {ranks.data() + start, ends[group] - start};
}

Int dense_shard_holders(Reader& c) {
  return shard_holders(c, flag::tensor_parallel_num_weight_shards, flag::tensor_model_parallel_size);
}

Int expert_shard_holders(Reader& c) {
  return shard_holders(c, flag::expert_tensor_parallel_num_weight_shards, flag::expert_tensor_parallel_size);
}

Int replica_size(Reader& c) {
  const Int decoder = c[flag::tensor_model_parallel_size] * c[flag::pipeline_model_parallel_size];
  const Int encoder = c[flag::encoder_tensor_model_parallel_size] * c[flag::encoder_pipeline_model_parallel_size];
  return (decoder + encoder) * c[flag::context_parallel_size] * dense_shard_holders(c);
}

Int dense_replicas(Reader& c) {
  return c[flag::data_parallel_size] * c[flag::context_parallel_size];
}

Int expert_replicas(Reader& c) {
  return dense_replicas(c) * c[flag::tensor_model_parallel_size] * dense_shard_holders(c) /
         (architecture::expert_tensor_parallel_size(c) * c[flag::expert_model_parallel_size] * expert_shard_holders(c));
}

std::vector<RankGroups> make_rank_groups(Reader& c) {
  const Int world = c[flag::world_size];
  if (world < 1 || world > limits::k_world_size) {
    throw Undecided::from_bad_value("a world size within the limit");
  }
  const Int tp = c[flag::tensor_model_parallel_size];
  const Int cp = c[flag::context_parallel_size];
  const Int pp = c[flag::pipeline_model_parallel_size];
  const Int encoder_pp = c[flag::encoder_pipeline_model_parallel_size];
  const Int encoder_tp = c.on(flag::encoder_tensor_model_parallel_size) ? c[flag::encoder_tensor_model_parallel_size]
                                                                        : tp;
  const bool has_pp_first = c.on(flag::use_tp_pp_dp_mapping);
  const Int encoder_devices = world / (encoder_tp * encoder_pp + tp * pp) * encoder_tp * encoder_pp;
  const Int decoder_devices = world - encoder_devices;

  const Grid encoder = encoder_pp > 0
                         ? make_grid(0, encoder_devices, {.tp = encoder_tp, .cp = cp}, encoder_pp, has_pp_first)
                         : Grid();
  const Grid dense = make_grid(encoder_devices, decoder_devices, {tp, 1, dense_shard_holders(c), cp}, pp, has_pp_first);
  const Grid expert = make_grid(
    encoder_devices, decoder_devices,
    {architecture::expert_tensor_parallel_size(c), c[flag::expert_model_parallel_size], expert_shard_holders(c)}, pp,
    has_pp_first);

  std::vector<RankGroups> kinds;
  const auto add = [&](std::string_view kind, const Grid& decoder, Axis Grid::* axis) {
    RankGroups groups{kind};
    append_groups(groups, encoder, encoder.*axis);
    if (axis == &Grid::pp && encoder_pp > 0) {
      RankGroups rest;
      append_groups(rest, decoder, decoder.pp);
      groups = join_pipelines(groups, rest);
    } else {
      append_groups(groups, decoder, decoder.*axis);
    }
    kinds.push_back(std::move(groups));
  };
  add("tp", dense, &Grid::tp);
  add("cp", dense, &Grid::cp);
  add("dp", dense, &Grid::dp);
  add("pp", dense, &Grid::pp);
  add("ep", expert, &Grid::ep);
  add("expert_dp", expert, &Grid::dp);
  if (c.on(flag::tp_2d) && c[flag::tp_x] > 0 && c[flag::tp_x] * c[flag::tp_y] == tp) {
    append_groups(kinds.emplace_back(RankGroups{"tp_x"}), dense, {c[flag::tp_x], 1});
    append_groups(kinds.emplace_back(RankGroups{"tp_y"}), dense, {c[flag::tp_y], c[flag::tp_x]});
  }
  return kinds;
}

}  // namespace trainplan
