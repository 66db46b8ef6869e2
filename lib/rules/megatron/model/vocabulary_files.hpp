#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/files.hpp"

/// Vocabularies, read from the user's files. Each reader throws Error for a file that cannot be read or passes a limit.
/// Nothing in a tokenizer's folder is run, so tokens that only its Python code adds are missed.
namespace trainplan::vocabulary_files {

using Count = std::optional<std::int64_t>;
/// Tokens by their role, such as `eos_token` or `additional_special_tokens`.
using SpecialTokens = std::map<std::string, std::vector<std::string>>;

struct Vocabulary {
  /// Empty if the files are absent, or not of the expected form.
  std::unordered_set<std::string> tokens;
  /// Transformers adds those that are not among the tokens.
  SpecialTokens special;

  /// The first file that its loader refuses, and why.
  std::string damaged_file;
  std::string fault;
  /// That file is tokenizer.json, and a slow tokenizer has other files to load.
  bool spares_slow_tokenizer = false;

  /// `len(tokenizer)`. Any extra ids take the place of its own `additional_special_tokens`.
  Count size(std::int64_t extra_ids = 0) const;
};

/// A JSON object of tokens and their ids, such as GPT-2's vocab.json.
Vocabulary read_json_vocabulary(const Files& files, const std::string& file);
Vocabulary read_sentencepiece(const Files& files, const std::string& file);
Vocabulary read_hugging_face(const Files& files, const std::string& folder);
/// `vocab_size` in the folder's config.json. That is the model's size, which may include padding.
Count read_configured_size(const Files& files, const std::string& folder);

}  // namespace trainplan::vocabulary_files
