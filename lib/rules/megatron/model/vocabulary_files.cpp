#include "rules/megatron/model/vocabulary_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/number.hpp"

namespace trainplan::vocabulary_files {
namespace {

/// Twice the largest tokenizer.json in common use.
constexpr std::size_t k_most_bytes = std::size_t{64} << 20;
/// A Unigram model has three values for each piece.
constexpr std::size_t k_most_values = 1'000'000;

using Ids = std::vector<std::int64_t>;

/// To pass over a file that is there would give a wrong count, or the size in config.json in its place.
[[noreturn]] void refuse(std::string_view fault) {
  throw Error(fmt::format("{}; pass --tokenizer-size N, so that it need not be read", fault));
}

/// Empty if the file is absent.
std::string bytes_of(const Files& files, const std::string& file, std::size_t most_bytes = k_most_bytes) {
  try {
    return files.is_regular_file(file) ? files.read(file, most_bytes) : "";
  } catch (const Error& error) {
    refuse(error.what());
  }
}

/// Null if the file is absent or is no JSON.
JsonNode json_in(const Files& files, const std::string& file, std::size_t most_bytes = k_most_bytes) {
  constexpr std::string_view k_unread[] = {"model.merges"};
  const std::string bytes = bytes_of(files, file, most_bytes);
  try {
    return parse_json(bytes, k_unread, k_most_values);
  } catch (const JsonLimitPassed& error) {
    refuse(fmt::format("cannot read {}: {}", file, error.what()));
  } catch (const Error&) {
    return {};
  }
}

/// Negative for what is no id.
std::int64_t id_in(std::string_view digits) {
  return parse_python_int(digits).value_or(-1);
}

/// An object maps each token to its id. A Unigram model lists its pieces, and the position is the id.
void add_vocabulary(const JsonNode& vocabulary, Ids& ids) {
  for (const JsonNode& token : vocabulary.items) {
    if (token.kind == JsonNode::Kind::number) {
      ids.push_back(id_in(token.text));
    } else if (vocabulary.kind == JsonNode::Kind::array) {
      ids.push_back(&token - vocabulary.items.data());
    }
  }
}

Ids ids_in_fast_tokenizer(const JsonNode& tokenizer) {
  Ids ids;
  add_vocabulary(tokenizer.at("model").at("vocab"), ids);
  for (const JsonNode& token : tokenizer.at("added_tokens").items) {
    ids.push_back(id_in(token.at("id").text));
  }
  return ids;
}

Count count_distinct(Ids ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids.empty() || ids.front() < 0 ? Count() : Count(ids.size());
}

std::optional<std::uint64_t> pop_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) {
      return value;
    }
  }
  return std::nullopt;
}

}  // namespace

Count count_json_vocabulary(const Files& files, const std::string& file) {
  Ids ids;
  add_vocabulary(json_in(files, file), ids);
  return count_distinct(std::move(ids));
}

Count count_sentencepiece(const Files& files, const std::string& file) {
  // The file is a protocol buffer whose fields are all length-prefixed. Field 1 is repeated for each piece.
  constexpr std::uint64_t k_length_prefixed = 2;
  const std::string bytes = bytes_of(files, file);
  std::int64_t pieces = 0;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::optional<std::uint64_t> tag = pop_varint(rest);
    const std::optional<std::uint64_t> length = pop_varint(rest);
    if (!tag || !length || *tag % 8 != k_length_prefixed || *length > rest.size()) {
      return std::nullopt;
    }
    rest.remove_prefix(*length);
    pieces += *tag / 8 == 1 ? 1 : 0;
  }
  return pieces == 0 ? Count() : pieces;
}

Count count_hugging_face(const Files& files, const std::string& folder) {
  Ids ids = ids_in_fast_tokenizer(json_in(files, folder + "/tokenizer.json"));
  if (ids.empty()) {
    add_vocabulary(json_in(files, folder + "/vocab.json"), ids);
  }
  if (ids.empty()) {
    const std::int64_t pieces = count_sentencepiece(files, folder + "/tokenizer.model").value_or(0);
    for (std::int64_t id = 0; id < pieces; ++id) {
      ids.push_back(id);
    }
  }
  if (ids.empty()) {
    return std::nullopt;
  }
  const JsonNode config = json_in(files, folder + "/tokenizer_config.json", limits::k_file_bytes);
  for (const JsonNode& token : config.at("added_tokens_decoder").items) {
    ids.push_back(id_in(token.key));
  }
  add_vocabulary(json_in(files, folder + "/added_tokens.json"), ids);
  return count_distinct(std::move(ids));
}

Count read_configured_size(const Files& files, const std::string& folder) {
  const JsonNode config = json_in(files, folder + "/config.json");
  const JsonNode& model = config.at("vocab_size").is_null() ? config.at("text_config") : config;
  const std::int64_t size = id_in(model.at("vocab_size").text);
  return size < 1 ? Count() : size;
}

}  // namespace trainplan::vocabulary_files
