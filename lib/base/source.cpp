#include "base/source.hpp"

#include <algorithm>

#include "base/encoding.hpp"
#include "base/unicode.hpp"

namespace trainplan {

int Location::line() const {
  const auto index = static_cast<std::size_t>(std::ranges::upper_bound(file->line_starts, offset) -
                                              file->line_starts.begin() - 1);
  return static_cast<int>(index < file->line_numbers.size() ? file->line_numbers[index] : index + 1);
}

std::size_t Location::line_offset() const {
  return *std::prev(std::ranges::upper_bound(file->line_starts, offset));
}

int Location::column() const {
  const std::size_t start = line_offset();
  return static_cast<int>(count_characters(std::string_view(file->text).substr(start, offset - start))) + 1;
}

std::string_view Location::text() const {
  return std::string_view(file->text).substr(offset, length);
}

std::string_view Location::line_text() const {
  std::string_view rest = std::string_view(file->text).substr(line_offset());
  rest = rest.substr(0, rest.find('\n'));
  return rest.ends_with('\r') ? rest.substr(0, rest.size() - 1) : rest;
}

Location SourceFile::span(std::size_t offset, std::size_t length) const {
  offset = std::min(offset, text.size());
  return {this, static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(std::min(length, text.size() - offset))};
}

const SourceFile& Sources::add(std::string path, std::string text, bool is_command_line) {
  auto& file = *m_files.emplace_back(std::make_unique<SourceFile>());
  file = {std::move(path), std::move(text), is_command_line, {0}};
  for (auto end = file.text.find('\n'); end != std::string::npos; end = file.text.find('\n', end + 1)) {
    file.line_starts.push_back(static_cast<std::uint32_t>(end + 1));
  }
  return file;
}

const SourceFile& Sources::add(std::string path, DecodedText decoded) {
  const SourceFile& file = add(std::move(path), std::move(decoded.text));
  m_files.back()->saved_bytes = std::move(decoded.saved_bytes);
  return file;
}

const SourceFile& Sources::add_excerpt(std::string path, std::string text, std::vector<std::uint32_t> line_numbers) {
  const SourceFile& file = add(std::move(path), std::move(text));
  m_files.back()->line_numbers = std::move(line_numbers);
  return file;
}

std::vector<std::string> Sources::paths() const {
  std::vector<std::string> paths;
  paths.reserve(m_files.size());
  for (const auto& file : m_files) {
    paths.push_back(file->path);
  }
  return paths;
}

std::size_t Sources::total_bytes() const {
  std::size_t total = 0;
  for (const auto& file : m_files) {
    total += file->text.size();
  }
  return total;
}

}  // namespace trainplan
