#include "server/places.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan::server {
namespace {

int pop_units(std::string_view& text) {
  return pop_character(text) > 0xFFFF ? 2 : 1;
}

/// Where the line that starts there ends, and where the next starts. That is npos for the last.
std::pair<std::size_t, std::size_t> end_of_line(std::string_view text, std::size_t start) {
  const auto* const found = std::find_if(text.begin() + start, text.end(),
                                         [](char c) { return c == '\n' || c == '\r'; });
  const auto end = static_cast<std::size_t>(found - text.begin());
  return {end, end == text.size() ? std::string_view::npos : end + (text.substr(end).starts_with("\r\n") ? 2 : 1)};
}

}  // namespace

std::string path_from_uri(std::string_view uri) {
  if (!uri.starts_with("file:")) {
    return absolute_path(replace_all(uri, "/", "_"));
  }
  uri.remove_prefix(uri.starts_with("file://") ? std::min(uri.find('/', 7), uri.size()) : 5);
  std::string path;
  for (std::size_t at = 0; at < uri.size(); ++at) {
    unsigned byte = 0;
    const std::string_view digits = uri.substr(at + 1, 2);
    const bool is_escape = uri[at] == '%' &&
                           std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.begin() + 2;
    path += is_escape ? static_cast<char>(byte) : uri[at];
    at += is_escape ? 2 : 0;
  }
  return absolute_path(path);
}

std::string uri_for(const std::string& path) {
  return uri_of(absolute_path(path));
}

std::size_t offset_at(std::string_view text, const JsonNode& position) {
  const JsonNode& line = position.at("line");
  const JsonNode& character = position.at("character");
  if (line.kind != JsonNode::Kind::number || character.kind != JsonNode::Kind::number) {
    throw Error("a position needs a line and a character");
  }
  std::size_t start = 0;
  for (std::size_t number = 0; static_cast<double>(number) < line.number; ++number) {
    if (start = end_of_line(text, start).second; start == std::string_view::npos) {
      return text.size();
    }
  }
  const std::size_t end = end_of_line(text, start).first;
  std::string_view rest = text.substr(start, end - start);
  for (int units = 0; units < character.number && !rest.empty();) {
    units += pop_units(rest);
  }
  return end - rest.size();
}

Position position_at(std::string_view text, std::size_t offset) {
  int line = 0;
  std::size_t start = 0;
  for (std::size_t next = end_of_line(text, 0).second; next <= offset; next = end_of_line(text, next).second) {
    start = next;
    ++line;
  }
  int units = 0;
  for (std::string_view before = text.substr(start, offset - start); !before.empty();) {
    units += pop_units(before);
  }
  return {line, units};
}

void write_position(JsonWriter& json, Position position) {
  json.begin_object().field("line", position.line).field("character", position.character).end_object();
}

void write_range(JsonWriter& json, Position start, Position end) {
  write_position(json.key("range").begin_object().key("start"), start);
  write_position(json.key("end"), end);
  json.end_object();
}

void write_range(JsonWriter& json, std::string_view text, std::size_t start, std::size_t end) {
  write_range(json, position_at(text, start), position_at(text, end));
}

void write_range(JsonWriter& json, Location place) {
  write_range(json, place ? std::string_view(place.file->text) : "", place.offset, place.end());
}

}  // namespace trainplan::server
