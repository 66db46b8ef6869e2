#include "input/stored/blend_file.hpp"

#include <fmt/core.h>

#include <string_view>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/stored/damage.hpp"

namespace trainplan::stored {
namespace {

constexpr std::size_t k_blend_file_bytes = std::size_t{16} << 20;

std::vector<std::string> words_in(std::string_view text, const std::string& file) {
  const std::vector<std::string_view> words = split_words(text);
  if (words.size() > limits::k_words) {
    throw Error(fmt::format("cannot read {}: it has more than the limit of {} words", file, limits::k_words));
  }
  return {words.begin(), words.end()};
}

/// Python opens these files as plain UTF-8, so a byte order mark becomes part of the first word.
std::string encoding_fault(const std::string& bytes, const std::string& file) {
  const Encoding encoding = decode_text(bytes, file).encoding;
  return encoding == Encoding::plain    ? ""
         : encoding == Encoding::binary ? "it is not text"
                                        : fmt::format("it is saved as {}", describe(encoding));
}

}  // namespace

BlendFile read_blend_file(const Files& files, const std::string& file) {
  const std::string bytes = files.read(file, k_blend_file_bytes);
  BlendFile blend{.fault = trim(bytes).empty() ? "it names no dataset" : encoding_fault(bytes, file)};
  if (blend.fault.empty()) {
    blend.words[0] = words_in(bytes, file);
  }
  return blend;
}

BlendFile read_split_blends_file(const Files& files, const std::string& file) {
  constexpr std::string_view k_keys[] = {"train", "valid", "test"};
  const std::string bytes = files.read(file, k_blend_file_bytes);
  BlendFile blends{.fault = encoding_fault(bytes, file)};
  if (!blends.fault.empty()) {
    return blends;
  }
  JsonNode root;
  try {
    root = parse_json(bytes, {}, limits::k_words);
  } catch (const JsonLimitPassed& error) {
    throw Error(fmt::format("cannot read {}: {}", file, error.what()));
  } catch (const Error&) {
    return {.fault = json_damage(bytes)};
  }
  for (std::size_t part = 0; part < blends.words.size(); ++part) {
    const JsonNode* blend = root.find(k_keys[part]);
    if (blend == nullptr) {
      return {.fault = fmt::format("it has no key \"{}\"; a split without data takes null", k_keys[part])};
    }
    blends.words[part] = words_in(blend->text, file);
    for (const JsonNode& word : blend->items) {
      blends.words[part].push_back(word.text);
    }
  }
  return blends;
}

}  // namespace trainplan::stored
