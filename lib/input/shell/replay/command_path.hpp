#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

/// One run of a command inside another: where it is written, and how often it has run there before.
struct Turn {
  std::size_t offset = 0;
  std::size_t round = 0;

  bool operator==(const Turn&) const = default;
};

/// The commands under way, outermost first. It names the same moment in every pass through a script.
using CommandPath = std::vector<Turn>;

inline bool leads_to(const CommandPath& start, const CommandPath& path) {
  return start.size() <= path.size() && std::equal(start.begin(), start.end(), path.begin());
}

class PathTracker {
public:
  const CommandPath& path() const { return m_path; }
  /// The command that the current one runs in. Null at the top of the script.
  const Command* parent() const { return m_levels[m_path.size() - 1].command; }

  void enter(const Command& command) {
    m_path.push_back({command.span.begin, m_levels.back().rounds[command.span.begin]++});
    m_levels.push_back({&command});
  }

  void leave() {
    m_path.pop_back();
    m_levels.pop_back();
  }

private:
  struct Level {
    const Command* command = nullptr;
    std::map<std::size_t, std::size_t> rounds;
  };

  CommandPath m_path;
  std::vector<Level> m_levels{1};
};

}  // namespace trainplan::shell
