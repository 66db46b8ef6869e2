// What each type of tokenizer needs, and the size of the padded vocabulary.

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/training_run.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tokenizer {
namespace {

constexpr std::string_view k_build = "Megatron-LM:megatron/training/tokenizer/tokenizer.py:build_tokenizer";
constexpr std::string_view k_tiktoken = "Megatron-LM:megatron/training/tokenizer/tokenizer.py:CustomTikTokenizer";
constexpr Int k_default_tiktoken_size = 131'072;
/// Datasets store token ids in 32 bits.
constexpr Int k_largest_token_id = 2'147'483'647;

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
  {"NullTokenizer", flag::vocab_size},
  {"NullMultimodalTokenizer", flag::vocab_size},
};

bool is_null_tokenizer(Reader& c) {
  return c.is_one_of(flag::tokenizer_type, {"NullTokenizer", "NullMultimodalTokenizer"});
}

void check_inputs(Context& c) {
  std::vector<Flag> absent;
  std::vector<std::string> names;
  for (const auto& [type, flag] : k_inputs) {
    if (c.is(flag::tokenizer_type, type) && !c.has(flag)) {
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
  if (c.has(flag::tiktoken_special_tokens)) {
    const std::vector<std::string_view> needed = std::exchange(tokens, c[flag::tiktoken_special_tokens]);
    std::ranges::sort(tokens);
    if (!std::ranges::includes(tokens, needed) || std::ranges::adjacent_find(tokens) != tokens.end()) {
      c.report(flag::tiktoken_special_tokens,
               "the special tokens must include <unk>, <s> and </s>, and must all differ");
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

/// Empty where only the tokenizer's files know it.
std::optional<Int> token_count(Reader& c) {
  if (is_null_tokenizer(c)) {
    // One more token ends a document, until the last of the vocabulary takes that job.
    const bool adds_token = !c.is_since(release::megatron(0, 18)) || !c.is(flag::tokenizer_type, "NullTokenizer");
    return c[flag::vocab_size] + (adds_token ? 1 : 0);
  }
  if (c.is(flag::tokenizer_type, "TikTokenizer")) {
    return c.value_or(flag::vocab_size, k_default_tiktoken_size);
  }
  return c.has(flag::tokenizer_size) ? std::optional(c[flag::tokenizer_size]) : std::nullopt;
}

void pad_vocabulary(Context& c) {
  if (c.has(flag::padded_vocab_size)) {
    c.set(flag::padded_vocabulary, c[flag::padded_vocab_size]);
  } else if (const std::optional<Int> tokens = token_count(c)) {
    const Int unit = c[flag::make_vocab_size_divisible_by] * c[flag::tensor_model_parallel_size];
    // Python's ceil, which rounds the other way for a negative unit.
    c.set(flag::padded_vocabulary, (0 - (0 - *tokens) / unit) * unit);
  }
}

constexpr Rule k_type_missing{
  .name = "tokenizer-type-missing",
  .moment = Moment::tokenizer,
  .stacks = k_megatron | k_mindspeed,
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

constexpr Step k_steps[] = {
  k_type_missing,
  variant_of(k_type_missing,
             {
               .stacks = k_llm,
               .bad = "without --tokenizer-type",
               .good = "--tokenizer-type NullTokenizer",
             }),
  Rule{
    .name = "tokenizer-input-missing",
    .moment = Moment::tokenizer,
    .when = "when the tokenizer is built",
    .why = "Each type of tokenizer is built from its own flags, and ignores those of the other types.",
    .upstream = k_build,
    .bad = "--tokenizer-type Llama2Tokenizer",
    .good = "--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model",
    .check = check_inputs,
  },
  Rule{
    .name = "tiktoken-options-invalid",
    .moment = Moment::tokenizer,
    .when = "when the tokenizer is built",
    .why = "TikTokenizer has two built-in patterns, reads a JSON vocabulary, and reserves its first ids for special "
           "tokens, three of which it looks up by name.",
    .upstream = k_tiktoken,
    .bad = "--tokenizer-type TikTokenizer --tokenizer-model vocab.json --tiktoken-pattern v3",
    .good = "--tokenizer-type TikTokenizer --tokenizer-model vocab.json --tiktoken-pattern v2",
    .check = check_tiktoken,
  },
  Rule{
    .name = "multimodal-tokenizer-without-its-flags",
    .moment = Moment::tokenizer,
    .when = "when the tokenizer is built",
    .why = "It reads a prompt format and image tags from flags that only the multimodal example's entry script adds. "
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
  },
  Rule{
    .name = "vocabulary-size-invalid",
    .moment = Moment::tokenizer,
    .when = "when the tokenizer is built",
    .why = "The embedding has one row for each token, rounded up to a multiple of --make-vocab-size-divisible-by times "
           "TP. A multiple of 1 switches the padding off.",
    .upstream = "Megatron-LM:megatron/training/tokenizer/tokenizer.py:_vocab_size_with_padding",
    .bad = "--make-vocab-size-divisible-by 0",
    .good = "--make-vocab-size-divisible-by 1",
    .check =
      [](Context& c) {
        if (c.has(flag::padded_vocab_size)) {
          if (c[flag::padded_vocab_size] < 1) {
            c.report(flag::padded_vocab_size, "{} leaves no room for any token", c.shown(flag::padded_vocab_size))
              .invalidates(flag::padded_vocab_size);
          }
        } else if (c[flag::make_vocab_size_divisible_by] == 0) {
          c.report(flag::make_vocab_size_divisible_by, "the vocabulary cannot be padded to a multiple of 0")
            .fix(flag::make_vocab_size_divisible_by, 1)
            .invalidates(flag::make_vocab_size_divisible_by);
        } else if (is_null_tokenizer(c) && (c[flag::vocab_size] < 0 || c[flag::vocab_size] > k_largest_token_id)) {
          c.report(flag::vocab_size, "{} is not between 0 and {}", c.shown(flag::vocab_size), k_largest_token_id)
            .invalidates(flag::vocab_size);
        }
      },
  },
  Rewrite{
    .moment = Moment::tokenizer,
    .sets = {flag::padded_vocabulary},
    .because = "the vocabulary is padded to a multiple of --make-vocab-size-divisible-by times TP",
    .apply = pad_vocabulary,
  },
  Rule{
    .name = "padded-vocabulary-below-tokenizer",
    .severity = Severity::warning,
    .moment = Moment::tokenizer,
    .stacks = k_llm,
    .why = "--padded-vocab-size is taken as it is, so the tokenizer's last ids have no row in the embedding. "
           "NullTokenizer has one token more than --vocab-size, to end documents.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/tokenizer/tokenizer.py:build_tokenizer",
    .bad = "--padded-vocab-size 32000",
    .good = "--padded-vocab-size 32128",
    .check =
      [](Context& c) {
        if (!c.has(flag::padded_vocab_size)) {
          return;
        }
        if (const std::optional<Int> tokens = token_count(c); tokens && *tokens > c[flag::padded_vocab_size]) {
          c.report(flag::padded_vocab_size, "the embedding has {} rows, but the tokenizer has {} tokens",
                   c[flag::padded_vocab_size], *tokens)
            .fix_by_removing(flag::padded_vocab_size);
        }
      },
  },
};

const Registration k_registration({.id = feature::tokenizer, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::tokenizer
