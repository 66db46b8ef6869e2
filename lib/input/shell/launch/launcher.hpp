#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "input/shell/trace.hpp"

namespace trainplan::shell {

/// A command that starts a Python program, taken apart. It points into the fields that it was read from.
struct Start {
  /// Wrappers, the launcher and their options.
  std::span<const Field> prefix;
  const Field* entry = nullptr;
  std::span<const Field> arguments;
  /// torchrun or one of its kind, and the options that are its own. Null for plain Python.
  const Field* launcher = nullptr;
  std::span<const Field> launcher_options;
  /// mpirun or srun starts further programs, after a `:`, in the same world.
  bool is_one_of_several = false;
};

std::optional<Start> read_start(std::span<const Field> fields);
/// Whether the program takes Megatron's training flags.
bool is_training(const Start& start);
bool starts_training(std::span<const Field> fields);
/// The same, as a guess from text that could not be parsed.
bool mentions_training(std::string_view text);
/// Far weaker: it names one launcher, stock entry script or model flag.
bool has_trace_of_training(std::string_view text);
/// Whether it is one of the stacks' converters or preprocessors, going by its name and its flags.
bool is_tool_run(const Start& start);
/// Whether a script's own name says that it trains.
bool is_named_for_training(std::string_view path);
/// The name of the program or script in a word, without its folder.
std::string_view program_in(const Field& field);
/// Python, a launcher, srun or mpirun.
bool is_runner(std::string_view word);

}  // namespace trainplan::shell
