// With --check-paths: the number of tokens, from the tokenizer's files.

#include "base/dependencies.hpp"
#include "engine/context.hpp"
#include "rules/megatron/model/vocabulary_files.hpp"

namespace trainplan::features::tokenizer_size {
namespace {

using vocabulary_files::Count;

/// Trying a fix runs every step again, and these files are large.
Count read_once(Count (*read)(const Files&, const std::string&), Reader& c, std::string_view path) {
  return *remembered(read, c.files(), std::string(path));
}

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

Count count_tokens(Reader& c) {
  if (c.is(flag::tokenizer_type, "GPT2BPETokenizer") && names_path(c, flag::vocab_file)) {
    return read_once(vocabulary_files::count_json_vocabulary, c, c[flag::vocab_file]);
  }
  if (c.is_one_of(flag::tokenizer_type, {"Llama2Tokenizer", "GPTSentencePieceTokenizer"}) &&
      names_path(c, flag::tokenizer_model)) {
    return read_once(vocabulary_files::count_sentencepiece, c, c[flag::tokenizer_model]);
  }
  const std::optional<std::string_view> folder = hugging_face_folder(c);
  return folder ? read_once(vocabulary_files::count_hugging_face, c, *folder) : std::nullopt;
}

void set_size(Context& c, Count count) {
  if (count) {
    const bool adds_extra_ids = c.is(flag::tokenizer_type, "PretrainedFromHF") && c[flag::vocab_extra_ids] > 0;
    c.set(flag::tokenizer_size, *count + (adds_extra_ids ? c[flag::vocab_extra_ids] : 0));
  }
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::tokenizer,
    .sets = {flag::tokenizer_size},
    .because = "the tokenizer's files hold that many tokens",
    .apply =
      [](Context& c) {
        if (wants_size(c)) {
          set_size(c, count_tokens(c));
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
          set_size(c, read_once(vocabulary_files::read_configured_size, c, *folder));
        }
      },
  },
};

const Registration k_registration({.id = feature::tokenizer_size, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::tokenizer_size
