#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"

/// What the names, sizes and plain text of a checkpoint's files show. No pickle is ever loaded.
namespace trainplan::stored {

inline constexpr std::string_view k_tracker_name = "latest_checkpointed_iteration.txt";
inline constexpr std::string_view k_weights_name = "model_optim_rng.pt";

/// The file that names the checkpoint to load.
struct Tracker {
  std::optional<std::int64_t> iteration;
  bool is_release = false;
  /// If it is neither: what it holds instead. Empty if it cannot be read.
  std::string fault;
};

Tracker read_tracker(const Files& files, const std::string& file);
/// `iter_0000100`.
std::string iteration_folder(std::int64_t iteration);

/// `mp_rank_01_003`, which is named by a tensor rank, and by a pipeline and an expert rank if their sizes are above 1.
struct RankFolder {
  std::string name;
  std::vector<std::int64_t> ranks;
  /// Empty if the weights are absent.
  std::optional<std::uint64_t> weight_bytes;
  /// Why the weights cannot be loaded, where their first and last bytes show it.
  std::string fault;
  bool has_optimizer_shard = false;
};

std::string rank_folder_name(const std::vector<std::int64_t>& ranks);

/// A distributed checkpoint's metadata.json, and the files beside it.
struct DistributedCheckpoint {
  /// Why no release can read that file.
  std::string fault;
  std::string backend;
  std::string version;
  std::string unknown_key;
  bool has_common_state = false;
  bool has_index = false;
  bool has_shards = false;
};

/// The folder of one iteration.
struct CheckpointFolder {
  /// As Megatron tells them apart. `unseen` is a folder that cannot be read from here.
  enum class Format { absent, unseen, unknown, torch, distributed, torch_dcp };

  Format format = Format::absent;
  /// By name.
  std::vector<RankFolder> rank_folders;
  DistributedCheckpoint distributed;
};

CheckpointFolder read_checkpoint_folder(const Files& files, const std::string& folder);

/// What the names of a distributed checkpoint's shards give away.
struct ShardNames {
  /// Zero if they are not found, as when no random state was saved.
  std::int64_t tensor_size = 0;
  std::int64_t pipeline_size = 0;
  /// The optimizer's state is stored as each rank held it, and not by parameter.
  bool has_optimizer_by_rank = false;
};

/// Searches the first 64 MiB of the folder's `.metadata` for two names, as text.
ShardNames read_shard_names(const Files& files, const std::string& folder);

}  // namespace trainplan::stored
