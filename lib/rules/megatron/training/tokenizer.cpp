// What each type of tokenizer needs.

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/training_run.hpp"
#include "rules/megatron/training/tokenizer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tokenizer {
namespace {

constexpr std::string_view k_tiktoken = "Megatron-LM:megatron/training/tokenizer/tokenizer.py:CustomTikTokenizer";

struct Input {
  std::string_view type;
  Flag flag;
};

/// The types that only the Ascend stacks have belong to the tokenizer-options feature.
constexpr Input k_inputs[] = {
  {"BertWordPieceLowerCase", flag::vocab_file},
  {"BertWordPieceCase", flag::vocab_file},
  {"GPT2BPETokenizer", flag::vocab_file},
  {"GPT2BPETokenizer", flag::merge_file},
  {"SentencePieceTokenizer", flag::tokenizer_model},
  {"GPTSentencePieceTokenizer", flag::tokenizer_model},
  {"HuggingFaceTokenizer", flag::tokenizer_model},
  {"Llama2Tokenizer", flag::tokenizer_model},
  {"TikTokenizer", flag::tokenizer_model},
  {"TikTokenizer", flag::tiktoken_pattern},
  {"SFTTokenizer", flag::tokenizer_model},
  {"NullTokenizer", flag::vocab_size},
  {"NullMultimodalTokenizer", flag::vocab_size},
};

/// Whether the job builds one of Megatron Core's tokenizers. Releases 0.15 and 0.16 do so for the datasets alone.
bool builds_core_tokenizer(Reader& c) {
  return c.is_since(k_core_only) || (c.is_since(release::megatron(0, 15)) && !c.on(flag::legacy_tokenizer) &&
                                     training_run::builds_gpt_datasets(c));
}

/// Megatron Core downloads the stock BERT and GPT-2 files, and has a default pattern.
bool has_stand_in(Reader& c, Flag input) {
  return c.is_since(k_core_only) &&
         (input == flag::vocab_file || input == flag::merge_file || input == flag::tiktoken_pattern);
}

/// The flag that the user gave. Validation copies the older one into the newer.
TextsFlag special_tokens_flag(const Reader& c) {
  return c.is_given(flag::tokenizer_special_tokens) ? flag::tokenizer_special_tokens : flag::tiktoken_special_tokens;
}

void check_inputs(Context& c) {
  std::vector<Flag> absent;
  std::vector<std::string> names;
  for (const auto& [type, flag] : k_inputs) {
    if (c.is(flag::tokenizer_type, type) && !c.has(flag) && !has_stand_in(c, flag)) {
      training_run::expect_in_input(c, flag);
      absent.push_back(flag);
      names.emplace_back(c.spelling(flag));
    }
  }
  if (absent.empty()) {
    return;
  }
  const std::string_view origin = c.is_given(flag::tokenizer_type) ? "" : ", the default tokenizer,";
  Finding& finding = c.report(flag::tokenizer_type, "{}{} needs {}", c[flag::tokenizer_type], origin,
                              join_prose(names, "and"));
  for (const Flag flag : absent) {
    finding.missing(flag).also(flag).invalidates(flag);
  }
}

void check_tiktoken(Context& c) {
  if (!c.is(flag::tokenizer_type, "TikTokenizer")) {
    return;
  }
  if (c.has(flag::tiktoken_pattern)) {
    c.require_one_of(flag::tokenizer_type, flag::tiktoken_pattern, {"v1", "v2"});
  }
  std::vector<std::string_view> tokens = {"</s>", "<s>", "<unk>"};
  if (builds_core_tokenizer(c)) {
    tokens = {"</s>", "<cls>", "<mask>", "<pad>", "<s>", "<sep>", "<unk>"};
  }
  if (const TextsFlag named = special_tokens_flag(c); c.has(named)) {
    const std::vector<std::string_view> needed = std::exchange(tokens, c[named]);
    std::ranges::sort(tokens);
    if (!std::ranges::includes(tokens, needed) || std::ranges::adjacent_find(tokens) != tokens.end()) {
      c.report(named, "the special tokens must include {}, and must all differ",
               join_prose(std::vector<std::string>(needed.rbegin(), needed.rend()), "and"));
    }
  }
  const Int reserved = c[flag::tiktoken_num_special_tokens];
  if (const Int size = c.value_or(flag::vocab_size, k_default_tiktoken_size);
      reserved < tokens.size() || reserved >= size) {
    c.report(flag::tiktoken_num_special_tokens,
             "the {} places for special tokens must hold the {} named ones and be fewer than the vocabulary of {}",
             reserved, tokens.size(), size);
  }
  if (c.has(flag::tokenizer_model) && !c[flag::tokenizer_model].ends_with(".json")) {
    c.report(flag::tokenizer_model, "TikTokenizer reads only a file whose name ends in .json");
  }
}

constexpr Rule k_type_missing{
  .name = "tokenizer-type-missing",
  .moment = Moment::tokenizer,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 17),
  .when = "when the tokenizer is built",
  .why = "Every job builds a tokenizer, even one with mock data, and this entry script has no default type.",
  .upstream = k_build,
  .bad = "pretrain_vision_classify.py without --tokenizer-type",
  .good = "pretrain_vision_classify.py --tokenizer-type NullTokenizer",
  .check =
    [](Context& c) {
      if (!c.has(flag::tokenizer_type)) {
        c.require_given(flag::tokenizer_type);
      }
    },
};

constexpr Rule k_input_missing{
  .name = "tokenizer-input-missing",
  .moment = Moment::tokenizer,
  .before = release::megatron(0, 17),
  .when = "when the tokenizer is built",
  .why = "Each type of tokenizer is built from its own flags, and ignores those of the other types.",
  .upstream = k_build,
  .bad = "--tokenizer-type Llama2Tokenizer",
  .good = "--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model",
  .check = check_inputs,
};

constexpr Rule k_multimodal_without_flags{
  .name = "multimodal-tokenizer-without-its-flags",
  .moment = Moment::tokenizer,
  .before = release::megatron(0, 17),
  .when = "when the tokenizer is built",
  .why =
    "It reads a prompt format and image tags from flags that only the multimodal example's entry script adds. "
    "Elsewhere Python stops with an AttributeError.",
  .upstream = k_build,
  .bad = "pretrain_gpt.py --tokenizer-type MultimodalTokenizer --tokenizer-model hf",
  .good = "pretrain_gpt.py --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf",
  .check =
    [](Context& c) {
      if (c.is(flag::tokenizer_type, "MultimodalTokenizer") && c.is_entry_given()) {
        training_run::expect_in_input(c, flag::tokenizer_type);
        c.report(flag::tokenizer_type, "MultimodalTokenizer cannot be used with {}", c.entry());
      }
    },
};

constexpr Rule k_tiktoken_invalid{
  .name = "tiktoken-options-invalid",
  .moment = Moment::tokenizer,
  .before = release::megatron(0, 17),
  .when = "when the tokenizer is built",
  .why =
    "TikTokenizer has two built-in patterns, reads a JSON vocabulary, and reserves its first ids for special "
    "tokens, some of which it looks up by name.",
  .upstream = k_tiktoken,
  .bad = "--tokenizer-type TikTokenizer --tokenizer-model vocab.json --tiktoken-pattern v3",
  .good = "--tokenizer-type TikTokenizer --tokenizer-model vocab.json --tiktoken-pattern v2",
  .check = check_tiktoken,
};

constexpr Step k_steps[] = {
  k_type_missing,
  variant_of(k_type_missing,
             {
               .stacks = k_llm,
               .bad = "without --tokenizer-type",
               .good = "--tokenizer-type NullTokenizer",
             }),
  k_input_missing,
  variant_of(k_input_missing, {.since = release::megatron(0, 17), .upstream = k_core_build}),
  k_tiktoken_invalid,
  variant_of(
    k_tiktoken_invalid,
    {.since = release::megatron(0, 17),
     .upstream = "Megatron-LM:megatron/core/tokenizers/text/libraries/tiktoken_tokenizer.py:TikTokenTokenizer.__init__",
     .bad = "--tokenizer-type TikTokenizer --tokenizer-model vocab.json --tiktoken-num-special-tokens 3"}),
  k_multimodal_without_flags,
  variant_of(k_multimodal_without_flags, {.since = release::megatron(0, 17), .upstream = k_core_build}),
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 18),
    .sets = {flag::tokenizer_special_tokens},
    .because = "it is the new name of --tiktoken-special-tokens",
    .apply =
      [](Context& c) {
        if (c.on(flag::tiktoken_special_tokens) && !c.on(flag::tokenizer_special_tokens)) {
          c.set(flag::tokenizer_special_tokens, c.value(flag::tiktoken_special_tokens));
        }
      },
  },
  Rule{
    .name = "tokenizer-type-needs-legacy-tokenizer",
    .moment = Moment::train,
    .during = During::datasets,
    .since = release::megatron(0, 15),
    .before = release::megatron(0, 17),
    .why = "The entry script builds a second tokenizer for its datasets, from Megatron Core's family, which does not "
           "yet have these types.",
    .upstream = "Megatron-LM:megatron/core/tokenizers/text/utils/build_tokenizer.py:build_tokenizer",
    .bad = "--tokenizer-type SFTTokenizer --tokenizer-model hf",
    .good = "--tokenizer-type SFTTokenizer --tokenizer-model hf --legacy-tokenizer",
    .check =
      [](Context& c) {
        if (c.is_one_of(flag::tokenizer_type, {"SFTTokenizer", "NullMultimodalTokenizer"}) &&
            builds_core_tokenizer(c)) {
          c.require_on(flag::tokenizer_type, flag::legacy_tokenizer);
        }
      },
  },
  Rule{
    .name = "special-tokens-with-sentencepiece",
    .moment = Moment::tokenizer,
    .since = release::megatron(0, 16),
    .when = "when the tokenizer is built",
    .why = "A SentencePiece model holds its own special tokens. Megatron adds others only in its legacy mode.",
    .upstream =
      "Megatron-LM:megatron/core/tokenizers/text/libraries/sentencepiece_tokenizer.py:SentencePieceTokenizer.__init__",
    .bad = "--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model --tokenizer-special-tokens x",
    .good = "--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model --tokenizer-special-tokens x "
            "--tokenizer-sentencepiece-legacy",
    .check =
      [](Context& c) {
        if (c.on(flag::tokenizer_special_tokens) && !c.has(flag::tokenizer_metadata) &&
            c.is_one_of(flag::tokenizer_type,
                        {"SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer"}) &&
            builds_core_tokenizer(c)) {
          c.require_on(special_tokens_flag(c), flag::tokenizer_sentencepiece_legacy);
        }
      },
  },
};

const Registration k_registration({.id = feature::tokenizer, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::tokenizer
