#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/diagnostic.hpp"
#include "base/files.hpp"
#include "input/shell/pasted_syntax.hpp"
#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

/// Whether the carriage return there ends a line by itself, as on old Macs.
bool is_lone_line_end(std::string_view code, std::size_t at);

/// Shell text, and the file that holds it.
struct Code {
  const SourceFile& file;
  Text text;
  /// Set if it does not run where the user stands: "in a container".
  std::string_view elsewhere;
};

/// The script and the files that it sources or starts, each read and parsed once.
class Library {
public:
  /// What to put right before the files are read, in order to see the script that was meant.
  struct Mending {
    bool line_ends = false;
    bool pasted_syntax = false;
  };

  struct Sourced {
    /// Null if the file is not there, or cannot be read.
    const Script* script = nullptr;
    /// Why not: "it is a binary file". Empty for a program or a script that has nothing to do with training.
    std::string fault;
    bool is_there = false;
  };
  enum class Use { sourced, started };

  Library(const Code& code, const Files& files, Sources& sources, Budget& budget, Mending mending);

  const Script& main() const { return m_scripts.front(); }
  std::string_view elsewhere() const { return m_elsewhere; }
  /// The job's working folder is unknown, so a relative path is tried from the script's folder and then from those
  /// above it. Throws Error for a file that passes the limit on size.
  const Sourced& find(const std::string& path, Use use);
  /// Whether `find` would find it, and not by a path that leads elsewhere on this machine.
  bool is_in_checkout(const std::string& path);

  /// The first carriage return that ends a line and changes what bash reads, in any of the files.
  Location first_carriage_return() const;
  bool has_wide_text() const;
  /// Of all the files. Under mending, they are those that were retyped.
  const std::vector<PastedSyntax>& pasted_syntax() const { return m_pasted_syntax; }
  /// Sourced files that were saved in a form that bash cannot read.
  const std::vector<Diagnostic>& encoding_faults() const { return m_encoding_faults; }

private:
  const Script& add(const SourceFile& file, Text code);
  const Script& parse(const SourceFile& file, Text code);
  std::string locate(const std::string& path);
  Sourced load(const std::string& path, Use use);

  const Files& m_files;
  Sources& m_sources;
  Budget& m_budget;
  Mending m_mending;
  std::string_view m_elsewhere;
  std::deque<Script> m_scripts;
  std::map<std::pair<std::string, Use>, Sourced> m_found;
  std::vector<PastedSyntax> m_pasted_syntax;
  std::vector<Diagnostic> m_encoding_faults;
};

}  // namespace trainplan::shell
