#include "base/output.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <thread>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

namespace fs = std::filesystem;

using Status = struct stat;

constexpr mode_t k_new_file_mode = 0666;

[[noreturn]] void cannot_write(std::string_view path, std::string_view reason = std::strerror(errno)) {
  throw Error(fmt::format("cannot write {}: {}", path, reason));
}

std::optional<Status> status_of(const std::string& path) {
  Status status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

bool is_one_file(const Status& a, const Status& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool is_descriptor_link(const fs::path& path) {
  return path.native().starts_with("/proc/") && path.parent_path().filename() == "fd";
}

/// Where a chain of symbolic links ends, whether or not a file is there yet. It stops at /proc/PID/fd/N, since the file
/// behind that is in use as a stream.
fs::path end_of_links(const std::string& path) {
  fs::path at = path;
  for (int depth = 0; depth < limits::k_include_depth; ++depth) {
    std::error_code fault;
    const fs::path folder = fs::canonical(at.has_parent_path() ? at.parent_path() : ".", fault);
    if (fault) {
      return at;
    }
    at = folder / at.filename();
    const fs::path next = fs::read_symlink(at, fault);
    if (fault || is_descriptor_link(at)) {
      return at;
    }
    at = folder / next;
  }
  cannot_write(path, std::strerror(ELOOP));
}

/// The descriptor of this process that the path means. `-o log >> log` means standard output too.
std::optional<int> own_descriptor(const std::string& path) {
  if (path.empty() || path == "-") {
    return STDOUT_FILENO;
  }
  const fs::path end = end_of_links(path);
  if (is_descriptor_link(end) && end.native().starts_with(fs::canonical("/proc/self").native() + "/")) {
    return static_cast<int>(
      std::clamp<std::int64_t>(parse_python_int(end.filename().native()).value_or(-1), -1, 1 << 30));
  }
  const auto file = status_of(path);
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    if (Status open{}; file && ::fstat(number, &open) == 0 && is_one_file(*file, open)) {
      return number;
    }
  }
  return std::nullopt;
}

bool write_all(int descriptor, std::string_view content) {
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

void write_stream(int descriptor, std::string_view name, std::string_view content) {
  // A reader that has seen enough, such as `head`, is no failure.
  if (!write_all(descriptor, content) && errno != EPIPE) {
    cannot_write(name);
  }
}

/// A named pipe's reader may have been started at the same moment. To wait for ever would hang a job that has none.
int open_stream(const std::string& path) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const int descriptor = ::open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor >= 0) {
      ::fcntl(descriptor, F_SETFL, O_APPEND);
      return descriptor;
    }
    if (errno != ENXIO) {
      cannot_write(path);
    }
    if (std::chrono::steady_clock::now() > deadline) {
      cannot_write(path, "nothing reads from it");
    }
  }
}

/// Access control lists and security labels are among them.
std::map<std::string, std::string> attributes_of(int descriptor) {
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(static_cast<std::size_t>(std::max<ssize_t>(::flistxattr(descriptor, names.data(), names.size()), 0)));
  std::map<std::string, std::string> attributes;
  for (const std::string_view piece : split(names, '\0')) {
    const std::string name(piece);
    std::string value(XATTR_SIZE_MAX, '\0');
    if (const ssize_t size = ::fgetxattr(descriptor, name.c_str(), value.data(), value.size()); size >= 0) {
      attributes[name] = value.substr(0, static_cast<std::size_t>(size));
    }
  }
  return attributes;
}

/// Whether the new file could be made to differ from the old one in nothing but its content.
bool make_alike(int fresh, int old) {
  Status status{};
  return ::fstat(old, &status) == 0 && status.st_nlink == 1 && ::fchown(fresh, status.st_uid, status.st_gid) == 0 &&
         ::fchmod(fresh, status.st_mode & ALLPERMS) == 0 && attributes_of(fresh) == attributes_of(old);
}

/// Writes a new file and renames it, so that no reader sees a part. `old` is the file that is there, or negative.
/// Returns false if a new file cannot take the old one's place.
bool replace_file(const std::string& path, int old, std::string_view content) {
  const fs::path target = end_of_links(path);
  const fs::path temporary = target.parent_path() / fmt::format(".trainplan-{:08x}", std::random_device()());
  const Descriptor fresh(
    ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old < 0 ? k_new_file_mode : S_IRUSR | S_IWUSR));
  if (fresh.get() < 0) {
    return false;
  }
  const bool is_alike = old < 0 || make_alike(fresh.get(), old);
  const bool is_written = is_alike && write_all(fresh.get(), content) && ::fsync(fresh.get()) == 0;
  if (is_written && ::rename(temporary.c_str(), target.c_str()) == 0) {
    return true;
  }
  const int cause = errno;
  ::unlink(temporary.c_str());
  errno = cause;
  if (is_alike && !is_written) {
    cannot_write(path);
  }
  return false;
}

/// What goes past the old end is written first, so that a full disk shows while the old content is still whole.
void overwrite_file(const std::string& path, int file, std::string_view content) {
  const off_t old_size = ::lseek(file, 0, SEEK_END);
  const std::size_t shared_bytes = std::min(static_cast<std::size_t>(old_size), content.size());
  if (!write_all(file, content.substr(shared_bytes)) || ::fsync(file) != 0) {
    const std::string cause = std::strerror(errno);
    cannot_write(path, ::ftruncate(file, old_size) == 0 ? cause : cause + "; a part has been added to it");
  }
  if (::lseek(file, 0, SEEK_SET) != 0 || !write_all(file, content.substr(0, shared_bytes)) ||
      ::ftruncate(file, static_cast<off_t>(content.size())) != 0 || ::fsync(file) != 0) {
    cannot_write(path);
  }
}

}  // namespace

void refuse_unwritable(const std::string& path) {
  if (const auto descriptor = own_descriptor(path)) {
    if (const int flags = ::fcntl(*descriptor, F_GETFL); flags < 0 || (flags & O_ACCMODE) == O_RDONLY) {
      cannot_write(path.empty() || path == "-" ? "standard output" : path, "it is not open for writing");
    }
    return;
  }
  const auto file = status_of(path);
  if (!file) {
    if (errno != ENOENT || ::access(end_of_links(path).parent_path().c_str(), W_OK) != 0) {
      cannot_write(path);
    }
  } else if (S_ISDIR(file->st_mode)) {
    cannot_write(path, "it is a folder");
  } else if ((file->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0) {
    // Root could write to it, but jobs in containers run as root without meaning to.
    cannot_write(path, "it is read-only");
  } else if (::access(path.c_str(), W_OK) != 0) {
    cannot_write(path);
  }
}

bool is_stream(const std::string& path) {
  const auto file = status_of(path);
  return own_descriptor(path) || is_descriptor_link(end_of_links(path)) || (file && !S_ISREG(file->st_mode));
}

void write_output(const std::string& path, std::string_view content) {
  refuse_unwritable(path);
  if (const auto descriptor = own_descriptor(path)) {
    write_stream(*descriptor, path.empty() || path == "-" ? "standard output" : path, content);
  } else if (is_stream(path)) {
    write_stream(Descriptor(open_stream(path)).get(), path, content);
  } else if (const Descriptor old(::open(path.c_str(), O_WRONLY | O_CLOEXEC)); old.get() >= 0) {
    if (!replace_file(path, old.get(), content)) {
      overwrite_file(path, old.get(), content);
    }
  } else if (errno != ENOENT || !replace_file(path, -1, content)) {
    cannot_write(path);
  }
}

bool is_same_file(const std::string& a, const std::string& b) {
  const auto first = status_of(a);
  const auto second = status_of(b);
  if (first && second) {
    return S_ISREG(first->st_mode) && is_one_file(*first, *second);
  }
  return !first && !second && end_of_links(a) == end_of_links(b);
}

}  // namespace trainplan
