#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "input/stored/blend_file.hpp"
#include "input/stored/checkpoint_folder.hpp"
#include "input/stored/dataset_index.hpp"
#include "rules/megatron/model/vocabulary_files.hpp"

namespace {

using namespace trainplan;

/// Every file holds the input, and every folder has one entry: the input too, or metadata.json.
class SameFiles : public Files {
public:
  explicit SameFiles(std::string bytes) : m_bytes(std::move(bytes)) {}

  FileStatus status(const std::string& path) const override {
    return {path.ends_with("folder") ? FileStatus::Kind::folder : FileStatus::Kind::regular, m_bytes.size()};
  }
  std::string read_part(const std::string& /*path*/, std::uint64_t offset, std::size_t most_bytes) const override {
    return offset < m_bytes.size() ? m_bytes.substr(offset, most_bytes) : "";
  }
  std::vector<FolderEntry> list(const std::string& folder) const override {
    return {{folder == "folder" ? "metadata.json" : "mp_rank_" + m_bytes}};
  }

private:
  std::string m_bytes;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const SameFiles files(std::string(data, data + size));
  if (const stored::DatasetIndex index = stored::read_dataset_index(files, "data"); index.is_sound()) {
    const std::int64_t tokens = stored::count_tokens(files, "data", index, index.documents / 2, index.documents)
                                  .value_or(0);
    if (tokens < 0 || std::cmp_greater(tokens, size)) {
      std::abort();
    }
  }
  stored::read_tracker(files, "tracker");
  stored::read_checkpoint_folder(files, "folder");
  stored::read_checkpoint_folder(files, "torch folder");
  stored::read_shard_names(files, "folder");
  try {
    vocabulary_files::read_sentencepiece(files, "model");
    vocabulary_files::read_hugging_face(files, "folder").size();
    stored::read_blend_file(files, "blend");
    stored::read_split_blends_file(files, "blends");
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
