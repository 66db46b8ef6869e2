#include "base/json_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/number.hpp"
#include "base/unicode.hpp"

namespace trainplan {

void JsonWriter::start_item() {
  if (m_follows_key || m_levels.empty()) {
    m_follows_key = false;
    return;
  }
  Level& level = m_levels.back();
  if (!level.is_empty) {
    m_out += level.is_compact ? ", " : ",";
  }
  if (!level.is_compact) {
    m_out.append(1, '\n').append(2 * m_levels.size(), ' ');
  }
  level.is_empty = false;
}

JsonWriter& JsonWriter::open(char bracket, Layout layout) {
  start_item();
  m_out += bracket;
  m_levels.push_back({layout == Layout::compact || (!m_levels.empty() && m_levels.back().is_compact), true});
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  const Level level = m_levels.back();
  m_levels.pop_back();
  if (!level.is_compact && !level.is_empty) {
    m_out.append(1, '\n').append(2 * m_levels.size(), ' ');
  }
  m_out += bracket;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  m_out += ": ";
  m_follows_key = true;
  return *this;
}

JsonWriter& JsonWriter::raw(std::string_view text) {
  start_item();
  m_out += text;
  return *this;
}

JsonWriter& JsonWriter::integer(std::int64_t number) {
  std::array<char, 24> digits{};
  return raw({digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr});
}

JsonWriter& JsonWriter::value(double number) {
  return std::isfinite(number) ? raw(format_float(number)) : value(format_float(number));
}

JsonWriter& JsonWriter::value(std::string_view text) {
  start_item();
  m_out += '"';
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  while (true) {
    const std::string_view plain(text.begin(), std::ranges::find_if_not(text, is_plain));
    m_out += plain;
    text.remove_prefix(plain.size());
    if (text.empty()) {
      break;
    }
    const char32_t character = pop_character(text);
    if (character == '"' || character == '\\') {
      m_out.append(1, '\\').append(1, static_cast<char>(character));
    } else if (character == '\n') {
      m_out += "\\n";
    } else if (character < ' ' || (character >= 0x7F && character < 0xA0)) {
      m_out += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(character));
    } else {
      append_utf8(m_out, character);
    }
  }
  m_out += '"';
  return *this;
}

std::string JsonWriter::finish() {
  m_out += '\n';
  return std::move(m_out);
}

}  // namespace trainplan
