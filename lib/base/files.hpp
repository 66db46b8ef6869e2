#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/limits.hpp"

namespace trainplan {

class FileMemo;

/// What a path leads to, with links followed.
struct FileStatus {
  /// `other` is a pipe, a device or a circle of links.
  enum class Kind { missing, dead_link, regular, folder, other };
  using Identity = std::pair<std::uint64_t, std::uint64_t>;

  Kind kind = Kind::missing;
  std::uint64_t size_bytes = 0;
  /// Tells one file from another, whatever path leads to it. Zero if nothing is there.
  Identity identity;
  /// Changes when the content does.
  std::uint64_t version = 0;

  bool exists() const { return kind != Kind::missing && kind != Kind::dead_link; }
  bool operator==(const FileStatus&) const = default;
};

struct FolderEntry {
  std::string name;
  /// A link to a folder is none.
  bool is_folder = false;
};

/// The only way from readers and rules to the user's files, so that unsaved text and the disk look alike. Every
/// implementation can be shared between threads.
class Files {
public:
  Files() = default;
  Files(const Files&) = delete;
  Files& operator=(const Files&) = delete;
  virtual ~Files() = default;

  virtual FileStatus status(const std::string& path) const = 0;
  /// The bytes of a regular file from `offset` on, or fewer if it ends first. Throws Error.
  virtual std::string read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const = 0;
  /// In no order. Throws Error.
  virtual std::vector<FolderEntry> list(const std::string& folder) const = 0;
  /// Where `remembered` keeps its results. Null if none are kept.
  virtual FileMemo* memo() const { return nullptr; }

  std::string read_start(const std::string& path, std::size_t most_bytes) const {
    return read_part(path, 0, most_bytes);
  }
  /// All of a regular file. Throws Error, also for one that is larger than `most_bytes`.
  std::string read(const std::string& path, std::size_t most_bytes = limits::k_file_bytes) const;
  bool is_regular_file(const std::string& path) const { return status(path).kind == FileStatus::Kind::regular; }
  bool is_folder(const std::string& path) const { return status(path).kind == FileStatus::Kind::folder; }
};

/// Every path is missing. It is the default, so that nothing reaches the disk unless it was handed the way there.
std::shared_ptr<const Files> no_files();

}  // namespace trainplan
