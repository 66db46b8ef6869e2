#include "input/checkout/search.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"

namespace trainplan::checkout {
namespace {

using Folders = std::vector<std::string>;

constexpr std::size_t k_most_path_parts = 64;
constexpr std::size_t k_most_path_entries = 64;
constexpr std::size_t k_most_copies = 64;
constexpr std::array k_projects{UpstreamProject::megatron, UpstreamProject::mindspeed, UpstreamProject::llm};

/// The folder and those above it, as far as the top of its repository or the root.
Folders folders_up_from(const std::string& start, const Files& files) {
  Folders folders{absolute_path(start)};
  while (!is_top_of_checkout(files, folders.back())) {
    folders.push_back(folder_of(folders.back()));
  }
  return folders;
}

/// A repository that was copied without its history shows its top by other files.
bool looks_like_top(const std::string& folder, const Files& files) {
  return std::ranges::any_of(std::array{"/LICENSE", "/.gitmodules", "/setup.py", "/pyproject.toml"},
                             [&](const char* name) { return files.is_regular_file(folder + name); });
}

/// Those that belong to the repository.
std::span<const std::string> within_repository(const Folders& upward, const Files& files) {
  if (upward.empty() || upward.back() != "/") {
    return upward;
  }
  const auto is_top = [&](const std::string& folder) { return looks_like_top(folder, files); };
  const auto top = std::find_if(upward.begin(), upward.end() - 1, is_top);
  return {upward.begin(), top == upward.end() - 1 ? upward.begin() + 1 : top + 1};
}

bool names_a_stack(std::string_view name) {
  const std::string lower = to_lower(name);
  return contains(lower, "megatron") || contains(lower, "mindspeed") || contains(lower, "modellink");
}

bool holds_others_code(std::string_view name) {
  return is_one_of(replace_all(replace_all(to_lower(name), "_", ""), "-", ""),
                   "3rdparty thirdparty vendor external extern backends submodules deps dependencies");
}

class Search {
public:
  Search(const Clues& clues, const Files& files)
      : m_clues(clues), m_files(files), m_upward(clues.home.empty() ? Folders() : folders_up_from(clues.home, files)) {}

  Places run() {
    for (const std::string& source : m_clues.sources) {
      add_source(absolute_path(source));
    }
    m_entered = locate(m_clues.entered, FileStatus::Kind::folder);
    m_places.entry = locate(m_clues.entry, FileStatus::Kind::regular);
    // Examples get moved, and keep the old path of the entry script that lies beside them.
    if (m_places.entry.empty() && !m_clues.home.empty() && contains(m_clues.entry, "/")) {
      const std::string beside = m_upward.front() + "/" + std::string(file_name_of(m_clues.entry));
      m_places.entry = m_files.is_regular_file(beside) ? beside : "";
    }
    const Folders above_entry = m_places.entry.empty() ? Folders()
                                                       : folders_up_from(folder_of(m_places.entry), m_files);
    // Python looks beside the script first.
    add_root(above_entry.empty() ? "" : above_entry.front());
    const auto entries = split(m_clues.python_path, ':');
    for (const std::string_view entry : std::span(entries).first(std::min(entries.size(), k_most_path_entries))) {
      add_root(locate(entry, FileStatus::Kind::folder));
    }
    add_root(m_entered);
    for (const std::string& folder : within_repository(above_entry, m_files)) {
      add_root(folder);
    }
    add_surroundings(above_entry);
    add_surroundings(m_upward);
    add_vendored(within_repository(m_upward.empty() ? above_entry : m_upward, m_files));
    return std::move(m_places);
  }

private:
  /// Scripts name the repository by its path on the cluster, so the end of a path that is not here is looked for too.
  std::string locate(std::string_view written, FileStatus::Kind kind) const {
    const auto is_there = [&](const std::string& path) { return m_files.status(path).kind == kind; };
    const std::size_t unknown = written.find_last_of("$`})");
    const bool is_known = unknown == std::string_view::npos;
    if (written.empty() || std::cmp_greater(std::ranges::count(written, '/'), k_most_path_parts)) {
      return {};
    }
    if (is_known && written.starts_with('/') && is_there(std::string(written))) {
      return tidy_path(written);
    }
    Folders bases = m_entered.empty() ? Folders() : Folders{m_entered};
    bases.insert(bases.end(), m_source_roots.begin(), m_source_roots.end());
    const auto own = within_repository(m_upward, m_files);
    bases.insert(bases.end(), own.begin(), own.end());
    const bool is_relative = is_known && !written.starts_with('/');
    if (is_relative) {
      // The script may be started from any folder above it.
      bases.insert(bases.end(), m_upward.begin() + std::ssize(own),
                   m_upward.end() - (m_upward.size() > own.size() ? 1 : 0));
      bases.push_back(absolute_path("."));
    }
    const auto after_slash = [&](std::size_t from) {
      return std::min(written.find('/', from), written.size() - 1) + 1;
    };
    for (std::size_t start = is_relative ? 0 : after_slash(is_known ? 0 : unknown); start < written.size();
         start = is_relative ? written.size() : after_slash(start)) {
      for (const std::string& base : bases) {
        if (std::string path = tidy_path(base + "/" + std::string(written.substr(start))); is_there(path)) {
          return path;
        }
      }
    }
    return {};
  }

  void take_packages(const std::string& root) {
    for (const UpstreamProject project : k_projects) {
      auto& known = m_places.packages.at(static_cast<std::size_t>(project));
      if (auto found = known ? std::nullopt : package_in(m_files, root, project)) {
        known = {std::move(*found)};
        m_places.roots.push_back(root);
      }
    }
  }

  void add_root(const std::string& root) {
    if (!root.empty() && std::ranges::count(m_places.roots, root) == 0) {
      m_places.roots.push_back(root);
      take_packages(root);
    }
  }

  /// A checkout, a package itself, or a folder of checkouts.
  void add_source(const std::string& folder) {
    Folders roots = copies_in(folder);
    roots.insert(roots.begin(), folder);
    if (is_one_of(file_name_of(folder), "megatron mindspeed mindspeed_llm")) {
      roots.push_back(folder_of(folder));
    }
    for (const std::string& root : roots) {
      add_root(root);
      m_source_roots.push_back(root);
    }
  }

  void add_surroundings(const Folders& upward) {
    const auto own = within_repository(upward, m_files);
    for (const std::string& folder : own) {
      take_packages(folder);
    }
    add_root(own.empty() ? "" : own.back());
    // Without a repository, the nearest folder with a package is the checkout.
    for (const std::string& folder : upward) {
      if (std::ranges::none_of(m_places.packages, &std::optional<FoundPackage>::has_value)) {
        take_packages(folder);
      }
    }
  }

  /// The folders in it, or in its folders of others' code, that are named after a stack.
  Folders copies_in(const std::string& top) const {
    Folders copies;
    std::vector<std::pair<std::string, int>> pending{{top, 0}};
    for (std::size_t next = 0; next < std::min(pending.size(), k_most_copies); ++next) {
      const auto [folder, depth] = pending[next];
      std::vector<FolderEntry> entries;
      try {
        entries = m_files.list(folder);
      } catch (const Error&) {
        continue;
      }
      std::ranges::sort(entries, {}, &FolderEntry::name);
      for (const FolderEntry& entry : entries) {
        const std::string path = folder + "/" + entry.name;
        const bool is_package = depth == 0 && is_one_of(entry.name, "megatron mindspeed mindspeed_llm modellink");
        const bool is_copy = names_a_stack(entry.name) && !is_package && m_files.is_folder(path);
        if (is_copy && copies.size() < k_most_copies) {
          copies.push_back(path);
        }
        // As in backends/megatron/Megatron-LM-250624.
        if (entry.is_folder && (depth == 0 ? holds_others_code(entry.name) : depth == 1 && entry.name == "megatron")) {
          pending.emplace_back(path, depth + 1);
        }
      }
    }
    return copies;
  }

  /// A repository may hold several copies for different scripts. One counts if the launch names it, or if it has no
  /// rival, not even an empty submodule that the launch names.
  void add_vendored(std::span<const std::string> folders) {
    Folders copies;
    for (const std::string& folder : folders) {
      std::ranges::move(copies_in(folder), std::back_inserter(copies));
    }
    const std::string mentions = "/" + replace_all(m_clues.python_path, ":", "/") + "/" + m_clues.entered + "/" +
                                 m_clues.entry;
    const auto is_named = [&](const std::string& copy) {
      return contains(mentions, "/" + std::string(file_name_of(copy)) + "/");
    };
    for (const UpstreamProject project : k_projects) {
      auto& known = m_places.packages.at(static_cast<std::size_t>(project));
      std::vector<FoundPackage> found;
      bool names_empty_copy = false;
      for (const std::string& copy : known ? Folders() : copies) {
        if (auto package = package_in(m_files, copy, project)) {
          found.push_back({std::move(*package), !is_named(copy)});
        } else if (is_named(copy) && file_name_of(copy) != "megatron") {
          names_empty_copy |= contains(to_lower(file_name_of(copy)), "megatron") ==
                              (project == UpstreamProject::megatron);
        }
      }
      if (std::ranges::count(found, false, &FoundPackage::is_only_vendored) > 0 || names_empty_copy) {
        std::erase_if(found, [](const FoundPackage& package) { return package.is_only_vendored; });
      }
      if (found.size() == 1) {
        known = found.front();
        m_places.roots.push_back(known->root());
      }
    }
  }

  const Clues& m_clues;
  const Files& m_files;
  Folders m_upward;
  Folders m_source_roots;
  std::string m_entered;
  Places m_places;
};

}  // namespace

Places find_places(const Clues& clues, const Files& files) {
  return Search(clues, files).run();
}

bool is_top_of_checkout(const Files& files, const std::string& folder) {
  return folder == "/" || files.status(folder + "/.git").exists();
}

std::string repository_of(const Files& files, const std::string& folder) {
  const Folders upward = folders_up_from(folder, files);
  const std::string& top = within_repository(upward, files).back();
  return upward.back() != "/" || looks_like_top(top, files) ? top : "";
}

}  // namespace trainplan::checkout
