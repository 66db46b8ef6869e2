#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

/// A count that an option gives.
struct Amount {
  /// False if no option gives it. If one does, its value may still be unknown.
  bool is_stated = false;
  std::optional<std::int64_t> value;
  Location where;

  /// A positive integer, or a range such as `2:2` that holds only one.
  static Amount of(const Text& text);
  /// The place of a result is this one's, if this one has any.
  Amount times(const Amount& other) const;
  /// Unknown unless it comes out even.
  Amount over(const Amount& other) const;
};

/// What the options of sbatch or srun ask for, each as it was given.
struct Allocation {
  Amount nodes;
  Amount tasks;
  Amount tasks_per_node;
  Amount tasks_per_gpu;
  Amount gpus;
  Amount gpus_per_node;
  Amount gpus_per_task;
  /// The GPUs or NPUs on each node that --gres lists.
  Amount gres;
  /// Options' values as they were written, such as `a100:8`, by the variable that repeats each.
  std::vector<std::pair<std::string_view, Text>> repeated_values;
  /// The job has whole nodes, and so all of their devices.
  bool is_exclusive = false;
  /// It is a job step that chooses its own nodes or tasks, so other steps may run beside it.
  bool is_partial = false;

  /// With the options of the `sbatch` among a command's words, which replace those of `#SBATCH` lines.
  Allocation submitted_by(std::span<const Field> command) const;
  /// The job step that the `srun` among a command's words starts, if there is one.
  std::optional<Allocation> step_of(std::span<const Field> command) const;

  Amount task_count() const;
  Amount task_count_per_node() const;
  Amount devices_per_node() const;
};

/// The `#SBATCH` lines that sbatch reads, and what they ask for.
std::vector<Span> batch_directives(const Script& script);
Allocation read_batch_header(const Script& script);
/// The variables that Slurm gives the batch script of such a job, where their values are known.
std::vector<std::pair<std::string_view, Text>> batch_variables(const Allocation& job);
/// The option, without its dashes, that the job would need in order to have the variable. Empty if it needs none.
std::string_view option_lacking_for(const Allocation& job, std::string_view variable);

}  // namespace trainplan::shell
