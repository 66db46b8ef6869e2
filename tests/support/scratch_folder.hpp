#pragma once

#include <string>
#include <string_view>

namespace trainplan::testing {

/// A folder that is removed with all in it.
class ScratchFolder {
public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return m_path; }
  /// Returns the file's whole path.
  std::string write(const std::string& name, std::string_view content) const;

private:
  std::string m_path;
};

}  // namespace trainplan::testing
