#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

/// A program that starts the job's processes on a node. `torch_launch` is `python -m torch.distributed.launch`.
enum class Launcher { torchrun, torch_launch, msrun, deepspeed, accelerate };

/// The launcher that a program or a Python module is.
std::optional<Launcher> launcher_named(std::string_view program);
std::string_view name_of(Launcher launcher);
inline bool is_torch(Launcher launcher) {
  return launcher == Launcher::torchrun || launcher == Launcher::torch_launch;
}

enum class Takes { nothing, text, integer, number };
/// What an option says about the cluster, whatever each launcher calls it.
enum class OptionRole { other, nodes, processes_per_node, processes, node_rank, master_addr, master_port };

/// One row of a launcher's table.
struct LauncherOption {
  /// A spelling that the launcher takes. PyTorch and accelerate take it with dashes or with underscores.
  std::string_view name;
  Takes takes = Takes::text;
  OptionRole role = OptionRole::other;
  /// A short form, or a second name.
  std::string_view alias;
  /// Some releases lack it, so it makes no abbreviation of an older option ambiguous.
  bool is_recent = false;

  bool sets_size() const {
    return role == OptionRole::nodes || role == OptionRole::processes_per_node || role == OptionRole::processes;
  }
};

std::span<const LauncherOption> options_of(Launcher launcher);
/// Null if the launcher has no option for it.
const LauncherOption* option_for(Launcher launcher, OptionRole role);
/// The spellings that the launcher could take the name for. It takes the name only if there is exactly one.
std::vector<std::string> spellings_matching(Launcher launcher, std::string_view name);

enum class OptionFault {
  none,
  unread,  ///< Only a real run would show these words, which may be any options.
  unknown,
  ambiguous,
  lacks_value,
  needless_value,
  stray,  ///< No option, so the launcher takes it for the program to start.
};

/// One option among a launcher's words, or a word that stands in the place of one.
struct OptionUse {
  /// Null if the words name none of the table's options.
  const LauncherOption* option = nullptr;
  /// The option's name as it was typed, or that of the variable that stands in for it.
  std::string spelling;
  /// Empty for a switch.
  Text value;
  /// Its words are those from `begin` up to `end`. A variable has none.
  std::size_t begin = 0;
  std::size_t end = 0;
  OptionFault fault = OptionFault::none;
};

/// A launcher's words, as its own parser reads them.
struct LauncherOptions {
  Launcher launcher = Launcher::torchrun;
  /// In the order of the words. They end early at a program that the launcher starts in front of the entry script.
  std::vector<OptionUse> uses;
  bool has_program = false;

  /// The use that counts, which is the last, or null. `name` is the table's.
  const OptionUse* find(std::string_view name) const;
  const OptionUse* find(OptionRole role) const;
  /// Whether a switch is given, or a variable that stands in for it is not 0.
  bool is_on(std::string_view name) const;
};

/// Reads the words between the launcher and the entry script, and carries on after a mistake.
LauncherOptions read_launcher_options(Launcher launcher, std::span<const Field> words);

/// Whether the word is, or was meant for, some launcher's option that sets the number of processes.
bool is_size_option(std::string_view word);
/// Whether an option is followed by a value, where it is not known whose option it is.
bool launcher_option_takes_value(std::string_view word);

}  // namespace trainplan::shell
