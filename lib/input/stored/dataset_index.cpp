#include "input/stored/dataset_index.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "input/stored/damage.hpp"

namespace trainplan::stored {
namespace {

using State = DatasetIndex::State;

// An index has the mark, a version in 8 bytes, a type in 1, and the numbers of documents and of boundaries in 8 each.
// Then come each document's length in 4 bytes, each one's offset in 8, and each boundary in 8.
constexpr std::string_view k_index_mark{"MMIDIDX\0\0", 9};
constexpr std::int64_t k_header_bytes = 34;

struct TokenType {
  std::int64_t bytes;
  bool is_signed;
  bool is_whole;
};

/// By code, from 1.
constexpr TokenType k_token_types[] = {{1, false, true}, {1, true, true},  {2, true, true},  {4, true, true},
                                       {8, true, true},  {8, true, false}, {4, true, false}, {2, false, true}};

std::int64_t little_endian(std::string_view bytes, bool is_signed = true) {
  const bool is_negative = is_signed && static_cast<unsigned char>(bytes.back()) >= 0x80;
  std::uint64_t value = is_negative ? ~std::uint64_t{0} : 0;
  for (std::size_t index = bytes.size(); index-- > 0;) {
    value = value << 8U | static_cast<unsigned char>(bytes[index]);
  }
  return static_cast<std::int64_t>(value);
}

std::int64_t number_at(const Files& files, const std::string& file, std::int64_t offset, std::size_t size) {
  const std::string bytes = files.read_part(file, static_cast<std::uint64_t>(offset), size);
  if (bytes.size() != size) {
    throw Error("the file has shrunk");
  }
  return little_endian(bytes);
}

std::int64_t offset_of(const Files& files, const std::string& file, std::int64_t documents, std::int64_t document) {
  return number_at(files, file, k_header_bytes + 4 * documents + 8 * document, 8);
}

DatasetIndex damaged(std::string file, std::string fault) {
  return {.state = State::damaged, .file = std::move(file), .fault = std::move(fault)};
}

std::string header_fault(std::string_view header) {
  if (is_lfs_pointer(header)) {
    return std::string(k_lfs_pointer);
  }
  if (header.starts_with("TNTIDX")) {
    return "it has the old format of --dataset-impl lazy or cached, and only mmap can be read";
  }
  if (!k_index_mark.starts_with(header.substr(0, k_index_mark.size()))) {
    return "it does not start as a Megatron index does";
  }
  if (std::ssize(header) < k_header_bytes) {
    return header.empty() ? "it is empty" : "it ends inside its header";
  }
  if (const std::int64_t version = little_endian(header.substr(9, 8)); version != 1) {
    return fmt::format("it has version {}, and only 1 can be read", version);
  }
  if (const std::int64_t code = little_endian(header.substr(17, 1)); code < 1 || code > std::ssize(k_token_types)) {
    return fmt::format("it gives its tokens the unknown type {}", code);
  }
  return "";
}

void sample_ids(std::string_view bytes, const TokenType& type, DatasetIndex& index) {
  const auto size = static_cast<std::size_t>(type.bytes);
  std::vector<std::int64_t> ids;
  for (; type.is_whole && bytes.size() >= size; bytes.remove_prefix(size)) {
    ids.push_back(little_endian(bytes.substr(0, size), type.is_signed));
  }
  if (!ids.empty()) {
    const auto common = ids.end() - 1 - std::ssize(ids) / 100;
    std::nth_element(ids.begin(), common, ids.end());
    index.common_large_id = *common;
    index.largest_id = *std::max_element(common, ids.end());
  }
}

DatasetIndex read_both(const Files& files, const std::string& idx, const std::string& bin) {
  constexpr std::size_t k_sampled_bytes = 4096;
  // No disk holds more, and sums of such numbers cannot overflow.
  constexpr std::int64_t k_largest = std::int64_t{1} << 58;
  const std::string header = files.read_start(idx, k_header_bytes);
  if (std::string fault = header_fault(header); !fault.empty()) {
    return damaged(idx, std::move(fault));
  }
  const TokenType& type = k_token_types[static_cast<unsigned char>(header[17]) - 1];
  const std::int64_t documents = little_endian(std::string_view(header).substr(18, 8));
  const std::int64_t boundaries = little_endian(std::string_view(header).substr(26, 8));
  if (documents < 0 || documents > k_largest || boundaries < 1 || boundaries > k_largest) {
    return damaged(idx, "the counts in its header are impossible");
  }
  if (documents == 0) {
    return damaged(idx, "it lists no document");
  }
  const std::int64_t whole = k_header_bytes + 12 * documents + 8 * boundaries;
  if (const std::uint64_t size = files.status(idx).size_bytes; std::cmp_less(size, whole)) {
    return damaged(idx, fmt::format("it is cut short, at {} of {} bytes", size, whole));
  }
  if (const std::int64_t last = number_at(files, idx, whole - 8, 8); last != documents) {
    return damaged(idx, fmt::format("its header counts {} documents, but its last boundary is {}", documents, last));
  }
  const std::int64_t last_length = number_at(files, idx, k_header_bytes + 4 * (documents - 1), 4);
  const std::int64_t last_offset = offset_of(files, idx, documents, documents - 1);
  if (last_length < 0 || last_offset < 0 || last_offset > k_largest) {
    return damaged(idx, "the place of its last document is impossible");
  }
  DatasetIndex index{.documents = documents,
                     .token_bytes = type.bytes,
                     .described_bytes = last_offset + last_length * type.bytes,
                     .bin_bytes = static_cast<std::int64_t>(files.status(bin).size_bytes)};
  const std::string start = files.read_start(bin, k_sampled_bytes);
  if (is_lfs_pointer(start)) {
    return damaged(bin, std::string(k_lfs_pointer));
  }
  if (start.empty()) {
    return damaged(bin, "it is empty");
  }
  if (index.bin_bytes < index.described_bytes) {
    return damaged(bin, fmt::format("it is cut short, at {} of the {} bytes that its index describes", index.bin_bytes,
                                    index.described_bytes));
  }
  sample_ids(start, type, index);
  return index;
}

}  // namespace

DatasetIndex read_dataset_index(const Files& files, const std::string& prefix) {
  const std::string idx = prefix + ".idx";
  const std::string bin = prefix + ".bin";
  for (const std::string& file : {idx, bin}) {
    if (!files.is_regular_file(file)) {
      return {.state = State::missing, .file = file};
    }
  }
  // Preprocessing never leaves both empty. `touch` does, where the real files are on another machine.
  if (files.status(idx).size_bytes == 0 && files.status(bin).size_bytes == 0) {
    return {.state = State::unseen, .file = idx};
  }
  try {
    return read_both(files, idx, bin);
  } catch (const Error&) {
    return {.state = State::unseen, .file = idx};
  }
}

std::optional<std::int64_t> count_tokens(const Files& files, const std::string& prefix, const DatasetIndex& index,
                                         std::int64_t first, std::int64_t end) {
  if (first >= end) {
    return 0;
  }
  const auto offset = [&](std::int64_t document) {
    return document >= index.documents ? index.described_bytes
                                       : offset_of(files, prefix + ".idx", index.documents, document);
  };
  try {
    const std::int64_t from = offset(first);
    const std::int64_t to = offset(end);
    const bool is_in_order = (first == 0 ? from == 0 : from >= 0) && from <= to && to <= index.described_bytes;
    return is_in_order && index.described_bytes == index.bin_bytes ? std::optional((to - from) / index.token_bytes)
                                                                   : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::vector<std::string>> packed_fields(const Files& files, const std::string& prefix) {
  const std::size_t name_start = prefix.rfind('/') + 1;
  const std::string folder = name_start == 0 ? "." : prefix.substr(0, name_start);
  const std::string start = prefix.substr(name_start) + "_packed_";
  std::set<std::string> fields;
  try {
    for (const FolderEntry& entry : files.is_folder(folder) ? files.list(folder) : std::vector<FolderEntry>()) {
      const std::size_t end = entry.name.rfind("_document");
      if (entry.name.starts_with(start) && end != std::string::npos && end >= start.size()) {
        fields.insert(entry.name.substr(start.size(), end - start.size()));
      }
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  return std::vector(fields.begin(), fields.end());
}

std::string packed_prefix(const std::string& prefix, const std::string& field) {
  return fmt::format("{}_packed_{}_document", prefix, field);
}

}  // namespace trainplan::stored
