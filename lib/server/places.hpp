#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/json_tree.hpp"
#include "base/json_writer.hpp"
#include "base/source.hpp"

/// The Language Server Protocol. It names files by URI, and counts lines from 0 and columns in UTF-16 units.
namespace trainplan::server {

/// Text that has no file gets a name in the working folder.
std::string path_from_uri(std::string_view uri);
std::string uri_for(const std::string& path);

struct Position {
  int line = 0;
  int character = 0;
};

/// A position past the end of its line, or of the text, stands for that end. Throws Error if it is no position.
std::size_t offset_at(std::string_view text, const JsonNode& position);
Position position_at(std::string_view text, std::size_t offset);

void write_position(JsonWriter& json, Position position);
/// These write the member `range`.
void write_range(JsonWriter& json, Position start, Position end);
void write_range(JsonWriter& json, std::string_view text, std::size_t start, std::size_t end);
void write_range(JsonWriter& json, Location place);

}  // namespace trainplan::server
