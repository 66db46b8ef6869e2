#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "input/read_options.hpp"
#include "input/shell/library.hpp"
#include "input/shell/run/footprint.hpp"
#include "input/shell/run/state.hpp"
#include "input/shell/run/watcher.hpp"
#include "input/shell/trace.hpp"

namespace trainplan::shell {

/// Gives a member another value until the end of the scope.
template <typename T>
class Override {
public:
  Override(T& member, T value) : m_member(member), m_saved(std::exchange(member, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { m_member = std::move(m_saved); }

private:
  T& m_member;
  T m_saved;
};

/// A test of unknown outcome, which the commands under way depend on.
struct Doubt {
  Location test;
  const Unknown* cause = nullptr;
  /// This is the way taken when a command fails that is meant to succeed.
  bool is_unlikely = false;
  /// It is a loop's, which is meant to have a round.
  bool is_loop = false;
};

/// Where a jump arrives. The ways that have jumped wait here, merged, for the rest.
struct Landing {
  enum class Kind { loop_end, loop_next, call, shell };

  Kind kind;
  State state;
  Doubt doubt;
  /// The innermost branch under which the first of them jumped.
  std::optional<Branch> branch;
  /// At the end of a loop over known values: the branches on which its rounds so far were skipped.
  std::optional<Way> skipped_rounds;
};

/// A function that is under way, and how things stood when it was called.
struct Frame {
  const Command* body;
  Location doubt;
  std::size_t landings;
};

/// Standard input, where the script itself supplies it.
struct Stream {
  Text text;
  std::size_t position = 0;
  /// What was in doubt when it was opened. Reading under another doubt loses the position.
  Location doubt;
};

/// A file that the script writes, and may run later.
struct WrittenFile {
  Text text;
  /// What was in doubt when it was last written.
  Location doubt;
};

/// What `local` or an assignment in front of a command has hidden.
using Hidden = std::vector<std::pair<std::size_t, std::shared_ptr<Variable>>>;

/// One pass through a script, as bash would make it, with nothing executed. The files beside this one do the work.
struct Shell {
  Library& library;
  Budget& budget;
  Trace& trace;
  const ReadOptions& options;
  /// Inputs that the script cannot do without. They are unknown, where other unset variables are empty.
  const Names& required;
  Watcher* watcher = nullptr;
  /// Set if the pass must hold on any node, where every input may have any value. It gathers what commands do.
  Footprint* footprint = nullptr;

  State state;
  const Script* script = nullptr;
  /// The file that is being run, for $BASH_SOURCE.
  const SourceFile* file = nullptr;

  std::vector<Landing> landings;
  std::vector<Frame> frames;
  Hidden* locals = nullptr;
  Doubt doubt;
  Way way;
  std::map<std::string, WrittenFile> written_files;
  /// The scripts that shells of their own are running.
  std::vector<const Script*> started_scripts;
  const Script* batch_script = nullptr;
  std::string_view elsewhere;
  /// Null where standard input is unknown.
  Stream* input = nullptr;
  /// Something reads standard output.
  bool is_captured = false;
  /// A loop is being run again only to see what else changes, so its calls are not recorded.
  bool is_muted = false;
  /// The status of the commands under way is being tested, so `set -e` does not act on it.
  bool is_tested = false;
  /// The wrappers around the command that is being run, with their options.
  Fields wrapper;
  /// The variable whose new value is being expanded.
  std::string_view assignment_target;
  std::size_t commands_since_call = 0;
  /// Where the last `cd` went, as written. It hints at the code that a job runs even where PWD is unknown.
  Text last_entered;
  /// Programs started and sleeps so far.
  std::size_t outside_calls = 0;
  /// Tests so far that were followed both ways.
  std::size_t forks = 0;
  /// The last number given to a Branch's fork.
  std::size_t branch_points = 0;
  /// How far `getopts` is into a word of several options.
  std::size_t option_position = 1;
  int depth = 0;
  int source_depth = 0;

  /// A loop that adds none depends on nothing outside the script.
  std::size_t outside_events() const { return outside_calls + forks; }
  Budget::Level nest() { return {budget, depth, limits::k_script_call_depth, "calls and expansions"}; }
  bool is_for_any_node() const { return footprint != nullptr; }
  void note(bool Footprint::* deed) const;
  void note_name(std::string_view name) const;
  const Unknown& keep(Unknown unknown);
  /// An unknown that follows from `cause`, and that the same input would settle.
  Text derive(const Unknown& cause, Unknown::Kind kind, Location place);
  /// An unknown for what trainplan does not work out.
  Text opaque(std::string shown, Unknown::Kind kind, Location place);
  void print(const Text& text);
  /// Notes that a test has read these unset inputs as empty.
  void assume_empty(const Text& text);
  void assume_empty(std::string_view name);

  const Variable* find(std::string_view name) const;
  /// `$@`, which is always there.
  const Variable& arguments() const;
  Variable& change(std::string_view name);
  Functions& change_functions();
  /// The name that `declare -n` leads to. It lives as long as the trace.
  std::string_view resolve(std::string_view name);
  /// The value of a scalar or an array's first item: an Unknown if nothing sets it.
  Text value_of(std::string_view name, Location place);
  /// What stands for a variable that the script has not set.
  Text absent(std::string_view name, Location place);
  void assign(std::string_view name, Text value, bool is_append = false);
  /// With a subscript, as expanded but not yet evaluated.
  void assign_item(std::string_view name, const Text& subscript, Text value, bool is_append = false);
  void assign_array(std::string_view name, Fields fields);
  /// Makes all of an array unknown.
  void forget(std::string_view name, const Unknown& cause, Location place);
  void hide(std::string_view name, Hidden& hidden);
  void restore(Hidden& hidden);

  /// A variable's name, which lives as long as the trace, and its place in every state.
  struct Slot {
    std::string_view name;
    std::size_t index;
  };
  Slot slot_named(std::string_view name);
  /// Follows `declare -n`.
  Slot slot_behind(std::string_view name);
};

/// Sets the variables that Slurm derives from the batch script's options.
void set_batch_variables(Shell& shell);
/// Applies the options among the arguments of `set` or of a shell. Gives the arguments that follow them, if any do.
std::optional<std::span<const Field>> set_shell_options(Shell& shell, std::span<const Field> arguments);

/// Follows the library's main script from its first line to its last.
void follow_script(Library& library, const ReadOptions& options, const Names& required, Budget& budget, Trace& trace,
                   Watcher* watcher = nullptr, Footprint* footprint = nullptr);

}  // namespace trainplan::shell
