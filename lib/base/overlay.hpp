#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace trainplan {

/// Bytes that stand in for files, by path.
using FileTexts = std::map<std::string, std::string>;

/// Other files, with unsaved text laid over some. A text also shows through every link to its file. Its file need not
/// exist, but a folder lists only those that do.
class Overlay : public Files {
public:
  Overlay(std::shared_ptr<const Files> below, const FileTexts& texts);

  FileStatus status(const std::string& path) const override;
  std::string read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const override;
  std::vector<FolderEntry> list(const std::string& folder) const override { return m_below->list(folder); }
  FileMemo* memo() const override { return m_below->memo(); }

private:
  struct Text {
    std::string absolute_path;
    std::string bytes;
    FileStatus status;
  };

  const Text* text_at(const std::string& path, const FileStatus& below) const;

  std::shared_ptr<const Files> m_below;
  std::vector<Text> m_texts;
};

}  // namespace trainplan
