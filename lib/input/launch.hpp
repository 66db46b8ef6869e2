#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/diagnostic.hpp"
#include "base/secrets.hpp"
#include "base/word.hpp"
#include "input/suppression.hpp"
#include "input/ways.hpp"

namespace trainplan {
namespace shell {
struct ScriptOrigin;
}
namespace log {
struct Run;
}

struct Variable {
  std::string name;
  Word value;
};

/// Where the job runs, as far as the input says.
struct Cluster {
  std::optional<std::int64_t> world_size;
  std::optional<std::int64_t> nodes;
  std::optional<std::int64_t> devices_per_node;
  /// The place to edit in order to change the world size.
  Location where;
  std::optional<std::string> master_addr;
  std::optional<std::int64_t> master_port;
  std::optional<std::int64_t> node_rank;
  /// The world size is what the input comes to, but likely not what was meant. It is shown, and rules do not read it.
  bool is_doubtful = false;
  /// What starts the processes may give them other devices than a variable such as CUDA_VISIBLE_DEVICES lists.
  bool may_replace_devices = false;
};

/// The variable of a script that gives one of the launcher's options its value.
struct FeedingVariable {
  std::string name;
  /// The script takes it from its environment.
  bool is_input = false;
};

struct FeedingVariables {
  std::optional<FeedingVariable> node_rank;
  std::optional<FeedingVariable> master_addr;
  std::optional<FeedingVariable> master_port;
};

/// One start of one job, whatever form it was written in.
struct Launch {
  enum class Spelling { flags, keys };

  /// The launch command, or the top of the document: where a finding with no place of its own points.
  Location where;
  /// The words after the entry script.
  std::vector<Word> argv;
  /// The entry script's path as written. Empty if the input names none.
  std::optional<Word> entry;
  Cluster cluster;
  /// What the input exports to the job, with each name once.
  std::vector<Variable> env;
  /// What a script gave to variables with a secret's name. Those that reach this launch come first.
  std::vector<Secret> secrets;

  /// Null unless a script or a whole command starts the job. The next three are then empty too.
  std::shared_ptr<const shell::ScriptOrigin> script;
  /// The words that start the entry script, as `program`, and the launcher's options other than sizes and the rank.
  std::map<std::string, std::string> launcher_settings;
  FeedingVariables feeding;
  /// Set if the job does not run where the script does: "in a container".
  std::string_view elsewhere;

  /// Null unless the launch is from a log, which has no environment and no launcher, and which no fix may edit.
  std::shared_ptr<const log::Run> run;

  /// The stack that the input states, as `NAME` or `NAME@VERSION`.
  std::string stack;
  /// The file is in a form that only runners of plain Megatron-LM read. That guides the choice where none is stated.
  bool is_in_megatron_dialect = false;
  /// The folder that a script has entered, with its unknown parts as written. Empty if it has entered none.
  std::string entered_folder;
  std::vector<std::string> added_features;
  /// Its place among the programs that a script starts.
  std::size_t sequence = 0;

  /// Whether messages should say `--num-layers` or `num_layers`.
  Spelling spelling = Spelling::flags;
  /// A mistake among `diagnostics` has cost the job some flags, so none is reported as missing.
  bool has_lost_flags = false;
  /// The text could not be understood at all: `diagnostics` says why, and nothing else is checked.
  bool is_unreadable = false;
  /// A test that decides whether the launch runs at all, and whose outcome is unknown. Errors are then warnings.
  Location condition;
  /// The ways to such a launch, if the script ends or starts another one where it does not run. Its errors stand if
  /// every branch fails.
  std::vector<Way> ways;
  /// Mistakes in the text itself.
  std::vector<Diagnostic> diagnostics;
  std::vector<Suppression> suppressions;
};

/// Launches with the same identity are one launch, met again in a loop or through a YAML alias.
std::string identity_of(const Launch& launch);
/// Whether both give the job the same words and as many devices.
bool starts_same_job(const Launch& a, const Launch& b);

}  // namespace trainplan
