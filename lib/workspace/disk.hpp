#pragma once

#include <string>
#include <vector>

#include "base/dependencies.hpp"

namespace trainplan {

/// The files of this machine, with the results that have been worked out from them.
class Disk : public Files {
public:
  FileStatus status(const std::string& path) const override;
  std::string read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const override;
  std::vector<FolderEntry> list(const std::string& folder) const override;
  FileMemo* memo() const override { return &m_memo; }

private:
  mutable FileMemo m_memo;
};

}  // namespace trainplan
