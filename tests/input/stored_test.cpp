#include <doctest/doctest.h>

#include <string>

#include "base/overlay.hpp"
#include "input/stored/checkpoint_folder.hpp"
#include "input/stored/damage.hpp"
#include "input/stored/dataset_index.hpp"
#include "support/stored_files.hpp"

namespace trainplan::stored_test {
namespace {

std::string fault_of(const std::string& idx, const std::string& bin = std::string(16, '\1')) {
  return stored::read_dataset_index(Overlay(no_files(), {{"d.idx", idx}, {"d.bin", bin}}), "d").fault;
}

std::string with_byte(std::string bytes, std::size_t place, char byte) {
  bytes.at(place) = byte;
  return bytes;
}

TEST_CASE("each damage to a dataset is named") {
  const std::string index = testing::index_bytes({3, 5});
  CHECK(fault_of(index) == "");
  CHECK(fault_of(index + "\1\1") == "");
  for (std::size_t size = 0; size < index.size(); ++size) {
    CHECK(fault_of(index.substr(0, size)) != "");
  }
  CHECK(fault_of(index.substr(0, 50)) == "it is cut short, at 50 of 82 bytes");
  CHECK(fault_of(index, std::string(15, '\1')) == "it is cut short, at 15 of the 16 bytes that its index describes");
  CHECK(fault_of(with_byte(index, 9, 2)) == "it has version 2, and only 1 can be read");
  CHECK(fault_of(with_byte(index, 17, 9)) == "it gives its tokens the unknown type 9");
  CHECK(fault_of(with_byte(index, 25, '\x7F')) == "the counts in its header are impossible");
  CHECK(fault_of(with_byte(index, 57, '\xFF')) == "the place of its last document is impossible");
  CHECK(fault_of(with_byte(index, 74, 1)) == "its header counts 2 documents, but its last boundary is 1");
  CHECK(fault_of(testing::index_bytes({}), "") == "it lists no document");
  CHECK(fault_of("version https://git-lfs.github.com/spec/v1\n") == std::string(stored::k_lfs_pointer));
}

TEST_CASE("tokens are counted from the offsets, unless the index leaves some out") {
  const auto count = [](std::size_t bin_bytes, int first, int end) {
    const Overlay files(no_files(),
                        {{"d.idx", testing::index_bytes({3, 5, 9}, 4)}, {"d.bin", std::string(bin_bytes, 0)}});
    return stored::count_tokens(files, "d", stored::read_dataset_index(files, "d"), first, end).value_or(-1);
  };
  CHECK(count(68, 0, 3) == 17);
  CHECK(count(68, 1, 2) == 5);
  CHECK(count(72, 0, 3) == -1);
}

TEST_CASE("a shard's name is found across the pieces in which the index is read") {
  for (std::size_t before = (1U << 20U) - 30; before < (1U << 20U) + 5; before += 5) {
    const Overlay files(no_files(), {{"c/.metadata", std::string(before, ' ') + "rng_state/shard_0.0.0_16.8.2\x94"}});
    const stored::ShardNames names = stored::read_shard_names(files, "c");
    CHECK(names.pipeline_size == 16);
    CHECK(names.tensor_size == 8);
  }
}

TEST_CASE("JSON that only Python takes is not called damaged") {
  CHECK(stored::json_damage(R"({"model_max_length": Infinity})") == "");
  CHECK(stored::json_damage(R"({"a": {"\"}": 1})") == "its JSON ends too early");
  CHECK(stored::json_damage("<html>") == "it holds no JSON object");
}

}  // namespace
}  // namespace trainplan::stored_test
