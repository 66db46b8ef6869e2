#include "workspace/sharers.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "workspace/search.hpp"

namespace trainplan {
namespace {

std::string root_around(const Files& files, const std::string& file, const std::string& input) {
  std::optional<std::string> common;
  for (std::string folder = folder_of(file); folder != "/"; folder = folder_of(folder)) {
    if (files.status(folder + "/.git").exists() || files.status(folder + "/.trainplan.yaml").exists()) {
      return folder;
    }
    if (!common && input.starts_with(folder + "/")) {
      common = folder;
    }
  }
  return common.value_or(folder_of(file));
}

/// Scripts and Hydra both leave the ending to be added.
std::string stem_of(std::string_view path) {
  const std::string_view name = file_name_of(path);
  return std::string(name.substr(0, name.rfind('.') == 0 ? name.size() : name.rfind('.')));
}

}  // namespace

Sharers::Tree Sharers::read_tree(const std::string& root) const {
  Tree tree;
  std::size_t entries = 0;
  std::size_t bytes = 0;
  // By levels, so that a deep folder of data cannot use up the limit before the scripts are reached.
  for (std::deque<std::string> folders{root}; !folders.empty(); folders.pop_front()) {
    std::vector<FolderEntry> listing;
    try {
      listing = m_files->list(folders.front());
    } catch (const Error&) {
      continue;  // What this user cannot read is not among this user's launches.
    }
    for (const FolderEntry& entry : listing) {
      if (++entries > limits::k_sharer_entries || bytes > limits::k_sharer_bytes) {
        tree.is_complete = false;
        return tree;
      }
      const std::string path = tidy_path(folders.front() + "/" + entry.name);
      if (is_left_out_of_search(entry.name)) {
        continue;
      }
      if (entry.is_folder) {
        folders.push_back(path);
      } else if (is_searched_for(*m_files, path)) {
        try {
          bytes += (tree.texts[path] = decode_text(m_files->read(path, limits::k_config_bytes), path).text).size();
        } catch (const Error&) {
          tree.texts.erase(path);
        }
      }
    }
  }
  return tree;
}

Sharers::Found Sharers::of(const std::string& file, const std::string& input) {
  const std::string root = root_around(*m_files, absolute_path(file), absolute_path(input));
  if (!m_trees.contains(root)) {
    m_trees.emplace(root, read_tree(root));
  }
  const Tree& tree = m_trees.at(root);
  Found found{{absolute_path(file)}, tree.is_complete};
  for (std::size_t next = 0; next < found.paths.size(); ++next) {
    const std::string stem = stem_of(found.paths[next]);
    for (const auto& [path, text] : tree.texts) {
      if (contains(text, stem) && std::ranges::count(found.paths, path) == 0) {
        found.paths.push_back(path);
      }
    }
  }
  return found;
}

}  // namespace trainplan
