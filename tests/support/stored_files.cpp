#include "support/stored_files.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <numeric>

#include "support/scratch_folder.hpp"
#include "workspace/disk.hpp"

namespace trainplan::testing {
namespace {

std::string bytes_of_number(std::int64_t number, int size) {
  std::string bytes;
  for (int place = 0; place < size; ++place) {
    bytes += static_cast<char>(number >> (8 * place));
  }
  return bytes;
}

class ExampleFiles : public Files {
public:
  ExampleFiles() {
    write_datasets();
    write_checkpoints();
    m_folder.write("pointer.model", "version https://git-lfs.github.com/spec/v1\n");
  }

  FileStatus status(const std::string& path) const override { return m_disk.status(placed(path)); }
  std::string read_part(const std::string& path, std::uint64_t offset, std::size_t most_bytes) const override {
    return m_disk.read_part(placed(path), offset, most_bytes);
  }
  std::vector<FolderEntry> list(const std::string& folder) const override { return m_disk.list(placed(folder)); }
  FileMemo* memo() const override { return m_disk.memo(); }

private:
  std::string placed(const std::string& path) const {
    return path.starts_with('/') ? path : m_folder.path() + "/" + path;
  }

  void write_dataset(const std::string& prefix, const std::vector<int>& lengths, int id = 7) const {
    const int token_bytes = id > 65'535 ? 4 : 2;
    std::string tokens;
    for (int left = std::accumulate(lengths.begin(), lengths.end(), 0); left > 0; --left) {
      tokens += bytes_of_number(id, token_bytes);
    }
    m_folder.write(prefix + ".idx", index_bytes(lengths, token_bytes));
    m_folder.write(prefix + ".bin", tokens);
  }

  void write_datasets() const {
    const std::vector<int> hundred(100, 65);
    for (const char* prefix : {"corpus", "half-copied", "old-index", "web_text_document", "odd.bin"}) {
      write_dataset(prefix, hundred);
    }
    m_folder.write("half-copied.bin", std::string(6'500, '\1'));
    m_folder.write("old-index.bin", std::string(20'000, '\1'));
    write_dataset("large-ids", hundred, 151'643);
    write_dataset("fifty", std::vector(50, 65));
    write_dataset("fifty-one", std::vector(51, 65));
    write_dataset("short-end", {65, 64});
    write_dataset("empty-end", {65, 0});
    for (const char* field : {"input_ids", "labels"}) {
      write_dataset(fmt::format("chat_packed_{}_document", field), hundred);
      write_dataset(fmt::format("mixed_packed_{}_document", field), hundred);
    }
    write_dataset("mixed_packed_attention_mask_document", std::vector(50, 65));
    write_dataset("prompts_packed_input_ids_document", hundred);
    for (const char* name : {"touched.idx", "touched.bin", "raw.jsonl", "raw/part.parquet", "used/cache/index.npy"}) {
      m_folder.write(name, "");
    }
    m_folder.write("blend.txt", "1 corpus\r\n3 fifty\r\n");
    m_folder.write("marked.txt",
                   "\xEF\xBB\xBF"
                   "corpus");
    m_folder.write("splits.json", R"({"train": [1, "corpus", 1, "fifty"], "valid": null, "test": null})");
    m_folder.write("lost.json", R"({"train": "corpus", "valid": "absent", "test": null})");
    m_folder.write("train-only.json", R"({"train": "corpus"})");
  }

  void write_checkpoint(const std::string& name, const std::vector<std::string>& ranks,
                        const std::string& weights = "weights", const std::string& tracker = "20\r\n") const {
    m_folder.write(name + "/latest_checkpointed_iteration.txt", tracker);
    for (const std::string& rank : ranks) {
      m_folder.write(fmt::format("{}/iter_0000020/mp_rank_{}/model_optim_rng.pt", name, rank), weights);
    }
  }

  void write_distributed(const std::string& name, const std::string& metadata,
                         const std::vector<std::string>& files) const {
    write_checkpoint(name, {});
    m_folder.write(name + "/iter_0000020/metadata.json", metadata);
    for (const std::string& file : files) {
      m_folder.write(fmt::format("{}/iter_0000020/{}", name, file),
                     name == "reshardable" ? "rng_state/shard_0.0_1.2"
                                           : "rng_state/shard_0.0_1.2 optimizer.distributed.dp_group_idx_0.optimizer");
    }
  }

  void write_checkpoints() const {
    write_checkpoint("one-rank", {"00"});
    write_checkpoint("two-shards", {"00", "01"});
    write_checkpoint("four-stages", {"00_000", "00_001", "00_002", "00_003"});
    write_checkpoint("whole-experts", {"00_000", "01_001"});
    write_checkpoint("reconverted", {"00", "01", "02", "03", "00_000", "00_001"}, "half");
    write_checkpoint("reconverted", {"00", "01"}, "twice that");
    write_checkpoint("unfinished", {"00"}, "PK\3\4 and no more");
    write_checkpoint("empty-tracker", {"00"}, "weights", "");
    write_checkpoint("iteration-zero", {}, "", "0");
    write_checkpoint("released", {"00"}, "weights", "release\n");
    write_checkpoint("with-optimizer", {"00"});
    m_folder.write("with-optimizer/iter_0000020/mp_rank_00/distrib_optim.pt", "");
    const std::string metadata = R"({"sharded_backend": "torch_dist", "sharded_backend_version": 1})";
    write_distributed("distributed", metadata, {".metadata", "common.pt", "__0_0.distcp"});
    write_distributed("reshardable", metadata, {".metadata", "common.pt", "__0_0.distcp"});
    write_distributed("no-dot-files", metadata, {"common.pt", "__0_0.distcp"});
    write_distributed("no-common-state", metadata, {".metadata", "__0_0.distcp"});
    write_distributed("cut-metadata", metadata.substr(0, 30), {".metadata", "common.pt", "__0_0.distcp"});
    write_distributed("zarr", R"({"sharded_backend": "zarr"})", {"common.pt"});
  }

  ScratchFolder m_folder;
  Disk m_disk;
};

}  // namespace

std::string index_bytes(const std::vector<int>& lengths, int token_bytes) {
  std::string bytes = std::string("MMIDIDX\0\0", 9) + bytes_of_number(1, 8) + (token_bytes == 2 ? '\10' : '\4') +
                      bytes_of_number(std::ssize(lengths), 8) + bytes_of_number(std::ssize(lengths) + 1, 8);
  for (const int length : lengths) {
    bytes += bytes_of_number(length, 4);
  }
  std::int64_t offset = 0;
  for (const int length : lengths) {
    bytes += bytes_of_number(offset, 8);
    offset += std::int64_t{length} * token_bytes;
  }
  for (std::int64_t boundary = 0; boundary <= std::ssize(lengths); ++boundary) {
    bytes += bytes_of_number(boundary, 8);
  }
  return bytes;
}

std::shared_ptr<const Files> example_files() {
  static const auto files = std::make_shared<const ExampleFiles>();
  return files;
}

}  // namespace trainplan::testing
