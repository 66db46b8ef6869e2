#include "rules/megatron/model/vocabulary_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.hpp"
#include "base/number.hpp"

namespace trainplan::vocabulary_files {
namespace {

/// Twice the largest tokenizer.json in common use.
constexpr std::size_t k_most_bytes = std::size_t{64} << 20;

using Ids = std::vector<std::int64_t>;
/// The keys of the objects, or the positions in the arrays, that lead to a number.
using JsonPath = std::vector<std::string>;
using Collector = void (*)(const JsonPath& path, std::int64_t number, Ids& ids);

/// Streams a file past a collector, because a tokenizer.json is too large to be worth holding as a tree.
class NumberScanner : public nlohmann::json_sax<nlohmann::json> {
public:
  NumberScanner(Collector collect, Ids& ids) : m_collect(collect), m_ids(ids) {}

  bool is_too_deep() const { return m_path.size() > limits::k_nesting_depth; }

  bool null() override { return next_item(); }
  bool boolean(bool /*value*/) override { return next_item(); }
  bool number_integer(number_integer_t value) override { return number(value); }
  bool number_unsigned(number_unsigned_t value) override { return number(static_cast<std::int64_t>(value)); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return number(-1); }
  bool string(string_t& /*value*/) override { return next_item(); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(string_t& name) override {
    m_path.back() = name;
    return true;
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception& /*e*/) override {
    return false;
  }

private:
  bool number(std::int64_t value) {
    m_collect(m_path, value, m_ids);
    return next_item();
  }
  bool enter() {
    m_path.emplace_back("0");
    m_positions.push_back(0);
    return !is_too_deep();
  }
  bool leave() {
    m_path.pop_back();
    m_positions.pop_back();
    return next_item();
  }
  /// In an object, the next key overwrites the position.
  bool next_item() {
    if (!m_path.empty()) {
      m_path.back() = std::to_string(++m_positions.back());
    }
    return true;
  }

  Collector m_collect;
  Ids& m_ids;
  JsonPath m_path;
  std::vector<std::size_t> m_positions;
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

Ids scan(const Files& files, const std::string& file, Collector collect) {
  Ids ids;
  NumberScanner scanner(collect, ids);
  const bool is_whole = nlohmann::json::sax_parse(bytes_of(files, file), &scanner);
  if (scanner.is_too_deep()) {
    refuse(fmt::format("cannot read {}: it nests deeper than the limit of {}", file, limits::k_nesting_depth));
  }
  return is_whole ? ids : Ids();
}

void collect_token_map(const JsonPath& path, std::int64_t number, Ids& ids) {
  if (path.size() == 1) {
    ids.push_back(number);
  }
}

void collect_fast_tokenizer(const JsonPath& path, std::int64_t number, Ids& ids) {
  const bool is_in_vocabulary = path.size() > 2 && path[0] == "model" && path[1] == "vocab";
  if (path.size() == 3 && (is_in_vocabulary || (path[0] == "added_tokens" && path[2] == "id"))) {
    ids.push_back(number);
  } else if (path.size() == 4 && is_in_vocabulary) {
    // A Unigram model lists pairs of a piece and its score, and the position is the id.
    ids.push_back(parse_python_int(path[2]).value_or(-1));
  }
}

void collect_configured_size(const JsonPath& path, std::int64_t number, Ids& ids) {
  if (path == JsonPath{"vocab_size"} || path == JsonPath{"text_config", "vocab_size"}) {
    ids.push_back(number);
  }
}

/// Here the ids are keys, and the file is small.
Ids added_in_config(const Files& files, const std::string& file) {
  const nlohmann::json config = nlohmann::json::parse(bytes_of(files, file, limits::k_file_bytes), nullptr, false);
  Ids ids;
  if (const auto added = config.find("added_tokens_decoder"); added != config.end() && added->is_object()) {
    for (const auto& token : added->items()) {
      ids.push_back(parse_python_int(token.key()).value_or(-1));
    }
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
  return count_distinct(scan(files, file, collect_token_map));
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
  Ids ids = scan(files, folder + "/tokenizer.json", collect_fast_tokenizer);
  if (ids.empty()) {
    ids = scan(files, folder + "/vocab.json", collect_token_map);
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
  for (const Ids& added : {added_in_config(files, folder + "/tokenizer_config.json"),
                           scan(files, folder + "/added_tokens.json", collect_token_map)}) {
    ids.insert(ids.end(), added.begin(), added.end());
  }
  return count_distinct(std::move(ids));
}

Count read_configured_size(const Files& files, const std::string& folder) {
  const Ids sizes = scan(files, folder + "/config.json", collect_configured_size);
  return sizes.empty() || sizes.front() < 1 ? Count() : sizes.front();
}

}  // namespace trainplan::vocabulary_files
