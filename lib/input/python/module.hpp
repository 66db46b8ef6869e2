#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "input/python/tokens.hpp"

namespace trainplan::python {

struct Import {
  /// With a dot in front for each level of a relative import.
  std::string module;
  /// Empty if the module itself is imported, and `*` for all its names.
  std::string_view name;
  /// What the importing module calls it.
  std::string_view alias;
};

/// One file, with the names that it defines and imports.
class Module {
public:
  Module(std::string path, std::string_view bytes);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const std::string& path() const { return m_path; }
  std::string_view text() const { return m_text; }
  std::span<const Line> lines() const { return m_lines; }
  /// Those inside functions too.
  std::span<const Import> imports() const { return m_imports; }
  /// The line that defines or assigns the name outside any function or class, or null.
  const Line* definition_of(std::string_view name) const;
  const Import* import_of(std::string_view alias) const;
  /// The line, and those of its block.
  std::span<const Line> with_block(const Line& line) const { return {&line, m_lines.data() + line.block_end}; }

private:
  void read_import(Tokens tokens);

  std::string m_path;
  std::string m_text;
  std::vector<Token> m_tokens;
  std::vector<Line> m_lines;
  std::vector<Import> m_imports;
  std::map<std::string_view, const Line*> m_definitions;
  std::map<std::string_view, std::size_t> m_aliases;
};

/// Reads each file once. Threads may share it.
class Modules {
public:
  /// Null if the file is missing, unreadable or past the limit.
  const Module* at(const Files& files, const std::string& path);

private:
  std::mutex m_mutex;
  std::map<std::string, std::unique_ptr<const Module>> m_modules;
};

}  // namespace trainplan::python
