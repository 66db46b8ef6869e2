#include "workspace/disk.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"

namespace trainplan {

FileStatus Disk::status(const std::string& path) const {
  using Kind = FileStatus::Kind;
  struct stat found{};
  if (::lstat(path.c_str(), &found) != 0) {
    return {errno == ELOOP ? Kind::other : Kind::missing};
  }
  if (S_ISLNK(found.st_mode) && ::stat(path.c_str(), &found) != 0) {
    return {errno == ELOOP ? Kind::other : Kind::dead_link};
  }
  constexpr std::uint64_t k_nanoseconds = 1'000'000'000;
  // Unlike the time of modification, this one cannot be set back, and it also moves when the mode changes.
  const timespec changed = found.st_ctim;
  return {S_ISREG(found.st_mode)   ? Kind::regular
          : S_ISDIR(found.st_mode) ? Kind::folder
                                   : Kind::other,
          static_cast<std::uint64_t>(found.st_size),
          {found.st_dev, found.st_ino},
          static_cast<std::uint64_t>(changed.tv_sec) * k_nanoseconds + static_cast<std::uint64_t>(changed.tv_nsec)};
}

std::string Disk::read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const {
  return part_of_file(path, offset, most_bytes);
}

std::vector<FolderEntry> Disk::list(const std::string& folder) const {
  namespace fs = std::filesystem;
  std::vector<FolderEntry> entries;
  std::error_code fault;
  for (fs::directory_iterator entry(folder, fault); !fault && entry != fs::directory_iterator();
       entry.increment(fault)) {
    std::error_code vanished;
    entries.push_back(
      {entry->path().filename().string(), !entry->is_symlink(vanished) && entry->is_directory(vanished)});
  }
  if (fault) {
    throw Error(fmt::format("cannot search {}: {}", folder, fault.message()));
  }
  return entries;
}

}  // namespace trainplan
