#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "engine/entry.hpp"
#include "engine/setup.hpp"
#include "flags/argparse.hpp"
#include "input/launch.hpp"

namespace trainplan {
namespace shape {
struct ModelConfig;
}

/// One launch as one stack reads it. It points into the launch.
struct Job {
  const Launch* launch = nullptr;
  std::shared_ptr<const Setup> setup;
  /// With the world size and the tokenizer's size among its values.
  Arguments arguments;
  Entry entry;
  bool is_partial = false;
  bool checks_paths = false;
  std::shared_ptr<const Files> files = no_files();
  /// The flags given that only a fork has, or has with such a value. Nothing is known of what they do.
  std::vector<std::string> foreign_flags;
  /// The launch shows that it runs a fork or another release, whose code was not read.
  bool has_unread_code = false;
  /// The Hugging Face model that the job is meant to match, or null.
  std::shared_ptr<const shape::ModelConfig> model;

  /// So many foreign flags make only a small patch to the stock code.
  static constexpr std::ptrdiff_t k_flags_of_patch = 2;

  bool has_many_foreign_flags() const { return std::ssize(foreign_flags) > k_flags_of_patch; }
  /// Whether the entry script is a trainer with a parser of its own, which may set or allow what the stack does not.
  bool is_own_trainer() const {
    return entry.may_add_flags && (has_many_foreign_flags() || entry.path.find("flagscale/") != std::string::npos);
  }
};

}  // namespace trainplan
