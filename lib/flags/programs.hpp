#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "flags/stack.hpp"

namespace trainplan {

/// What the name of a Python script tells about it.
struct Program {
  enum class Role : std::uint8_t {
    pretraining,
    /// It picks a trainer by `--stage`.
    post_training,
    /// It is taken to train, in a way that is not known.
    other_training,
    /// It generates, evaluates, exports or the like.
    no_training,
  };
  enum class Flags : std::uint8_t {
    /// Its parser has the stack's flags and no others.
    stock,
    /// It may add flags of its own, so that an unknown flag proves nothing.
    extended,
    /// It has a parser of its own, although some of its flags are spelt like a training job's.
    unrelated,
  };
  /// A trainer of the user's own is `likely_gpt` unless its name tells otherwise.
  enum class Model : std::uint8_t { gpt, likely_gpt, mamba, other };

  /// Empty for a program that is not in the table.
  std::string_view name;
  Role role = Role::other_training;
  Flags flags = Flags::extended;
  Model model = Model::other;
  /// The stacks that it can belong to.
  StackSet stacks = k_all_stacks;
  /// What it sets `--tokenizer-type` and `--dataloader-type` to where the launch does not.
  std::string_view default_tokenizer;
  std::string_view default_dataloader;
  /// The releases of those stacks that ship it.
  ReleaseRange releases;

  bool is_known() const { return !name.empty(); }
  bool trains() const { return role != Role::no_training; }
};

inline constexpr std::string_view k_default_program = "pretrain_gpt.py";

/// The programs that the stacks ship. A name has several rows if the stacks' scripts of that name differ.
std::span<const Program> known_programs();

/// The row for this file name on one of these releases. Any other script is the user's own, and is judged by the words
/// in its name.
Program program_named(std::string_view name, StackSet stacks = k_all_stacks);

/// Whether the name alone shows that a command starts training.
bool is_known_trainer(std::string_view name);

}  // namespace trainplan
