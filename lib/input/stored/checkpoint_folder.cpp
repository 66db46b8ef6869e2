#include "input/stored/checkpoint_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/stored/damage.hpp"

namespace trainplan::stored {
namespace {

using Format = CheckpointFolder::Format;

constexpr std::string_view k_rank_folder_start = "mp_rank_";

/// Empty unless Megatron would give some rank that name.
std::vector<std::int64_t> ranks_in(std::string_view name) {
  std::vector<std::int64_t> ranks;
  for (const std::string_view digits : split(name.substr(k_rank_folder_start.size()), '_')) {
    ranks.push_back(parse_python_int(digits).value_or(-1));
    if (ranks.back() < 0 || ranks.back() >= limits::k_world_size || ranks.size() > 3) {
      return {};
    }
  }
  return rank_folder_name(ranks) == name ? ranks : std::vector<std::int64_t>();
}

/// PyTorch saves a zip archive, whose last record is written last.
std::string archive_fault(const Files& files, const std::string& file, std::uint64_t size) {
  constexpr std::size_t k_end_bytes = 1024;
  try {
    const std::string start = files.read_start(file, k_end_bytes);
    if (is_lfs_pointer(start)) {
      return std::string(k_lfs_pointer);
    }
    const std::uint64_t end = size - std::min<std::uint64_t>(size, k_end_bytes);
    const bool is_cut = start.starts_with("PK\3\4") && !contains(files.read_part(file, end, k_end_bytes), "PK\5\6");
    return is_cut ? fmt::format("it is cut short, at {} bytes", size) : "";
  } catch (const Error&) {
    return "";
  }
}

RankFolder read_rank_folder(const Files& files, const std::string& parent, const std::string& name) {
  const std::string weights = fmt::format("{}/{}/{}", parent, name, k_weights_name);
  RankFolder folder{
    .name = name,
    .ranks = ranks_in(name),
    .has_optimizer_shard = files.is_regular_file(fmt::format("{}/{}/distrib_optim.pt", parent, name)),
  };
  if (files.is_regular_file(weights)) {
    folder.weight_bytes = files.status(weights).size_bytes;
    folder.fault = archive_fault(files, weights, *folder.weight_bytes);
  }
  return folder;
}

DistributedCheckpoint read_metadata(const Files& files, const std::string& file) {
  constexpr std::size_t k_most_bytes = std::size_t{64} << 10;
  const std::string bytes = files.read_start(file, k_most_bytes + 1);
  if (bytes.size() > k_most_bytes) {
    return {.fault = "it is larger than the limit of 64 KiB, and Megatron writes one line"};
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) {
    return {.fault = "it starts with a byte order mark"};
  }
  JsonNode root;
  try {
    root = parse_json(bytes);
  } catch (const Error& error) {
    const std::string damage = json_damage(bytes);
    return {.fault = damage.empty() ? error.what() : damage};
  }
  if (root.at("sharded_backend").kind != JsonNode::Kind::text) {
    return {.fault = "it names no sharded_backend"};
  }
  const JsonNode* version = root.find("sharded_backend_version");
  DistributedCheckpoint found{.backend = root.at("sharded_backend").text,
                              .version = version == nullptr ? "1" : version->text};
  for (const JsonNode& member : root.items) {
    if (!is_one_of(member.key, "sharded_backend sharded_backend_version common_backend common_backend_version")) {
      found.unknown_key = member.key;
    }
  }
  return found;
}

CheckpointFolder read_existing_folder(const Files& files, const std::string& folder) {
  std::vector<FolderEntry> entries = files.list(folder);
  std::ranges::sort(entries, {}, &FolderEntry::name);
  const auto has = [&](std::string_view name) { return std::ranges::count(entries, name, &FolderEntry::name) > 0; };
  CheckpointFolder found{.format = has(".metadata") ? Format::torch_dcp : Format::unknown};
  if (has("metadata.json")) {
    found = {.format = Format::distributed, .distributed = read_metadata(files, folder + "/metadata.json")};
    found.distributed.has_common_state = has("common.pt");
    found.distributed.has_index = has(".metadata");
    found.distributed.has_shards = std::ranges::any_of(
      entries, [](const FolderEntry& entry) { return entry.name.ends_with(".distcp"); });
    return found;
  }
  for (const FolderEntry& entry : entries) {
    if (entry.name.starts_with(k_rank_folder_start) && !ranks_in(entry.name).empty()) {
      found.format = Format::torch;
      found.rank_folders.push_back(read_rank_folder(files, folder, entry.name));
    }
  }
  return found;
}

/// The name of a random state goes on as `0.1_2.4`: its place among those of all ranks, and then PP and TP.
void read_sizes(std::string_view rest, ShardNames& names) {
  const std::vector<std::string_view> halves = split(rest.substr(0, rest.find_first_not_of("0123456789._")), '_');
  if (const std::vector<std::string_view> sizes = split(halves.back(), '.'); halves.size() == 2 && sizes.size() >= 2) {
    names.pipeline_size = parse_python_int(sizes[0]).value_or(0);
    names.tensor_size = parse_python_int(sizes[1]).value_or(0);
  }
}

}  // namespace

Tracker read_tracker(const Files& files, const std::string& file) {
  constexpr std::size_t k_most_bytes = 4096;
  std::string bytes;
  try {
    bytes = files.read_start(file, k_most_bytes);
  } catch (const Error&) {
    return {};
  }
  const std::string_view text = trim(bytes);
  Tracker tracker{.iteration = parse_python_int(text), .is_release = text == "release"};
  if (!tracker.iteration && !tracker.is_release) {
    tracker.fault = text.empty()                       ? "is empty"
                    : text.starts_with("\xEF\xBB\xBF") ? "starts with a byte order mark"
                    : contains(text, {"\0", 1})        ? "is not plain text, and may be saved as UTF-16"
                                                       : fmt::format("holds '{}'", abridged(text));
  }
  return tracker;
}

std::string iteration_folder(std::int64_t iteration) {
  return fmt::format("iter_{:07}", iteration);
}

std::string rank_folder_name(const std::vector<std::int64_t>& ranks) {
  std::string name = fmt::format("{}{:02}", k_rank_folder_start, ranks.front());
  for (std::size_t index = 1; index < ranks.size(); ++index) {
    name += fmt::format("_{:03}", ranks[index]);
  }
  return name;
}

CheckpointFolder read_checkpoint_folder(const Files& files, const std::string& folder) {
  try {
    return files.is_folder(folder) ? read_existing_folder(files, folder) : CheckpointFolder();
  } catch (const Error&) {
    return {.format = Format::unseen};
  }
}

ShardNames read_shard_names(const Files& files, const std::string& folder) {
  constexpr std::uint64_t k_most_bytes = std::uint64_t{64} << 20;
  constexpr std::size_t k_step_bytes = std::size_t{1} << 20;
  // Each piece reaches this far into the next, so that no name is cut in two.
  constexpr std::size_t k_name_bytes = 100;
  constexpr std::string_view k_random_state = "rng_state/shard_";
  const std::string file = folder + "/.metadata";
  ShardNames names;
  try {
    for (std::uint64_t start = 0; start < std::min(files.status(file).size_bytes, k_most_bytes);
         start += k_step_bytes) {
      const std::string piece = files.read_part(file, start, k_step_bytes + k_name_bytes);
      names.has_optimizer_by_rank |= contains(piece, "optimizer.distributed.dp_group_idx_");
      if (const std::size_t found = piece.find(k_random_state); found < k_step_bytes && names.tensor_size == 0) {
        read_sizes(std::string_view(piece).substr(found + k_random_state.size(), k_name_bytes), names);
      }
    }
  } catch (const Error&) {
    return {};
  }
  return names;
}

}  // namespace trainplan::stored
