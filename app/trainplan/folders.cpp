#include "folders.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/file.hpp"
#include "input/form.hpp"

namespace trainplan::app {
namespace {

namespace fs = std::filesystem;

void search_folder(const fs::path& folder, std::vector<Target>& targets) {
  std::error_code fault;
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator entry(folder, fault); !fault && entry != fs::directory_iterator();
       entry.increment(fault)) {
    entries.push_back(*entry);
  }
  if (fault) {
    targets.push_back({folder.string(), false, fmt::format("cannot search {}: {}", folder.string(), fault.message())});
  }
  std::ranges::sort(entries, {},
                    [](const fs::directory_entry& entry) -> const std::string& { return entry.path().native(); });
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name == "node_modules") {
      continue;
    }
    if (entry.is_directory(fault) && !entry.is_symlink(fault)) {
      search_folder(entry.path(), targets);
    } else if (has_input_ending(name)) {
      targets.push_back({entry.path().string(), false});
    }
  }
}

}  // namespace

std::vector<Target> expand_folders(const Words& paths) {
  std::vector<Target> targets;
  for (const std::string& path : paths) {
    if (is_directory(path)) {
      search_folder(path, targets);
    } else {
      targets.push_back({path});
    }
  }
  std::set<std::string> seen;
  std::erase_if(targets, [&](const Target& target) {
    return paths.size() > 1 && !seen.insert(fs::path(target.path).lexically_normal().string()).second;
  });
  return targets;
}

}  // namespace trainplan::app
