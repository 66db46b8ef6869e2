#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "input/shell/replay/steps.hpp"
#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// Knows how a written script can come by each variable and function that the shell holds: from a fixed value, from
/// the step that worked it out, or from the node's own environment.
class Holdings {
public:
  enum class Exports { none, for_tools, all };

  explicit Holdings(Shell& shell);

  /// What code that uses these names needs in that state, with the variables that programs may inherit. Names that the
  /// functions among them use are added.
  std::vector<Holding> needs_of(Names& names, const State& state, Exports exports) const;
  /// Notes what a step has changed. A value that differs from node to node becomes an unknown that stands for the step.
  void add_results(const State& before, bool has_forked, const Footprint& footprint, std::size_t index, Step& step);
  /// Makes a variable the result of a step, whatever it holds.
  void attribute(std::string_view name, std::size_t index, Step& step);

private:
  struct Origin {
    std::string name;
    /// None for the script's own arguments.
    std::optional<std::size_t> writer;
  };

  bool is_inherited_by_programs(std::string_view name, const Variable& variable, Exports exports) const;
  std::optional<Holding> holding_of(std::string_view name, const Variable& variable) const;
  void add_functions(Names& names, const State& state, std::vector<Holding>& needs) const;

  Shell& m_shell;
  std::map<const Unknown*, Origin> m_origins;
  /// Variables that are exported on some nodes only.
  Names m_perhaps_exported;
  /// Functions that are defined on some nodes only, by a step that is always kept.
  Names m_perhaps_defined;
};

}  // namespace trainplan::shell
