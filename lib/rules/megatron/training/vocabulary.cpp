// The number of rows in the embedding.

#include "rules/megatron/training/vocabulary.hpp"

#include <optional>

#include "engine/context.hpp"
#include "job/training_run.hpp"
#include "rules/megatron/training/tokenizer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::vocabulary {
namespace {

using tokenizer::k_core_build;
using tokenizer::k_default_tiktoken_size;

/// Datasets store token ids in 32 bits.
constexpr Int k_largest_token_id = 2'147'483'647;

bool is_null_tokenizer(Reader& c) {
  return c.is_one_of(flag::tokenizer_type, {"NullTokenizer", "NullMultimodalTokenizer"});
}

}  // namespace

std::optional<Int> token_count(Reader& c) {
  // A fork has tokenizers of its own, and a trainer may pick one itself. The launch's own figure is then the best.
  if (!c.is_known(flag::tokenizer_type) && !c.foreign_flags().empty()) {
    return c.has(flag::tokenizer_size) ? c[flag::tokenizer_size]
           : c.has(flag::vocab_size)   ? std::optional(c[flag::vocab_size])
                                       : std::nullopt;
  }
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

namespace {

/// With --no-pad-vocab-size the tokenizer sizes nothing. From Megatron-LM 0.19 the model pads --vocab-size instead.
std::optional<Int> stated_count(Reader& c) {
  return c.is_since(release::megatron(0, 19)) && c.has(flag::vocab_size) ? std::optional(c[flag::vocab_size])
                                                                         : std::nullopt;
}

void check_rows(Context& c) {
  if (!c.has(flag::padded_vocab_size)) {
    return;
  }
  if (const std::optional<Int> tokens = token_count(c); tokens && *tokens > c[flag::padded_vocab_size]) {
    c.report(flag::padded_vocab_size, "the embedding has {} rows, but the tokenizer has {} tokens",
             c[flag::padded_vocab_size], *tokens)
      .fix_by_removing(flag::padded_vocab_size);
  }
}

void check_size_is_set(Context& c) {
  if (!c.on(flag::pad_vocab_size) && !c.has(flag::padded_vocab_size) && training_run::pretrains_on_text(c) &&
      (!stated_count(c) || runs(c, During::training))) {
    training_run::expect_in_input(c, flag::padded_vocab_size);
    c.report(flag::pad_vocab_size, "--no-pad-vocab-size needs --padded-vocab-size")
      .missing(flag::padded_vocab_size)
      .fix_by_removing(flag::pad_vocab_size);
  }
}

void pad_vocabulary(Context& c) {
  if (c.has(flag::padded_vocab_size)) {
    c.set(flag::padded_vocabulary, c[flag::padded_vocab_size]);
  } else if (const std::optional<Int> tokens = c.on(flag::pad_vocab_size) ? token_count(c) : stated_count(c)) {
    const Int unit = c[flag::make_vocab_size_divisible_by] * c[flag::tensor_model_parallel_size];
    // Python's ceil, which rounds the other way for a negative unit.
    c.set(flag::padded_vocabulary, (0 - (0 - *tokens) / unit) * unit);
  }
}

constexpr Rule k_size_invalid{
  .name = "vocabulary-size-invalid",
  .moment = Moment::tokenizer,
  .before = release::megatron(0, 17),
  .when = "when the tokenizer is built",
  .why =
    "The embedding has one row for each token, rounded up to a multiple of --make-vocab-size-divisible-by times "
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
      } else if (const Int least = c.is_since(tokenizer::k_core_only) ? 1 : 0;
                 is_null_tokenizer(c) && (c[flag::vocab_size] < least || c[flag::vocab_size] > k_largest_token_id)) {
        c.report(flag::vocab_size, "{} is not between {} and {}", c.shown(flag::vocab_size), least, k_largest_token_id)
          .invalidates(flag::vocab_size);
      }
    },
};

constexpr Rule k_below_tokenizer{
  .name = "padded-vocabulary-below-tokenizer",
  .severity = Severity::warning,
  .moment = Moment::tokenizer,
  .stacks = k_llm,
  .why =
    "--padded-vocab-size is taken as it is, so the tokenizer's last ids have no row in the embedding. "
    "NullTokenizer has one token more than --vocab-size, to end documents.",
  .upstream = "MindSpeed-LLM:mindspeed_llm/training/tokenizer/tokenizer.py:build_tokenizer",
  .bad = "--padded-vocab-size 32000",
  .good = "--padded-vocab-size 32128",
  .check = check_rows,
};

constexpr Step k_steps[] = {
  k_size_invalid,
  variant_of(k_size_invalid, {.since = release::megatron(0, 17), .upstream = k_core_build}),
  Rewrite{
    .moment = Moment::tokenizer,
    .sets = {flag::padded_vocabulary},
    .because = "the vocabulary is padded to a multiple of --make-vocab-size-divisible-by times TP",
    .apply = pad_vocabulary,
  },
  k_below_tokenizer,
  variant_of(k_below_tokenizer,
             {.since = release::megatron(0, 14), .before = release::megatron(0, 17), .upstream = tokenizer::k_build}),
  variant_of(k_below_tokenizer,
             {.since = release::megatron(0, 17),
              .why = "--padded-vocab-size is taken as it is, so the tokenizer's last ids have no row in the embedding.",
              .upstream = k_core_build,
              .bad = "--padded-vocab-size 31744"}),
  Rule{
    .name = "vocabulary-size-unset",
    .moment = Moment::model,
    .since = release::megatron(0, 18),
    .before = release::megatron(0, 19),
    .why = "The flag stops the tokenizer from sizing the embedding, and nothing else sizes it.",
    .upstream = "Megatron-LM:gpt_builders.py:gpt_builder",
    .bad = "--no-pad-vocab-size",
    .good = "--no-pad-vocab-size --padded-vocab-size 32000",
    .check = check_size_is_set,
  },
  Rule{
    .name = "vocabulary-size-unset",
    .moment = Moment::train,
    .since = release::megatron(0, 19),
    .when = "after the first step, or sooner without --vocab-size",
    .why = "The flag stops the tokenizer from sizing the embedding. The model then pads --vocab-size by itself, but "
           "the count of operations finds no size.",
    .upstream = "Megatron-LM:megatron/training/training.py:num_floating_point_operations",
    .bad = "--no-pad-vocab-size",
    .good = "--no-pad-vocab-size --padded-vocab-size 32000",
    .check = check_size_is_set,
  },
};

const Registration k_registration(part::vocabulary, k_steps);

}  // namespace
}  // namespace trainplan::features::vocabulary
