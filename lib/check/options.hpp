#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "engine/setup.hpp"

namespace trainplan {

class CodeLibrary;
namespace shape {
struct ModelConfig;
}

struct CheckOptions {
  /// Empty to take the input's, or else to infer one.
  std::string stack;
  /// The project's stack, which yields to the input's.
  std::string default_stack;
  std::vector<std::string> added_features;
  std::vector<ExtraFlag> extra_flags;
  /// Folders with code that the job runs.
  std::vector<std::string> sources;
  /// Rules and phases.
  std::vector<std::string> ignored;
  std::optional<std::int64_t> tokenizer_size;
  /// The model that the job is meant to match. Without one, `checks_paths` looks where the job loads its weights.
  std::shared_ptr<const shape::ModelConfig> model;
  /// The question is what the job would meet on `stack` in place of its checkout's release. Only what a fork adds
  /// is then taken from the checkout.
  bool is_for_other_release = false;
  bool is_partial = false;
  bool checks_paths = false;
  /// The stacks that run on the device.
  StackSet device_stacks = k_all_stacks;
  /// Take the smallest world size that fits if the launch states none.
  bool guesses_world_size = false;
  /// Whether one finding may stand for the rest in a fragment. In a baseline it would hide new ones.
  bool may_hold_back = true;
  /// Whether a fix may change the file at a path. Without it, any may be changed.
  std::function<bool(const std::string&)> may_edit;
  /// Where checkouts are read, and what rules see with `checks_paths`.
  std::shared_ptr<const Files> files = no_files();
  /// Copies of the options share it, and a workspace puts its own here.
  std::shared_ptr<SetupCache> setups = std::make_shared<SetupCache>();
  /// What has been read of checkouts. Without one, each check reads them afresh.
  std::shared_ptr<CodeLibrary> library;
};

}  // namespace trainplan
