#include "base/overlay.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/path.hpp"

namespace trainplan {

Overlay::Overlay(std::shared_ptr<const Files> below, const FileTexts& texts) : m_below(std::move(below)) {
  constexpr std::hash<std::string> k_hash;
  for (const auto& [path, bytes] : texts) {
    Text text{absolute_path(path), bytes, m_below->status(path)};
    if (!text.status.exists()) {
      text.status.identity = {0, k_hash(text.absolute_path)};
    }
    text.status.kind = FileStatus::Kind::regular;
    text.status.size_bytes = bytes.size();
    text.status.version = k_hash(bytes);
    m_texts.push_back(std::move(text));
  }
}

const Overlay::Text* Overlay::text_at(const std::string& path, const FileStatus& below) const {
  const std::string absolute = absolute_path(path);
  const auto found = std::ranges::find_if(m_texts, [&](const Text& text) {
    return text.absolute_path == absolute || (below.exists() && text.status.identity == below.identity);
  });
  return found == m_texts.end() ? nullptr : &*found;
}

FileStatus Overlay::status(const std::string& path) const {
  const FileStatus below = m_below->status(path);
  const Text* text = text_at(path, below);
  return text != nullptr ? text->status : below;
}

std::string Overlay::read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const {
  const Text* text = text_at(path, m_below->status(path));
  if (text == nullptr) {
    return m_below->read_part(path, offset, most_bytes);
  }
  return offset < text->bytes.size() ? text->bytes.substr(offset, most_bytes) : "";
}

}  // namespace trainplan
