#include "rules/megatron/training/loaded_checkpoint.hpp"

#include <algorithm>

#include "base/dependencies.hpp"
#include "flags/handles.hpp"

namespace trainplan::features::loaded_checkpoint {
namespace {

bool loads_in_another_way(Reader& c) {
  constexpr Flag k_other_ways[] = {
    flag::non_persistent_ckpt_type,
    flag::moe_use_upcycling,
    flag::enable_hf2mg_convert,
    flag::enable_high_availability,
    flag::load_model_opt_format,
    flag::dist_train,
    flag::layerzero,
    flag::layerwise_disaggregated_training,
  };
  return !c.foreign_flags().empty() || (c.is_stack(k_mindspeed | k_llm) && c.on(flag::use_torch_fsdp2)) ||
         std::ranges::any_of(k_other_ways, [&](Flag way) { return c.is_set(way); });
}

std::string tracker_path(Reader& c, TextFlag flag) {
  return fmt::format("{}/{}", c[flag], stored::k_tracker_name);
}

}  // namespace

bool has_tracker(Reader& c, TextFlag flag) {
  return c.checks_paths() && c.has(flag) && c.files().is_regular_file(tracker_path(c, flag));
}

std::optional<LoadedCheckpoint> find(Reader& c) {
  const TextFlag flag = has_tracker(c, flag::load) ? flag::load : flag::pretrained_checkpoint;
  if (!has_tracker(c, flag) || loads_in_another_way(c)) {
    return std::nullopt;
  }
  LoadedCheckpoint found{flag, *remembered(stored::read_tracker, c.files(), tracker_path(c, flag))};
  const stored::Tracker& tracker = found.tracker;
  if (tracker.is_release || tracker.iteration >= (c.is_since(release::megatron(0, 16)) ? 0 : 1)) {
    const std::string name = tracker.is_release
                               ? "release"
                               : stored::iteration_folder(c.on(flag::ckpt_step) ? c[flag::ckpt_step].value()
                                                                                : *tracker.iteration);
    found.path = fmt::format("{}{}{}", c[flag], c[flag].ends_with('/') ? "" : "/", name);
    found.folder = remembered(stored::read_checkpoint_folder, c.files(), found.path);
    found.resumes = flag == flag::load && !tracker.is_release && !c.on(flag::finetune);
  }
  return found;
}

}  // namespace trainplan::features::loaded_checkpoint
