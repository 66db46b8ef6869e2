#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan::document {

/// YAML text in which each run of plain `key: value` lines of one indentation is cut down to its last line.
///
/// yaml-cpp is slow for each line, and a config is mostly such runs. It still decides the structure: if it
/// finds a key of a block map on the last line, then the lines before it are entries of that map too. If it does not,
/// as inside a scalar of several lines, all_restored() says that the whole text must be parsed instead.
class PlainRuns {
public:
  /// It points into `whole`.
  explicit PlainRuns(std::string_view whole);
  static PlainRuns uncut(std::string_view whole);

  const std::string& text() const { return m_text; }
  /// The start of a run's last key stands for that of its first.
  std::size_t whole_offset(std::size_t offset) const;
  /// For a key that the parser found at this offset of text(): the keys and values that were cut before it, and then
  /// the key itself. Empty if nothing was cut there.
  std::span<const std::string_view> restore(std::size_t offset);
  bool all_restored() const { return m_restored == m_cuts.size(); }

private:
  struct Cut {
    std::size_t offset;
    std::vector<std::string_view> scalars;
    /// By this cut and those before it.
    std::size_t bytes_removed;
  };

  std::string m_text;
  std::vector<Cut> m_cuts;
  std::size_t m_restored = 0;
};

}  // namespace trainplan::document
