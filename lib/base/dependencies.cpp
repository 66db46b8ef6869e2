#include "base/dependencies.hpp"

#include <algorithm>

namespace trainplan {

bool is_current(const Dependencies& dependencies, const Files& files) {
  return std::ranges::all_of(dependencies, [&](const auto& file) { return files.status(file.first) == file.second; });
}

FileStatus RecordingFiles::status(const std::string& path) const {
  const std::scoped_lock lock(m_mutex);
  auto known = m_dependencies.find(path);
  if (known == m_dependencies.end()) {
    known = m_dependencies.emplace(path, m_below->status(path)).first;
  }
  return known->second;
}

std::string RecordingFiles::read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const {
  status(path);
  return m_below->read_part(path, offset, most_bytes);
}

std::vector<FolderEntry> RecordingFiles::list(const std::string& folder) const {
  status(folder);
  return m_below->list(folder);
}

Dependencies RecordingFiles::dependencies() const {
  const std::scoped_lock lock(m_mutex);
  return m_dependencies;
}

FileMemo::Result FileMemo::get(const Key& key, const Files& files, const std::function<Result(const Files&)>& compute) {
  // Each path that is half typed in an editor would otherwise stay for good.
  constexpr std::size_t k_most_results = 1024;
  // Held throughout, so that threads which want one large file do not all read it.
  const std::scoped_lock lock(m_mutex);
  // Asking `files` also makes these the dependencies of whoever records there.
  if (const auto known = m_results.find(key); known != m_results.end() && is_current(known->second.first, files)) {
    return known->second.second;
  }
  const RecordingFiles recording(std::shared_ptr<const Files>(&files, [](const Files* /*borrowed*/) {}));
  Result result = compute(recording);
  if (m_results.size() >= k_most_results) {
    m_results.clear();
  }
  m_results[key] = {recording.dependencies(), result};
  return result;
}

}  // namespace trainplan
