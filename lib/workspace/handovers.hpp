#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "workspace/workspace.hpp"

namespace trainplan {

/// Finds, among the files of one run, those whose jobs read what another file's converter or preprocessor writes.
class Handovers {
public:
  struct Reader {
    std::size_t index;
    /// Set for a pipe, which cannot be read again.
    std::optional<std::string> bytes;
    /// They point into the Handovers.
    std::vector<Writer> writers;
  };

  explicit Handovers(std::size_t file_count) : m_files(file_count) {}

  /// Keeps the verdict only if the file has tools. Threads may call it at once for different files.
  void note(std::size_t index, CheckedInput result, const Files& files);
  std::vector<Reader> readers(const Files& files) const;

private:
  struct File {
    std::string folder;
    /// Keys of paths, once for each launch.
    std::vector<std::string> read;
    std::vector<std::string> saved;
    std::optional<std::string> bytes;
    std::unique_ptr<CheckedInput> with_tools;
  };

  std::vector<File> m_files;
};

}  // namespace trainplan
