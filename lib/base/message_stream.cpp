#include "base/message_stream.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/output.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_most_header_bytes = 1024;

}  // namespace

bool MessageReader::waits_for_input(std::chrono::milliseconds most) const {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return !trim(m_buffer).empty() || ::poll(&input, 1, static_cast<int>(most.count())) > 0;
}

bool MessageReader::read_more() {
  std::array<char, std::size_t{64} << 10> block{};
  ssize_t count = 0;
  do {
    count = ::read(STDIN_FILENO, block.data(), block.size());
  } while (count < 0 && errno == EINTR);
  m_buffer.append(block.data(), count > 0 ? static_cast<std::size_t>(count) : 0);
  return count > 0;
}

std::optional<std::size_t> MessageReader::next_length() {
  constexpr std::string_view k_name = "content-length:";
  constexpr std::string_view k_header_end = "\r\n\r\n";
  for (;;) {
    const std::size_t end = m_buffer.find(k_header_end);
    if (end == std::string::npos) {
      m_buffer.erase(0, m_buffer.size() - std::min(m_buffer.size(), k_most_header_bytes));
      if (!read_more()) {
        return std::nullopt;
      }
      continue;
    }
    // What is left of a damaged message may stand before it.
    const std::string header = to_lower(std::string_view(m_buffer).substr(0, end));
    m_buffer.erase(0, end + k_header_end.size());
    if (const std::size_t name = header.rfind(k_name); name != std::string::npos) {
      const std::string_view rest = std::string_view(header).substr(name + k_name.size());
      if (const auto length = parse_python_int(trim(rest.substr(0, rest.find('\r')))); length && *length >= 0) {
        return static_cast<std::size_t>(*length);
      }
    }
  }
}

std::optional<std::string> MessageReader::next() {
  const std::optional<std::size_t> length = next_length();
  if (!length) {
    return std::nullopt;
  }
  const bool is_too_large = *length > limits::k_message_bytes;
  std::size_t left = *length;
  while (m_buffer.size() < left) {
    if (is_too_large) {
      left -= m_buffer.size();
      m_buffer.clear();
    }
    if (!read_more()) {
      return std::nullopt;
    }
  }
  std::string body = m_buffer.substr(0, left);
  m_buffer.erase(0, left);
  if (is_too_large) {
    throw Error(fmt::format("the message is larger than the limit of {} MiB", limits::k_message_bytes >> 20));
  }
  return body;
}

void write_message(std::string_view body) {
  write_output("", fmt::format("Content-Length: {}\r\n\r\n{}", body.size(), body));
}

}  // namespace trainplan
