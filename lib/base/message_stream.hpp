#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace trainplan {

/// Reads messages that each follow a `Content-Length` header from standard input.
class MessageReader {
public:
  /// Whether `next` has something to start on, at once or within that time.
  bool waits_for_input(std::chrono::milliseconds most) const;
  /// Empty at the end of the input. It skips to the next header if one is damaged. Throws Error, after it has skipped
  /// the message, for one above the limit.
  std::optional<std::string> next();

private:
  bool read_more();
  /// Takes the next sound header out of the buffer.
  std::optional<std::size_t> next_length();

  std::string m_buffer;
};

/// To standard output, with its header.
void write_message(std::string_view body);

}  // namespace trainplan
