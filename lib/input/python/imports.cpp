#include "input/python/imports.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/path.hpp"
#include "base/text.hpp"

namespace trainplan::python {

const Module* Imports::module_at(const std::string& path) {
  const auto [known, is_new] = m_found.try_emplace(path);
  if (is_new) {
    const bool is_within_limit = m_bytes < limits::k_python_bytes;
    known->second = is_within_limit ? m_modules.at(m_files, path) : nullptr;
    m_bytes += known->second != nullptr ? known->second->text().size() : 0;
    m_has_skipped |= known->second == nullptr && m_files.is_regular_file(path);
  }
  return known->second;
}

const Module* Imports::source_of(const Module& module, std::string_view dotted_name) {
  if (++m_lookups > limits::k_python_imports) {
    m_has_skipped = true;
    return nullptr;
  }
  const std::size_t levels = std::min(dotted_name.find_first_not_of('.'), dotted_name.size());
  std::vector<std::string> package{module.path()};
  for (std::size_t level = 0; level < levels; ++level) {
    package[0] = folder_of(package[0]);
  }
  const std::string relative = (levels < dotted_name.size() ? "/" : "") +
                               replace_all(dotted_name.substr(levels), ".", "/");
  for (const std::string& root : levels > 0 ? package : m_roots) {
    const std::string stem = root + relative;
    for (const char* ending : {"/__init__.py", ".py"}) {
      if (const Module* found = module_at(stem + ending)) {
        return found;
      }
    }
  }
  return nullptr;
}

Definition Imports::resolve(const Module& module, std::string_view name, int depth) {
  if (const Line* line = module.definition_of(name)) {
    return {&module, line};
  }
  if (const Import* import = module.import_of(name)) {
    return resolve(module, *import, import->name, depth);
  }
  for (const Import& import : module.imports()) {
    if (const Definition found = import.name == "*" ? resolve(module, import, name, depth) : Definition();
        found.module != nullptr) {
      return found;
    }
  }
  return {};
}

Definition Imports::resolve(const Module& module, const Import& import, std::string_view name, int depth) {
  if (depth > limits::k_include_depth || m_lookups > limits::k_python_imports) {
    return {};
  }
  const Module* source = source_of(module, import.module);
  if (name.empty() || name == "*") {
    return {source};
  }
  const Definition found = source != nullptr && source != &module ? resolve(*source, name, depth + 1) : Definition();
  const std::string submodule = import.module + (import.module.ends_with('.') ? "" : ".") + std::string(name);
  return found.module != nullptr ? found : Definition{source_of(module, submodule)};
}

}  // namespace trainplan::python
