#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/source.hpp"
#include "input/node_script.hpp"

namespace trainplan::shell {

/// Thrown where the commands that lead to a launch cannot be taken out of their script one by one.
struct Entangled {
  Location where;
  /// To follow "the command on line 3".
  std::string reason;
};

/// A variable or function at one moment.
struct Holding {
  std::string name;
  /// The line that gives it its value, if that is the same on every node.
  ShellText setting;
  /// Or else the step that works it out. With neither, no line can bring it back.
  std::optional<std::size_t> writer;
};

/// One command on the way to a launch.
struct Step {
  enum class Kept { if_needed, with_other_code, always };

  ShellText code;
  Location where;
  Kept kept = Kept::if_needed;
  /// It looks at `$?`, so the step before it must come directly before it.
  bool reads_status = false;
  /// Why its code cannot stand by itself, to follow "the command on line 3".
  std::string_view obstacle;
  std::vector<Holding> needs;
  /// Those with no setting differ from node to node.
  std::vector<Holding> results;
  std::set<std::string> names;
  std::set<std::string> inputs;
};

struct KeptLines {
  std::vector<ShellText> lines;
  /// Whether any of them is the user's own code.
  bool has_code = false;
  std::set<std::string> names;
  std::set<std::string> inputs;
};

/// The fewest lines that have the steps' effects and leave all that `last` needs, with its code at the end. Values that
/// are the same on every node are written out just before they are needed. Throws Entangled.
KeptLines lines_for(std::span<const Step> steps, const Step& last, bool is_last_code);

}  // namespace trainplan::shell
