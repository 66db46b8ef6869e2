#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

/// A program that starts a command on the nodes of a cluster. `mpi` is mpirun, mpiexec or horovodrun.
enum class Starter { sbatch, srun, mpi };

struct StarterOption {
  /// Without its dashes.
  std::string_view name;
  /// Empty for a switch. Two values, as in `-env NAME VALUE`, are joined by `=`.
  Text value;
  /// How many words it is made of.
  std::size_t words = 1;
};

struct StarterOptions {
  std::vector<StarterOption> options;
  /// Some of its words are not known, or describe several parts of a job, so its size could be any.
  bool is_open = false;
};

/// Reads the option that the words start with.
StarterOption read_starter_option(Starter starter, std::span<const Field> words);
/// Reads a starter's options up to the command that it starts, whose options are that command's own.
StarterOptions read_starter_options(Starter starter, std::span<const Field> words);
/// The same, for the last such starter among a command's words.
std::optional<StarterOptions> find_starter(Starter starter, std::span<const Field> command);

}  // namespace trainplan::shell
