#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.hpp"

/// Sizes of vocabularies, read from the user's files. Each is empty if the files are absent or not of that form.
/// Each throws Error for a file that cannot be read or passes a limit.
/// Nothing in a tokenizer's folder is run, so tokens that only its Python code adds are missed.
namespace trainplan::vocabulary_files {

using Count = std::optional<std::int64_t>;

/// A JSON object of tokens and their ids, such as GPT-2's vocab.json.
Count count_json_vocabulary(const Files& files, const std::string& file);
/// The pieces of a SentencePiece model.
Count count_sentencepiece(const Files& files, const std::string& file);
/// `len(tokenizer)` for a Hugging Face folder: the base vocabulary and the added tokens.
Count count_hugging_face(const Files& files, const std::string& folder);
/// `vocab_size` in the folder's config.json. That is the model's size, which may include padding.
Count read_configured_size(const Files& files, const std::string& folder);

}  // namespace trainplan::vocabulary_files
