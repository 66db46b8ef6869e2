#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/files.hpp"

namespace trainplan {

/// Every path that a result asked for, missing ones too, with what was there at first. Paths are as they were asked.
using Dependencies = std::map<std::string, FileStatus>;

/// Whether a result with these dependencies would come out the same from these files.
bool is_current(const Dependencies& dependencies, const Files& files);

/// Other files, with a record of what is asked of them. A path keeps its first status, which spares a shared disk from
/// being asked about thousands of datasets by every rule.
class RecordingFiles : public Files {
public:
  explicit RecordingFiles(std::shared_ptr<const Files> below) : m_below(std::move(below)) {}

  FileStatus status(const std::string& path) const override;
  std::string read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const override;
  std::vector<FolderEntry> list(const std::string& folder) const override;
  FileMemo* memo() const override { return m_below->memo(); }

  Dependencies dependencies() const;

private:
  std::shared_ptr<const Files> m_below;
  mutable std::mutex m_mutex;
  mutable Dependencies m_dependencies;
};

/// Results that are costly to work out from files. Each is kept until one of its files changes. Use `remembered`.
class FileMemo {
public:
  using Key = std::pair<const void*, std::string>;
  using Result = std::shared_ptr<const void>;

  Result get(const Key& key, const Files& files, const std::function<Result(const Files&)>& compute);

private:
  std::recursive_mutex m_mutex;
  std::map<Key, std::pair<Dependencies, Result>> m_results;
};

/// `read(files, path)`, or its earlier result if none of the files that it asked for has changed since.
template <typename Result>
std::shared_ptr<const Result> remembered(Result (*read)(const Files&, const std::string&), const Files& files,
                                         const std::string& path) {
  const auto compute = [&](const Files& from) { return std::make_shared<const Result>(read(from, path)); };
  FileMemo* memo = files.memo();
  if (memo == nullptr) {
    return compute(files);
  }
  return std::static_pointer_cast<const Result>(memo->get({reinterpret_cast<const void*>(read), path}, files, compute));
}

}  // namespace trainplan
