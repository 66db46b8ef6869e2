#include "base/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/number.hpp"

namespace trainplan {
namespace {

class Descriptor {
public:
  explicit Descriptor(int number) : m_number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (m_number >= 0) {
      ::close(m_number);
    }
  }

  int get() const { return m_number; }

private:
  int m_number;
};

[[noreturn]] void refuse(std::string_view verb, std::string_view path, std::string_view reason) {
  throw Error(fmt::format("cannot {} {}: {}", verb, path, reason));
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
      refuse("read", path, std::strerror(errno));
    }
    size += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  bytes.resize(size);
  return bytes;
}

bool write_descriptor(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = ::write(descriptor, content.data(), content.size());
    if (count >= 0) {
      content.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

/// The file that a chain of symbolic links ends at, whether or not it exists yet.
std::string link_target(std::string path) {
  std::array<char, PATH_MAX> buffer{};
  for (int depth = 0; depth < limits::k_include_depth; ++depth) {
    const ssize_t size = ::readlink(path.c_str(), buffer.data(), buffer.size());
    if (size <= 0) {
      return path;
    }
    path.erase(buffer[0] == '/' ? 0 : path.rfind('/') + 1).append(buffer.data(), static_cast<std::size_t>(size));
  }
  refuse("write", path, std::strerror(ELOOP));
}

void replace_file(const std::string& path, std::string_view content, mode_t mode) {
  const std::string target = link_target(path);
  std::string temporary = target.substr(0, target.rfind('/') + 1) + ".trainplan-XXXXXX";
  const Descriptor file(::mkstemp(temporary.data()));
  if (file.get() < 0) {
    refuse("write", path, std::strerror(errno));
  }
  if (!write_descriptor(file.get(), content) || ::fchmod(file.get(), mode) != 0 || ::fsync(file.get()) != 0 ||
      ::rename(temporary.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    ::unlink(temporary.c_str());
    refuse("write", path, std::strerror(cause));
  }
}

std::string read_at_most(const std::string& path, std::size_t most_bytes, Pipes pipes) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    refuse("read", path, std::strerror(errno));
  }
  const bool is_pipe = S_ISFIFO(status.st_mode);
  if (!S_ISREG(status.st_mode) && !(is_pipe && pipes == Pipes::allowed)) {
    refuse("read", path, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  // Opening a pipe that nobody writes to would block for ever.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (file.get() < 0 || (is_pipe && ::fcntl(file.get(), F_SETFL, 0) != 0)) {
    refuse("read", path, std::strerror(errno));
  }
  std::string bytes = read_descriptor(file.get(), path, most_bytes, static_cast<std::size_t>(status.st_size));
  if (is_pipe && bytes.empty()) {
    refuse("read", path, "it is a pipe that nothing writes to");
  }
  return bytes;
}

}  // namespace

std::string read_file(const std::string& path, std::size_t most_bytes, Pipes pipes) {
  const bool is_input = path == "-" && pipes == Pipes::allowed;
  const std::string name = is_input ? "standard input" : path;
  struct stat status{};
  if (is_input || ::stat(path.c_str(), &status) != 0 || std::cmp_less_equal(status.st_size, most_bytes)) {
    std::string bytes = is_input ? read_descriptor(STDIN_FILENO, name, most_bytes + 1, 0)
                                 : read_at_most(path, most_bytes + 1, pipes);
    if (bytes.size() <= most_bytes) {
      return bytes;
    }
  }
  refuse("read", name, "it is larger than the limit of " + format_bytes(static_cast<double>(most_bytes)));
}

std::string start_of_file(const std::string& path, std::size_t most_bytes) {
  return read_at_most(path, most_bytes, Pipes::refused);
}

void write_output(const std::string& path, std::string_view content) {
  if (path.empty() || path == "-") {
    // A reader that has seen enough, such as `head`, is no failure.
    if (!write_descriptor(STDOUT_FILENO, content) && errno != EPIPE) {
      refuse("write", "standard output", std::strerror(errno));
    }
    return;
  }
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    const mode_t mask = ::umask(0);
    ::umask(mask);
    replace_file(path, content, 0666U & ~mask);
  } else if (S_ISREG(status.st_mode)) {
    replace_file(path, content, status.st_mode & 0777U);
  } else {
    // A device or a pipe must be written to, never replaced.
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    if (file.get() < 0 || ::fcntl(file.get(), F_SETFL, 0) != 0 || !write_descriptor(file.get(), content)) {
      refuse("write", path, errno == ENXIO ? "nothing reads from it" : std::strerror(errno));
    }
  }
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
