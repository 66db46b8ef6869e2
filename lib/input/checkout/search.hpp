#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "input/checkout/package.hpp"

namespace trainplan::checkout {

/// What a launch and its user say about the code that it runs. A path may have unknown parts, as in `$ROOT/train.py`,
/// and may be that of another machine.
struct Clues {
  /// The folders that the user has named.
  std::vector<std::string> sources;
  /// That of the file with the launch. Empty for a command line.
  std::string home;
  /// The folder that the script has entered.
  std::string entered;
  std::string entry;
  std::string python_path;

  auto operator<=>(const Clues&) const = default;
};

struct FoundPackage : Package {
  /// Nothing points to it, but it is the repository's only copy.
  bool is_only_vendored = false;
};

struct Places {
  /// Empty if the script was not found.
  std::string entry;
  /// Where the entry script's imports may lie.
  std::vector<std::string> roots;
  /// Indexed by UpstreamProject.
  std::array<std::optional<FoundPackage>, 3> packages;
};

Places find_places(const Clues& clues, const Files& files);

bool is_top_of_checkout(const Files& files, const std::string& folder);
/// The top of the repository that holds the folder. Empty if nothing shows one.
std::string repository_of(const Files& files, const std::string& folder);

}  // namespace trainplan::checkout
