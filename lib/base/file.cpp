#include "base/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/number.hpp"

namespace trainplan {
namespace {

[[noreturn]] void cannot_read(std::string_view path, std::string_view reason) {
  throw Error(fmt::format("cannot read {}: {}", path, reason));
}

/// Stops after `most_bytes`. `expected_bytes` saves growing the text, which would hold a large file twice.
std::string read_descriptor(int descriptor, std::string_view path, std::size_t most_bytes, std::size_t expected_bytes) {
  constexpr std::size_t k_chunk_bytes = 65536;
  std::string bytes;
  std::size_t size = 0;
  while (size < most_bytes) {
    if (size == bytes.size()) {
      bytes.resize(std::min(size < expected_bytes ? expected_bytes + 1 : size + k_chunk_bytes, most_bytes));
    }
    const ssize_t count = ::read(descriptor, bytes.data() + size, bytes.size() - size);
    if (count == 0) {
      break;
    }
    if (count < 0 && errno != EINTR) {
      cannot_read(path, std::strerror(errno));
    }
    size += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  bytes.resize(size);
  return bytes;
}

/// Gives the open file and its size to `read`, which says whether it got any bytes.
void with_open_file(const std::string& path, std::uint64_t offset, Pipes pipes, const auto& read) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    cannot_read(path, std::strerror(errno));
  }
  const bool is_pipe = S_ISFIFO(status.st_mode);
  if (!S_ISREG(status.st_mode) && !(is_pipe && pipes == Pipes::allowed)) {
    cannot_read(path, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  // Opening a pipe that nobody writes to would block for ever.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (file.get() < 0 || (is_pipe && ::fcntl(file.get(), F_SETFL, 0) != 0) ||
      (offset > 0 && ::lseek(file.get(), static_cast<off_t>(offset), SEEK_SET) < 0)) {
    cannot_read(path, std::strerror(errno));
  }
  if (!read(file.get(), static_cast<std::size_t>(status.st_size)) && is_pipe) {
    cannot_read(path, "it is a pipe that nothing writes to");
  }
}

std::string read_at_most(const std::string& path, std::uint64_t offset, std::size_t most_bytes, Pipes pipes) {
  std::string bytes;
  with_open_file(path, offset, pipes, [&](int descriptor, std::size_t size) {
    bytes = read_descriptor(descriptor, path, most_bytes, size);
    return !bytes.empty();
  });
  return bytes;
}

}  // namespace

std::string read_file(const std::string& path, std::size_t most_bytes, Pipes pipes) {
  const bool is_input = path == "-" && pipes == Pipes::allowed;
  const std::string name = is_input ? "standard input" : path;
  struct stat status{};
  if (is_input || ::stat(path.c_str(), &status) != 0 || std::cmp_less_equal(status.st_size, most_bytes)) {
    std::string bytes = is_input ? read_descriptor(STDIN_FILENO, name, most_bytes + 1, 0)
                                 : read_at_most(path, 0, most_bytes + 1, pipes);
    if (bytes.size() <= most_bytes) {
      return bytes;
    }
  }
  cannot_read(name, "it is larger than the limit of " + format_bytes(static_cast<double>(most_bytes)));
}

void read_in_pieces(const std::string& path, const std::function<void(std::string_view)>& take) {
  constexpr std::size_t k_piece_bytes = 65536;
  const auto read_all = [&](int descriptor, std::size_t /*size*/) {
    bool has_any = false;
    for (std::string piece;
         !(piece = read_descriptor(descriptor, path == "-" ? "standard input" : path, k_piece_bytes, 0)).empty();) {
      take(piece);
      has_any = true;
    }
    return has_any;
  };
  if (path == "-") {
    read_all(STDIN_FILENO, 0);
  } else {
    with_open_file(path, 0, Pipes::allowed, read_all);
  }
}

std::string part_of_file(const std::string& path, std::uint64_t offset, std::size_t most_bytes) {
  return read_at_most(path, offset, most_bytes, Pipes::refused);
}

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool is_directory(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace trainplan
