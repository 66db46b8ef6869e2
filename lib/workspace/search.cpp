#include "workspace/search.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/path.hpp"
#include "input/form.hpp"

namespace trainplan {
namespace {

void search_folder(const Files& files, const std::string& folder, const Exclusion& is_excluded,
                   std::vector<Target>& targets) {
  std::vector<FolderEntry> entries;
  try {
    entries = files.list(folder);
  } catch (const Error& error) {
    targets.push_back({folder, false, error.what()});
  }
  std::ranges::sort(entries, {}, &FolderEntry::name);
  for (const FolderEntry& entry : entries) {
    if (is_left_out_of_search(entry.name)) {
      continue;
    }
    const std::string path = folder + (folder.ends_with('/') ? "" : "/") + entry.name;
    if (entry.is_folder) {
      if (!is_excluded(path)) {
        search_folder(files, path, is_excluded, targets);
      }
    } else if (is_searched_for(files, path) && !is_excluded(path)) {
      targets.push_back({path, false});
    }
  }
}

}  // namespace

bool is_left_out_of_search(std::string_view name) {
  return name.starts_with('.') || name == "node_modules";
}

bool is_searched_for(const Files& files, const std::string& path) {
  // Linux reads no more of a `#!` line.
  constexpr std::size_t k_shebang_bytes = 256;
  if (has_ending(path)) {
    return has_input_ending(path);
  }
  try {
    return files.is_regular_file(path) && has_shell_shebang(files.read_start(path, k_shebang_bytes));
  } catch (const Error&) {
    return true;
  }
}

std::vector<Target> expand_folders(const Files& files, const std::vector<std::string>& paths,
                                   const Exclusion& is_excluded) {
  std::vector<Target> targets;
  for (const std::string& path : paths) {
    if (path != "-" && files.is_folder(path)) {
      search_folder(files, path, is_excluded, targets);
    } else {
      targets.push_back({path});
    }
  }
  std::set<std::string> seen;
  std::erase_if(targets,
                [&](const Target& target) { return paths.size() > 1 && !seen.insert(tidy_path(target.path)).second; });
  return targets;
}

}  // namespace trainplan
