#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan {

struct DecodedText;
struct SourceFile;

/// A span of bytes in a source file. A default one points nowhere.
struct Location {
  const SourceFile* file = nullptr;
  std::uint32_t offset = 0;
  std::uint32_t length = 0;

  explicit operator bool() const { return file != nullptr; }
  bool operator==(const Location&) const = default;

  /// Both count from 1, and columns count characters.
  int line() const;
  int column() const;
  std::size_t end() const { return std::size_t{offset} + length; }
  bool starts_in(Location outer) const { return file == outer.file && offset >= outer.offset && offset < outer.end(); }
  std::string_view text() const;
  /// The whole line on which the span starts, without its end.
  std::string_view line_text() const;
  std::size_t line_offset() const;
};

/// Text that a user wrote: a file, standard input, or the flags on the command line.
struct SourceFile {
  std::string path;
  std::string text;
  bool is_command_line = false;
  std::vector<std::uint32_t> line_starts;
  /// The file as it was saved. Empty if `text` is just that.
  std::string saved_bytes;
  /// Empty unless `text` is only some lines of the file.
  std::vector<std::uint32_t> line_numbers;

  const std::string& bytes() const { return saved_bytes.empty() ? text : saved_bytes; }
  Location span(std::size_t offset, std::size_t length) const;
};

/// Owns the files that locations point into. Moving it keeps them valid.
class Sources {
public:
  const SourceFile& add(std::string path, std::string text, bool is_command_line = false);
  const SourceFile& add(std::string path, DecodedText decoded);
  const SourceFile& add_excerpt(std::string path, std::string text, std::vector<std::uint32_t> line_numbers);
  std::vector<std::string> paths() const;
  std::size_t total_bytes() const;

private:
  std::vector<std::unique_ptr<SourceFile>> m_files;
};

}  // namespace trainplan
