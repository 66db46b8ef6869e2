#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/diagnostic.hpp"
#include "base/secrets.hpp"
#include "input/shell/syntax/tree.hpp"
#include "input/ways.hpp"

namespace trainplan::shell {

/// A program that the script would start.
struct Call {
  /// With those of the commands around it in front: `srun bash -c 'python x'` gives `srun python x`.
  Fields fields;
  std::size_t wrapper_size = 0;
  std::vector<std::pair<std::string, Text>> env;
  const Script* script = nullptr;
  const Command* command = nullptr;
  /// The script whose `#SBATCH` lines count.
  const Script* batch_script = nullptr;
  /// The tests of unknown outcome that it depends on.
  Way way;
  /// A command that has failed under `set -e`, so that bash never gets here.
  Location stop;
  /// Set if a wrapper runs it outside the script's own session: "in a container".
  std::string_view elsewhere;
  /// No other command ran between the call before and this one.
  bool follows_directly = false;
  /// As in Launch.
  std::string entered_folder;
};

using Names = std::set<std::string, std::less<>>;

/// What one pass through a script has seen.
struct Trace {
  struct Block {
    std::string words;
    Location assignment;
  };

  std::vector<Call> calls;
  /// Each value once, and without holders.
  std::vector<Secret> secrets;
  /// Variables that were given flags, and never expanded or exported.
  std::map<std::string, Block, std::less<>> unused_blocks;
  /// Each `source` that could not be followed, apart from toolkits' set-up scripts, with the reason if there is one.
  std::vector<Label> unread_files;
  /// The inputs whose default was taken: the X of ${X:-8}, or of a test that finds it empty.
  std::vector<std::pair<std::string, Location>> defaults;
  /// The inputs that tests have taken to be empty, in order. Any argument is "1".
  std::vector<std::string> assumed;
  /// The `exit` that ends the script for certain.
  Location exit;
  /// The ways that end in an `exit`.
  std::vector<Way> exit_ways;
  /// Where a script that seems to start training is started and cannot be read, with the reason.
  std::vector<Label> unfollowed;
  /// The same for the first script that is made or named only as the caller runs, whatever it may start.
  Label unread_script;
  /// The files and strings that were run.
  std::vector<const Script*> scripts;
  /// Those that end before their syntax error.
  std::vector<const Script*> unreached;

  // What texts and calls point into.
  std::deque<Unknown> unknowns;
  std::deque<Script> strings;
  std::map<std::string, std::size_t, std::less<>> slots;
  /// The same, for quick look-ups. Its names point into `slots`.
  std::unordered_map<std::string_view, std::size_t> slot_index;
};

}  // namespace trainplan::shell
