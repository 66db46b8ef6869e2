#include "support/scratch_folder.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"

namespace trainplan::testing {

ScratchFolder::ScratchFolder() : m_path((std::filesystem::temp_directory_path() / "trainplan-XXXXXX").string()) {
  if (::mkdtemp(m_path.data()) == nullptr) {
    throw Error("cannot make " + m_path);
  }
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(m_path, ignored);
}

std::string ScratchFolder::write(const std::string& name, std::string_view content) const {
  const std::filesystem::path file = m_path + "/" + name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file.string();
}

}  // namespace trainplan::testing
