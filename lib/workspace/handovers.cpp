#include "workspace/handovers.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "base/path.hpp"
#include "check/tools/shared_paths.hpp"
#include "input/checkout/search.hpp"

namespace trainplan {
namespace {

/// A path that so many commands write is a scratch folder, and says nothing of any one job.
constexpr std::size_t k_most_writers = 64;

/// Relative paths of two repositories have nothing to do with each other.
class Repositories {
public:
  explicit Repositories(const Files& files) : m_files(files) {}

  bool are_same(const std::string& folder, const std::string& other) {
    return folder == other || top_of(folder) == top_of(other);
  }

private:
  const std::string& top_of(const std::string& folder) {
    const auto [known, is_new] = m_tops.try_emplace(folder);
    if (is_new) {
      known->second = checkout::repository_of(m_files, folder);
    }
    return known->second;
  }

  const Files& m_files;
  std::map<std::string, std::string> m_tops;
};

}  // namespace

void Handovers::note(std::size_t index, CheckedInput result, const Files& files) {
  if (m_files.size() == 1 || !result.fault.empty()) {
    return;
  }
  File& file = m_files[index];
  const std::string& path = result.input.path;
  for (const Checked& checked : result.launches) {
    std::set<std::string> keys;
    for (PathUse& use : paths_read_by(*checked.job)) {
      keys.insert(std::move(use.key));
    }
    file.read.insert(file.read.end(), keys.begin(), keys.end());
    file.saved.push_back(folder_saved_by(*checked.job));
  }
  if (file.read.empty() && result.tools.empty()) {
    return;
  }
  file.folder = absolute_path(folder_of(path));
  if (!file.read.empty() && !files.is_regular_file(path)) {
    file.bytes = result.launches.front().origin.request->bytes;
  }
  if (!result.tools.empty()) {
    result.launches.clear();
    file.with_tools = std::make_unique<CheckedInput>(std::move(result));
  }
}

std::vector<Handovers::Reader> Handovers::readers(const Files& files) const {
  std::map<std::string, std::vector<std::pair<const File*, const CheckedTool*>>> writing;
  for (const File& file : m_files) {
    for (const CheckedTool& tool : file.with_tools ? file.with_tools->tools : std::span<const CheckedTool>()) {
      for (std::string& key : paths_written_by(tool)) {
        writing[std::move(key)].emplace_back(&file, &tool);
      }
    }
  }
  // Jobs that read any of a tool's paths depend on it. One that saves to a folder replaces what was converted there.
  std::map<const CheckedTool*, std::size_t> read_counts;
  for (const File& file : m_files) {
    for (const std::string& key : file.saved) {
      writing.erase(key);
    }
    for (const std::string& key : file.read) {
      if (const auto found = writing.find(key); found != writing.end() && found->second.size() <= k_most_writers) {
        for (const auto& [home, tool] : found->second) {
          ++read_counts[tool];
        }
      }
    }
  }
  Repositories repositories(files);
  std::vector<Reader> readers;
  for (const File& file : m_files) {
    std::vector<Writer> writers;
    for (const std::string& key : std::set(file.read.begin(), file.read.end())) {
      const auto found = writing.find(key);
      if (found == writing.end() || found->second.size() > k_most_writers) {
        continue;
      }
      for (const auto& [home, tool] : found->second) {
        if (home != &file && (key.starts_with('/') || repositories.are_same(file.folder, home->folder))) {
          const auto place = home->folder == file.folder ? Writer::Place::same_folder : Writer::Place::elsewhere;
          writers.push_back({key, tool, place, read_counts[tool] > 1});
        }
      }
    }
    if (!writers.empty()) {
      readers.push_back({static_cast<std::size_t>(&file - m_files.data()), file.bytes, std::move(writers)});
    }
  }
  return readers;
}

}  // namespace trainplan
