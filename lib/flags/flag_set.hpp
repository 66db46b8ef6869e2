#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "flags/fork.hpp"
#include "flags/table.hpp"
#include "flags/value.hpp"

namespace trainplan {

/// The flags that one job's parser knows: a stack's own, those of added features, and a fork's.
class FlagSet {
public:
  explicit FlagSet(const Stack& stack, const std::vector<std::string_view>& added_groups = {}, Fork fork = {});
  FlagSet(const FlagSet&) = delete;
  FlagSet& operator=(const FlagSet&) = delete;

  const Stack& stack() const { return m_stack; }
  /// Null if this parser does not know the spelling.
  const FlagSpec* find(std::string_view spelling) const;
  /// One for each spelling that it knows.
  std::vector<const FlagSpec*> all_specs() const;
  /// The fork's definition of the spelling, or null. For a stock flag it holds where the stock one refuses the words.
  const FlagSpec* find_in_fork(std::string_view spelling) const;
  bool is_forks(const FlagSpec& spec) const { return find_in_fork(spec.spelling) == &spec; }
  /// The flag that a misspelling most likely stands for. Empty if none is close. A spelling of another
  /// release stands only for what upstream renamed it to.
  std::string_view meant_by(std::string_view spelling) const;
  /// Null if no flag of this parser sets the attribute.
  const FlagSpec* spec_of(Flag flag) const { return m_specs[flag.index]; }
  /// The switch that stores this value in the attribute, or null.
  const FlagSpec* switch_for(Flag flag, bool value) const;
  /// The long spelling, taken from another stack if this one lacks it. A derived value gives its attribute's name.
  std::string_view spelling_of(Flag flag) const;
  /// Indexed by Flag::index. An attribute that the stack lacks has its default on the stack that has it.
  const std::vector<Value>& defaults() const { return m_defaults; }

private:
  void add_fork_flags();
  const FlagSpec* find_stock(std::string_view spelling) const;
  std::string_view nearest_to(std::string_view spelling) const;

  const Stack& m_stack;
  Fork m_fork;
  /// They point into m_fork.
  std::map<std::string_view, FlagSpec> m_fork_specs;
  std::vector<const FlagSpec*> m_specs;
  std::vector<Value> m_defaults;
  /// A fork's flags recur in each of its scripts.
  mutable std::map<std::string, std::string_view, std::less<>> m_meant_by;
  mutable std::mutex m_mutex;
};

}  // namespace trainplan
