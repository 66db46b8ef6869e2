#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace trainplan {

/// Finds the scripts and configs that may source, call or extend a file, whether or not the user named them.
class Sharers {
public:
  struct Found {
    /// All that name the file, or name one that does. From the root.
    std::vector<std::string> paths;
    /// False if the folder was too large to be searched to its end.
    bool is_complete = true;
  };

  explicit Sharers(std::shared_ptr<const Files> files) : m_files(std::move(files)) {}

  /// It searches the repository or project around the file, or else the folder that holds both the file and the input
  /// that reads it.
  Found of(const std::string& file, const std::string& input);

private:
  struct Tree {
    std::map<std::string, std::string> texts;
    bool is_complete = true;
  };

  Tree read_tree(const std::string& root) const;

  std::shared_ptr<const Files> m_files;
  std::map<std::string, Tree> m_trees;
};

}  // namespace trainplan
