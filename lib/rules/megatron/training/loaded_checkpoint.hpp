#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/reader.hpp"
#include "input/stored/checkpoint_folder.hpp"

/// The checkpoint that a job will load, as --check-paths finds it.
namespace trainplan::features::loaded_checkpoint {

inline constexpr std::string_view k_load = "Megatron-LM:megatron/training/checkpointing.py:load_checkpoint";
inline constexpr std::string_view k_load_base = "Megatron-LM:megatron/training/checkpointing.py:_load_base_checkpoint";
inline constexpr std::string_view k_when_loaded = "when the checkpoint is loaded";

/// Whether the flag names a folder that has a tracker file.
bool has_tracker(Reader& c, TextFlag flag);

struct LoadedCheckpoint {
  /// --load, or --pretrained-checkpoint while there is nothing to resume.
  TextFlag flag;
  stored::Tracker tracker;
  /// The iteration's folder. Empty and null if the tracker names none.
  std::string path;
  std::shared_ptr<const stored::CheckpointFolder> folder;
  /// Whether the job goes on from the checkpoint's iteration, and does not only take its weights.
  bool resumes = false;

  bool is(stored::CheckpointFolder::Format format) const { return folder && folder->format == format; }
};

/// Empty if there is none, or if the job finds or names its files in another way than Megatron's usual one.
std::optional<LoadedCheckpoint> find(Reader& c);

}  // namespace trainplan::features::loaded_checkpoint
