#pragma once

#include <functional>

#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

struct Shell;

/// Is shown each command that the script's own shell runs, apart from those whose output a word or a redirection takes.
class Watcher {
public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() = default;

  /// Called before the first command of each pass.
  virtual void begin(Shell& shell) = 0;
  /// Must call `run`, or throw.
  virtual void watch(Shell& shell, const Command& command, const std::function<void()>& run) = 0;
};

}  // namespace trainplan::shell
