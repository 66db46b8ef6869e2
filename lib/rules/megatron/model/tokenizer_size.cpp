// With --check-paths: the number of tokens, from the tokenizer's files.

#include "base/dependencies.hpp"
#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "rules/megatron/model/vocabulary_files.hpp"
#include "rules/megatron/training/tokenizer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tokenizer_size {
namespace {

using vocabulary_files::Count;
using vocabulary_files::Vocabulary;

/// A path that cannot be seen leaves the size open, as it is without --check-paths.
bool names_path(Reader& c, TextFlag path) {
  return c.is_known(path) && c.on(path);
}

bool wants_size(Reader& c) {
  // Megatron Core's tokenizers add the special tokens that their files lack.
  const bool may_grow = c.is_since(release::megatron(0, 17)) && c.is_set(flag::tokenizer_special_tokens);
  return c.checks_paths() && !c.has(flag::tokenizer_size) && c.is_known(flag::tokenizer_type) && !may_grow;
}

std::optional<std::string_view> hugging_face_folder(Reader& c) {
  const TextFlag folder = c.is(flag::tokenizer_type, "PretrainedFromHF") ? flag::tokenizer_name_or_path
                                                                         : flag::tokenizer_model;
  if (c.is_one_of(flag::tokenizer_type, {"PretrainedFromHF", "HuggingFaceTokenizer"}) && names_path(c, folder)) {
    return c[folder];
  }
  return std::nullopt;
}

/// Null for a tokenizer whose files are not read. They are large, and trying a fix runs every step again.
std::shared_ptr<const Vocabulary> vocabulary_of(Reader& c) {
  const auto read_once = [&](auto* read, std::string_view path) {
    return remembered(read, c.files(), std::string(path));
  };
  if (c.is(flag::tokenizer_type, "GPT2BPETokenizer") && names_path(c, flag::vocab_file)) {
    return read_once(vocabulary_files::read_json_vocabulary, c[flag::vocab_file]);
  }
  if (c.is_one_of(flag::tokenizer_type, {"Llama2Tokenizer", "GPTSentencePieceTokenizer"}) &&
      names_path(c, flag::tokenizer_model)) {
    return read_once(vocabulary_files::read_sentencepiece, c[flag::tokenizer_model]);
  }
  const std::optional<std::string_view> folder = hugging_face_folder(c);
  return folder ? read_once(vocabulary_files::read_hugging_face, *folder) : nullptr;
}

Int extra_ids(Reader& c) {
  const Int count = c.is(flag::tokenizer_type, "PretrainedFromHF") ? c[flag::vocab_extra_ids] : 0;
  if (count > limits::k_list_items) {
    throw Undecided{"--tokenizer-size N"};
  }
  return count;
}

void set_size(Context& c, Count count) {
  if (count) {
    c.set(flag::tokenizer_size, *count);
  }
}

void check_files(Context& c) {
  const auto vocabulary = wants_size(c) ? vocabulary_of(c) : nullptr;
  if (!vocabulary || vocabulary->fault.empty()) {
    return;
  }
  // The flag's name says the opposite of its value. Whether Megatron Core asks for a fast one differs by release.
  if (vocabulary->spares_slow_tokenizer &&
      !(c.is(flag::tokenizer_type, "PretrainedFromHF") && c.on(flag::tokenizer_not_use_fast))) {
    return;
  }
  const TextFlag path = c.is(flag::tokenizer_type, "PretrainedFromHF")   ? flag::tokenizer_name_or_path
                        : c.is(flag::tokenizer_type, "GPT2BPETokenizer") ? flag::vocab_file
                                                                         : flag::tokenizer_model;
  c.report(path, "{} cannot be loaded: {}", stored::shown_path(vocabulary->damaged_file), vocabulary->fault);
}

constexpr Rule k_file_damaged{
  .name = "tokenizer-file-damaged",
  .moment = Moment::tokenizer,
  .before = release::megatron(0, 17),
  .when = "when the tokenizer is built",
  .why =
    "Every rank parses the tokenizer's files. A download may have stopped halfway, or a clone may have left Git "
    "LFS pointers in their place. This is checked only with --check-paths.",
  .upstream = tokenizer::k_build,
  .bad = "--tokenizer-type Llama2Tokenizer --tokenizer-model pointer.model",
  .good = "--mock-data",
  .check = check_files,
};

constexpr Step k_steps[] = {
  k_file_damaged,
  variant_of(k_file_damaged, {.since = release::megatron(0, 17), .upstream = tokenizer::k_core_build}),
  Rewrite{
    .moment = Moment::tokenizer,
    .sets = {flag::tokenizer_size},
    .because = "the tokenizer's files hold that many tokens",
    .apply =
      [](Context& c) {
        if (const auto vocabulary = wants_size(c) ? vocabulary_of(c) : nullptr) {
          set_size(c, vocabulary->size(extra_ids(c).value()));
        }
      },
  },
  Rewrite{
    .moment = Moment::tokenizer,
    .sets = {flag::tokenizer_size},
    .because = "the model's config.json says so; the tokenizer itself could not be read, and may be a little smaller",
    .apply =
      [](Context& c) {
        if (const auto folder = wants_size(c) ? hugging_face_folder(c) : std::nullopt) {
          set_size(c, *remembered(vocabulary_files::read_configured_size, c.files(), std::string(*folder)));
        }
      },
  },
};

const Registration k_registration({.id = feature::tokenizer_size, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::tokenizer_size
