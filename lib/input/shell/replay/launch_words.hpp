#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "input/node_script.hpp"
#include "input/overrides.hpp"
#include "input/shell/launch/launcher_options.hpp"
#include "input/shell/trace.hpp"

namespace trainplan::shell {

/// One word of a command in a written script, with what is known of its value.
struct LaunchWord {
  Field field;
  ShellText text;

  static LaunchWord fixed(const std::string& value) { return {{Text(value, {})}, shell_value(value)}; }
};

using LaunchWords = std::vector<LaunchWord>;

/// What the command line changes in a launch that a script starts.
class LaunchChanges {
public:
  /// `written` is the cluster that the script gives, and `planned` the one with the overrides. Throws Error if the
  /// launcher cannot be told of them.
  LaunchChanges(const Call& call, const Cluster& written, const Cluster& planned, const Overrides& overrides);

  /// For the words of the launch command itself. Throws Error if the place for a change cannot be found.
  void apply(LaunchWords& words) const;
  /// For a command that runs the launch from a text or a file. `takes_more` says that the launch is the end of the text
  /// in its last word. Throws Error for any change that is not an added flag.
  void apply_from_outside(LaunchWords& words, bool takes_more) const;
  bool is_empty() const;

private:
  struct OptionChange {
    const LauncherOption* option;
    LaunchWord value;
    /// The script gives this value already, at least where its inputs are left as they were planned.
    bool is_met;
  };

  void add_sizes(Launcher launcher, const Cluster& written, const Cluster& planned);
  void add_meeting_place(const LauncherOptions& options, const Cluster& written, const Cluster& planned);
  void set(const LauncherOption* option, const std::string& value, bool is_met);

  Overrides m_overrides;
  std::vector<OptionChange> m_options;
};

/// The place of the entry script among the words, or their number if it cannot be told.
std::size_t entry_among(const LaunchWords& words);
/// Sets the script's `launcher` and `rank_option` from the words of a launch, if they are known.
void describe_launcher(const LaunchWords& words, NodeScript& script);

}  // namespace trainplan::shell
