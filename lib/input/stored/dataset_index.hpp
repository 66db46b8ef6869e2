#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

/// Megatron's indexed datasets: PREFIX.bin holds the tokens, and PREFIX.idx says where each document starts.
namespace trainplan::stored {

struct DatasetIndex {
  enum class State {
    sound,
    missing,
    damaged,
    /// The files cannot be read from here, or are empty stand-ins for the real ones.
    unseen,
  };

  State state = State::sound;
  /// Unless it is sound: the file that is at fault, and for a damaged one a clause that says why.
  std::string file;
  std::string fault;

  std::int64_t documents = 0;
  std::int64_t token_bytes = 0;
  /// The size of the .bin that the index describes, and its real size, which is no smaller.
  std::int64_t described_bytes = 0;
  std::int64_t bin_bytes = 0;
  /// Of the first tokens: the largest id, and the one that 1 in 100 of them reach.
  std::int64_t largest_id = 0;
  std::int64_t common_large_id = 0;

  bool is_sound() const { return state == State::sound; }
};

/// Reads a few bytes of the index and one page of the tokens, however large they are.
DatasetIndex read_dataset_index(const Files& files, const std::string& prefix);

/// The tokens of the documents from `first` up to `end`. Empty if the index does not describe its .bin from end to end.
std::optional<std::int64_t> count_tokens(const Files& files, const std::string& prefix, const DatasetIndex& index,
                                         std::int64_t first, std::int64_t end);

/// The fields for which PREFIX_packed_FIELD_document has a file, in order. Empty if the folder cannot be searched.
std::optional<std::vector<std::string>> packed_fields(const Files& files, const std::string& prefix);
std::string packed_prefix(const std::string& prefix, const std::string& field);

}  // namespace trainplan::stored
