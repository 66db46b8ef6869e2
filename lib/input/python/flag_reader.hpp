#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "input/python/argument_call.hpp"
#include "input/python/declared_flags.hpp"
#include "input/python/imports.hpp"

namespace trainplan::python {

/// The package that a dotted name starts with, if that is one of the stacks'. Empty for any other.
std::string_view stack_package_in(std::string_view dotted_name);

/// Collects the flags that some code declares, and that of the code it uses. The stacks hold parsers that no job runs,
/// so within them only the definitions that are named are read. Any other module is read whole, with all its imports.
class FlagReader {
public:
  explicit FlagReader(Imports imports) : m_imports(std::move(imports)) {}

  const Module* module_at(const std::string& path) { return m_imports.module_at(path); }
  /// Reads one definition of a stack's module, or all of it if it has none of that name.
  void read(const Module& module, std::string_view name = {});
  /// Reads a module that is no part of a stack. Returns it, and all such modules that it imports.
  std::vector<const Module*> read_own(const Module& module);
  DeclaredFlags finish();

private:
  void visit(Definition definition);
  void read_pending();
  void read_lines(const Module& module, std::span<const Line> lines);
  void read_call(const Module& module, const Line& line, std::size_t open, Tokens header);
  void read_dataclass(const Module& module, const Line& line, const Call& factory);
  void widen(std::string_view spelling, const std::optional<std::string>& choice);
  void follow(const Module& module, std::string_view name);
  void follow_member(const Module& module, std::string_view owner, std::string_view name);

  Imports m_imports;
  DeclaredFlags m_flags;
  std::set<const void*> m_seen;
  std::vector<Definition> m_pending;
  std::size_t m_dataclasses = 0;
  /// Those that `set_defaults` names.
  std::set<std::string_view> m_redefaulted;
};

}  // namespace trainplan::python
