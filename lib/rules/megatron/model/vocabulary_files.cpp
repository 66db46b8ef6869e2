#include "rules/megatron/model/vocabulary_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/stored/damage.hpp"

namespace trainplan::vocabulary_files {
namespace {

/// Twice the largest tokenizer.json in common use.
constexpr std::size_t k_most_bytes = std::size_t{64} << 20;
/// A Unigram model has three values for each piece.
constexpr std::size_t k_most_values = 1'000'000;

constexpr std::string_view k_additional = "additional_special_tokens";

/// The special tokens that a tokenizer class has where its folder is silent.
struct ClassDefaults {
  /// Its names, and then the model types that choose it.
  std::string_view names;
  /// Pairs of a role and a token.
  std::string_view tokens;
};

constexpr ClassDefaults k_class_defaults[] = {
  {"LlamaTokenizer LlamaTokenizerFast llama mistral mixtral deepseek_v2 deepseek_v3",
   "unk_token <unk> bos_token <s> eos_token </s>"},
  {"Qwen2Tokenizer Qwen2TokenizerFast qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next",
   "unk_token <|endoftext|> eos_token <|endoftext|> pad_token <|endoftext|>"},
  {"GPT2Tokenizer GPT2TokenizerFast GPTNeoXTokenizer GPTNeoXTokenizerFast gpt2 gpt_neox",
   "unk_token <|endoftext|> bos_token <|endoftext|> eos_token <|endoftext|>"},
  {"GemmaTokenizer GemmaTokenizerFast gemma gemma2", "unk_token <unk> bos_token <bos> eos_token <eos> pad_token <pad>"},
};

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

void note_damage(Vocabulary& vocabulary, const std::string& file, std::string fault) {
  if (vocabulary.fault.empty() && !fault.empty()) {
    vocabulary.damaged_file = file;
    vocabulary.fault = std::move(fault);
  }
}

/// Null if the file is absent or is no JSON. An empty file is taken for a stand-in.
JsonNode json_in(const Files& files, const std::string& file, Vocabulary& vocabulary,
                 std::size_t most_bytes = k_most_bytes) {
  constexpr std::string_view k_unread[] = {"model.merges"};
  const std::string bytes = bytes_of(files, file, most_bytes);
  try {
    return bytes.empty() ? JsonNode() : parse_json(bytes, k_unread, k_most_values);
  } catch (const JsonLimitPassed& error) {
    refuse(fmt::format("cannot read {}: {}", file, error.what()));
  } catch (const Error&) {
    note_damage(vocabulary, file, stored::json_damage(bytes));
    return {};
  }
}

/// Negative for what is no id.
std::int64_t id_in(std::string_view digits) {
  return parse_python_int(digits).value_or(-1);
}

/// An object maps each token to its id. A Unigram model lists each with its score.
void add_tokens(const JsonNode& tokens, Vocabulary& vocabulary) {
  for (const JsonNode& token : tokens.items) {
    if (tokens.kind == JsonNode::Kind::array && !token.items.empty()) {
      vocabulary.tokens.insert(token.items.front().text);
    } else if (id_in(token.text) >= 0) {
      vocabulary.tokens.insert(token.key);
    }
  }
}

/// A token is written as its text, or as an object with that and its options.
const std::string& content_of(const JsonNode& token) {
  return token.kind == JsonNode::Kind::object ? token.at("content").text : token.text;
}

/// Transformers goes by a token's text, and gives a new one the next id. The stated id counts only where there is none.
void add_added_token(const JsonNode& token, std::string_view id, std::int64_t base_size, Vocabulary& vocabulary) {
  if (!content_of(token).empty()) {
    vocabulary.tokens.insert(content_of(token));
  } else if (id_in(id) >= base_size) {
    vocabulary.tokens.insert(fmt::format("<token {}>", id));
  }
}

/// A later file replaces a role's token, also by null, but only lengthens the lists.
void add_special_tokens(const JsonNode& roles, SpecialTokens& special) {
  for (const JsonNode& role : roles.items) {
    if (role.key == k_additional || role.key == "extra_special_tokens") {
      for (const JsonNode& token : role.items) {
        special[role.key].push_back(content_of(token));
      }
    } else if (is_one_of(role.key, "bos_token eos_token unk_token sep_token pad_token cls_token mask_token")) {
      special[role.key] = {content_of(role)};
    }
  }
}

SpecialTokens defaults_of(std::string_view class_or_type) {
  SpecialTokens special;
  for (const ClassDefaults& row : k_class_defaults) {
    const std::vector<std::string_view> words = split_words(is_one_of(class_or_type, row.names) ? row.tokens : "");
    for (std::size_t index = 0; index < words.size(); index += 2) {
      special[std::string(words[index])] = {std::string(words[index + 1])};
    }
  }
  return special;
}

JsonNode model_config_in(const Files& files, const std::string& folder) {
  Vocabulary unused;
  return json_in(files, folder + "/config.json", unused);
}

std::string class_or_type_of(const Files& files, const std::string& folder, const JsonNode& config) {
  if (!config.at("tokenizer_class").is_null()) {
    return config.at("tokenizer_class").text;
  }
  const JsonNode model = model_config_in(files, folder);
  return model.at(model.at("tokenizer_class").is_null() ? "model_type" : "tokenizer_class").text;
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

struct Field {
  std::uint64_t number;
  std::string_view content;
};

/// The next field of a protocol buffer. Empty unless it is one that has a length, and is whole.
std::optional<Field> pop_field(std::string_view& bytes) {
  constexpr std::uint64_t k_length_prefixed = 2;
  const std::optional<std::uint64_t> tag = pop_varint(bytes);
  const std::optional<std::uint64_t> length = pop_varint(bytes);
  if (!tag || !length || *tag % 8 != k_length_prefixed || *length > bytes.size()) {
    return std::nullopt;
  }
  const Field field{*tag / 8, bytes.substr(0, *length)};
  bytes.remove_prefix(*length);
  return field;
}

/// Field 1 of the model is repeated for each piece, and that starts with its text. False for any other file.
bool add_pieces(std::string_view model, const std::string& file, Vocabulary& vocabulary) {
  while (!model.empty()) {
    const std::optional<Field> field = pop_field(model);
    if (!field) {
      vocabulary.tokens.clear();
      return false;
    }
    if (std::string_view piece = field->content; field->number == 1) {
      vocabulary.tokens.emplace(pop_field(piece).value_or(*field).content);
    }
    if (vocabulary.tokens.size() > k_most_values) {
      refuse(fmt::format("cannot read {}: it has more than the limit of {} pieces", file, k_most_values));
    }
  }
  return true;
}

/// The vocabulary of a folder that has no tokenizer.json.
void add_slow_tokens(const Files& files, const std::string& folder, Vocabulary& vocabulary) {
  add_tokens(json_in(files, folder + "/vocab.json", vocabulary), vocabulary);
  if (vocabulary.tokens.empty()) {
    const std::string file = folder + "/tokenizer.model";
    // A file of this name may also have tiktoken's format.
    if (const std::string bytes = bytes_of(files, file);
        !add_pieces(bytes, file, vocabulary) && stored::is_lfs_pointer(bytes)) {
      note_damage(vocabulary, file, std::string(stored::k_lfs_pointer));
    }
  }
}

}  // namespace

Count Vocabulary::size(std::int64_t extra_ids) const {
  SpecialTokens given;
  for (std::int64_t id = 0; id < extra_ids; ++id) {
    given[std::string(k_additional)].push_back(fmt::format("<extra_id_{}>", id));
  }
  given.insert(special.begin(), special.end());
  std::unordered_set<std::string_view> added;
  for (const auto& [role, names] : given) {
    for (const std::string& name : names) {
      if (!name.empty() && !tokens.contains(name)) {
        added.insert(name);
      }
    }
  }
  return tokens.empty() ? Count() : Count(tokens.size() + added.size());
}

Vocabulary read_json_vocabulary(const Files& files, const std::string& file) {
  Vocabulary vocabulary;
  add_tokens(json_in(files, file, vocabulary), vocabulary);
  return vocabulary;
}

Vocabulary read_sentencepiece(const Files& files, const std::string& file) {
  Vocabulary vocabulary;
  if (const std::string bytes = bytes_of(files, file); !add_pieces(bytes, file, vocabulary)) {
    note_damage(vocabulary, file,
                std::string(stored::is_lfs_pointer(bytes) ? stored::k_lfs_pointer
                                                          : "it is cut short, or is no SentencePiece model"));
  }
  return vocabulary;
}

Vocabulary read_hugging_face(const Files& files, const std::string& folder) {
  Vocabulary vocabulary;
  const JsonNode config = json_in(files, folder + "/tokenizer_config.json", vocabulary, limits::k_file_bytes);
  const JsonNode fast = json_in(files, folder + "/tokenizer.json", vocabulary);
  add_tokens(fast.at("model").at("vocab"), vocabulary);
  if (vocabulary.tokens.empty()) {
    add_slow_tokens(files, folder, vocabulary);
    vocabulary.spares_slow_tokenizer = vocabulary.damaged_file.ends_with("/tokenizer.json") &&
                                       !vocabulary.tokens.empty();
  }
  if (vocabulary.tokens.empty()) {
    return vocabulary;
  }
  const std::int64_t base_size = std::ssize(vocabulary.tokens);
  for (const JsonNode& token : fast.at("added_tokens").items) {
    add_added_token(token, token.at("id").text, base_size, vocabulary);
  }
  vocabulary.special = defaults_of(class_or_type_of(files, folder, config));
  add_special_tokens(config, vocabulary.special);
  // The two older files are read only where this key is absent.
  if (const JsonNode* added = config.find("added_tokens_decoder")) {
    for (const JsonNode& token : added->items) {
      add_added_token(token, token.key, base_size, vocabulary);
    }
  } else {
    add_special_tokens(json_in(files, folder + "/special_tokens_map.json", vocabulary, limits::k_file_bytes),
                       vocabulary.special);
    add_tokens(json_in(files, folder + "/added_tokens.json", vocabulary), vocabulary);
  }
  return vocabulary;
}

Count read_configured_size(const Files& files, const std::string& folder) {
  const JsonNode config = model_config_in(files, folder);
  const JsonNode& model = config.at("vocab_size").is_null() ? config.at("text_config") : config;
  const std::int64_t size = id_in(model.at("vocab_size").text);
  return size < 1 ? Count() : size;
}

}  // namespace trainplan::vocabulary_files
