#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/places.hpp"
#include "workspace/workspace.hpp"

namespace trainplan::server {

/// A file that is open in the editor.
struct Document {
  std::string uri;
  std::string path;
  std::string text;
  std::int64_t version = 0;
  /// Empty from an edit until the next check.
  std::optional<CheckedInput> verdict;
  bool is_published = false;
  /// Those of the last launch that could be read. They outlast half-typed text.
  std::shared_ptr<const Setup> setup;
  Launch::Spelling spelling = Launch::Spelling::flags;

  bool holds(Location place) const { return place && place.file->path == path; }
  /// The editor's own spelling for this file.
  std::string uri_of(Location place) const { return holds(place) ? uri : uri_for(place.file->path); }
};

}  // namespace trainplan::server
