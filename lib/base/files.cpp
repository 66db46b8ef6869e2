#include "base/files.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/number.hpp"

namespace trainplan {
namespace {

class NoFiles : public Files {
public:
  FileStatus status(const std::string& /*path*/) const override { return {}; }
  std::string read_part(const std::string& path, std::uint64_t /*offset*/, std::size_t /*most_bytes*/) const override {
    throw Error(fmt::format("cannot read {}: No such file or directory", path));
  }
  std::vector<FolderEntry> list(const std::string& folder) const override {
    throw Error(fmt::format("cannot search {}: No such file or directory", folder));
  }
};

}  // namespace

std::string Files::read(const std::string& path, std::size_t most_bytes) const {
  if (const FileStatus found = status(path);
      found.kind != FileStatus::Kind::regular || found.size_bytes <= most_bytes) {
    if (std::string bytes = read_start(path, most_bytes + 1); bytes.size() <= most_bytes) {
      return bytes;
    }
  }
  throw Error(fmt::format("cannot read {}: it is larger than the limit of {}", path,
                          format_bytes(static_cast<double>(most_bytes))));
}

std::shared_ptr<const Files> no_files() {
  static const auto k_none = std::make_shared<const NoFiles>();
  return k_none;
}

}  // namespace trainplan
