#include "rules/megatron/model/vocabulary_files.hpp"

#include <doctest/doctest.h>

#include "base/error.hpp"
#include "engine/reader.hpp"
#include "flags/handles.hpp"
#include "input/reading.hpp"
#include "support/example.hpp"

namespace trainplan::vocabulary_files_test {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

/// Three pieces, and then another field.
constexpr const char* k_sentencepiece = "\n\x01x\n\x02yz\n\x01w\x12\x01t";

/// The size that a job gets from a Hugging Face folder with these files, or -1.
std::int64_t size_from(const Files& files, bool checks_paths = true, const std::string& flags = "") {
  const testing::ScratchFolder folder;
  for (const auto& [name, content] : files) {
    folder.write(name, content);
  }
  const testing::Example example = testing::check_example(
    flags.empty() ? "megatron" : "mindspeed-llm",
    flags.empty() ? "--tokenizer-type HuggingFaceTokenizer --tokenizer-model " + folder.path()
                  : flags + " --tokenizer-type PretrainedFromHF --tokenizer-name-or-path " + folder.path(),
    {.checks_paths = checks_paths});
  return Reader(example.checked.resolution).value_or(flag::tokenizer_size, -1).value();
}

TEST_CASE("the vocabulary's size is read from a Hugging Face folder") {
  const std::string pairs =
    R"({"added_tokens": [{"id": 1}, {"id": 3}], "model": {"vocab": {"a": 0, "b": 1, "id": 2}}})";
  const std::string config = R"({"vision_config": {"vocab_size": 5}, "vocab_size": 128})";
  CHECK(size_from({{"tokenizer.json", pairs}, {"config.json", config}}) == 4);
  CHECK(size_from({{"tokenizer.json", R"({"model": {"vocab": [["a", 0], ["b", -1.5], ["c", -2]]}})"}}) == 3);
  const std::string merges =
    R"({"model": {"merges": [["a", "b"]], "vocab": {"a": 0}, "merges": []}, "added_tokens": [{"id": 1}]})";
  CHECK(size_from({{"tokenizer.json", merges}}) == 2);
  CHECK(size_from({{"vocab.json", R"({"a": 0, "b": 1})"},
                   {"tokenizer_config.json", R"({"added_tokens_decoder": {"1": {}, "2": {}}})"}}) == 3);
  CHECK(size_from({{"tokenizer.model", k_sentencepiece}, {"added_tokens.json", R"({"<pad>": 3})"}}) == 4);
  CHECK(size_from({{"config.json", config}}) == 128);
  CHECK(size_from({{"tokenizer.json", pairs}}, false) == -1);
}

TEST_CASE("special tokens count once, whichever file or flag names them") {
  const Files::value_type fast{"tokenizer.json", R"({"model": {"vocab": {"a": 0, "<extra_id_0>": 1}},
                                                    "added_tokens": [{"id": 7, "content": "<e>"}]})"};
  const auto size_with = [&](const std::string& config, const std::string& flags = "") {
    return size_from({fast, {"tokenizer_config.json", config}, {"special_tokens_map.json", R"({"sep_token": "<m>"})"}},
                     true, flags);
  };
  CHECK(size_with("{}") == 4);
  CHECK(size_with(R"({"added_tokens_decoder": {"9": {"content": "<e>"}}})") == 3);
  CHECK(size_with(R"({"eos_token": "<e>", "bos_token": {"content": "<b>"}, "pad_token": "<b>", "sep_token": "<x>"})") ==
        5);
  CHECK(size_with(R"({"tokenizer_class": "LlamaTokenizerFast", "unk_token": null})") == 6);
  CHECK(size_with(R"({"additional_special_tokens": ["<x>", "<y>", "a"]})") == 6);
  CHECK(size_with(R"({"additional_special_tokens": ["<x>", "<y>"]})", "--vocab-extra-ids 2") == 5);
}

TEST_CASE("a tokenizer file past a limit is refused") {
  const Files past_limits = {{"tokenizer.json", std::string((64U << 20U) + 1, ' ')},
                             {"tokenizer.json", std::string(100'000, '[')},
                             {"tokenizer_config.json", std::string((4U << 20U) + 1, ' ')}};
  for (const auto& file : past_limits) {
    CHECK_THROWS_WITH_AS(size_from({{"vocab.json", R"({"a": 0})"}, file}), doctest::Contains("pass --tokenizer-size N"),
                         Error);
  }
}

TEST_CASE("damaged tokenizer files give no size") {
  CHECK(size_from({}) == -1);
  CHECK(size_from({{"tokenizer.json", R"({"model": {"vocab": {"a": 0, "b": 1)"}}) == -1);
  CHECK(size_from({{"vocab.json", R"({"a": 0.5})"}}) == -1);
  CHECK(size_from({{"tokenizer.model", "\n\x7Fshort"}}) == -1);
  CHECK(size_from({{"tokenizer.model", "version https://git-lfs.github.com/spec/v1\n"}}) == -1);
  CHECK(size_from({{"config.json", R"({"vocab_size": -3})"}}) == -1);
}

}  // namespace
}  // namespace trainplan::vocabulary_files_test
