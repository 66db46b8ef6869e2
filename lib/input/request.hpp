#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "base/overlay.hpp"
#include "input/overrides.hpp"

namespace trainplan {

/// All that decides an input's launches, so that it can be read again.
struct ReadRequest {
  /// Empty for bare flags, and "-" for standard input.
  std::string path;
  /// The content of `path`, which may be a pipe that can be read only once.
  std::string bytes;
  ReadOptions options;
  Overrides overrides;
};

/// read_input_bytes, with the overrides applied. Throws Error.
Input read_request(const ReadRequest& request);

/// Where a launch came from. A default one is that of a launch which was made in memory.
struct LaunchOrigin {
  std::shared_ptr<const ReadRequest> request;
  /// Its place among the input's launches, and their number.
  std::size_t index = 0;
  std::size_t count = 1;
  /// Input::work_bytes, which reading it again takes too.
  std::size_t work_bytes = 0;

  explicit operator bool() const { return request != nullptr; }

  /// The input as it would be with these bytes in its files, which go by `SourceFile::path`. The corresponding launch
  /// is `launches[index]`. Empty if the input can then not be read, or has another number of launches.
  std::optional<Input> read_again(const FileTexts& edited) const;
  /// The same with other overrides, for an edit of the command line.
  std::optional<Input> read_again(const FileTexts& edited, const Overrides& overrides) const;
};

}  // namespace trainplan
