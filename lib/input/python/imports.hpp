#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "input/python/module.hpp"

namespace trainplan::python {

/// A definition, or with no line a whole module. With no module, it was not found.
struct Definition {
  const Module* module = nullptr;
  const Line* line = nullptr;
};

/// Finds what a name stands for, as Python's imports would. It reads a limited amount.
class Imports {
public:
  /// `roots` are the folders on Python's path.
  Imports(const Files& files, Modules& modules, std::vector<std::string> roots)
      : m_files(files), m_modules(modules), m_roots(std::move(roots)) {}

  const Module* module_at(const std::string& path);
  Definition resolve(const Module& module, std::string_view name) { return resolve(module, name, 0); }
  Definition resolve(const Module& module, const Import& import) { return resolve(module, import, import.name, 0); }
  /// The module that an import names, whatever is taken from it.
  const Module* source_of(const Module& module, std::string_view dotted_name);
  /// Whether a file was there and could not be read, or a limit was reached.
  bool has_skipped() const { return m_has_skipped; }

private:
  Definition resolve(const Module& module, std::string_view name, int depth);
  Definition resolve(const Module& module, const Import& import, std::string_view name, int depth);

  const Files& m_files;
  Modules& m_modules;
  std::vector<std::string> m_roots;
  std::map<std::string, const Module*> m_found;
  std::size_t m_bytes = 0;
  std::size_t m_lookups = 0;
  bool m_has_skipped = false;
};

}  // namespace trainplan::python
