#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "flags/table.hpp"
#include "flags/value.hpp"

namespace trainplan {

/// A flag that a team's fork adds.
struct ExtraFlag {
  std::string spelling;
  Kind kind = Kind::On;
};

/// The flags that one job's parser knows: a stack's own, those of added features, and a fork's.
class FlagSet {
public:
  explicit FlagSet(const Stack& stack, const std::vector<std::string_view>& added_groups = {},
                   const std::vector<ExtraFlag>& extra_flags = {});
  FlagSet(const FlagSet&) = delete;
  FlagSet& operator=(const FlagSet&) = delete;

  const Stack& stack() const { return m_stack; }
  /// Null if this parser does not know the spelling.
  const FlagSpec* find(std::string_view spelling) const;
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
  std::string_view nearest_to(std::string_view spelling) const;

  const Stack& m_stack;
  std::vector<std::string> m_extra_names;
  std::vector<FlagSpec> m_extra_specs;
  std::vector<const FlagSpec*> m_specs;
  std::vector<Value> m_defaults;
  /// A fork's flags recur in each of its scripts.
  mutable std::map<std::string, std::string_view, std::less<>> m_meant_by;
  mutable std::mutex m_mutex;
};

}  // namespace trainplan
