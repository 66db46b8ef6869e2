#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flags/release.hpp"
#include "input/python/declared_flags.hpp"
#include "input/python/module.hpp"

namespace trainplan::checkout {

/// The Python package of one of the three projects, in a checkout or as installed.
struct Package {
  UpstreamProject project = UpstreamProject::megatron;
  std::string folder;

  /// The folder that Python's path would name.
  std::string root() const;
};

/// The package in the folder, if there is one.
std::optional<Package> package_in(const Files& files, const std::string& root, UpstreamProject project);

/// The flags that a job gets from the package. MindSpeed-LLM's come in part from MindSpeed, which `other_roots` may
/// hold.
python::DeclaredFlags read_flags(const Package& package, const std::vector<std::string>& other_roots,
                                 python::Modules& modules, const Files& files);
/// The flags that any file of the package adds to a parser of others. It finds more than a job gets, and takes longer.
python::DeclaredFlags search_flags(const Package& package, python::Modules& modules, const Files& files);
/// Only Megatron-LM's version file changes with its releases.
std::optional<Version> stated_version(const Package& package, python::Modules& modules, const Files& files);

}  // namespace trainplan::checkout
