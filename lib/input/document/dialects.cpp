#include "input/document/dialects.hpp"

#include <algorithm>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "flags/keys.hpp"
#include "input/document/findings.hpp"
#include "input/document/manifest/manifest.hpp"
#include "input/document/recognise.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

bool builds_on_config(std::string path, Recognition recognition, const ReadOptions& options) {
  for (int depth = 0; depth < limits::k_include_depth && !recognition.base.empty(); ++depth) {
    path = path_beside(path, recognition.base);
    try {
      recognition = recognise(path, decode_text(options.files->read(path, limits::k_config_bytes), path).text,
                              options.extra_flags);
    } catch (const Error&) {
      return false;
    }
  }
  return recognition.dialect == Dialect::own;
}

/// Some trainers set Megatron's attributes straight from a config. One such key is a slip, but not among many others
/// that no release has.
Outcome unless_for_other_trainer(Outcome outcome, const ReadOptions& options) {
  constexpr std::ptrdiff_t k_telling_keys = 3;
  const auto is_unknown_key = [&](const Word& word) {
    return word.text.starts_with("--") && !flag_for_key(word.text, options.extra_flags);
  };
  const auto is_for_other_trainer = [&](const Launch& launch) {
    return launch.stack.empty() && std::ranges::count_if(launch.argv, is_unknown_key) >= k_telling_keys &&
           std::ranges::count(launch.diagnostics, &text_rules::k_key_is_attribute, &Diagnostic::rule) > 0;
  };
  if (options.stack.empty() && std::ranges::any_of(outcome.launches, is_for_other_trainer)) {
    return {.declined =
              "it seems to be for a trainer that sets Megatron's values without its parser; if it is a config "
              "of flags, add `stack:` to it"};
  }
  return outcome;
}

}  // namespace

Outcome read_document(const std::string& path, DecodedText decoded, const ReadOptions& options, Sources& sources) {
  Recognition recognition = recognise(path, decoded.text, options.extra_flags);
  if (recognition.dialect == Dialect::none && !builds_on_config(path, recognition, options)) {
    return {.declined = std::move(recognition.declined)};
  }
  if (recognition.dialect == Dialect::manifest) {
    return read_manifest(path, std::move(decoded), options, sources);
  }
  Reading reading(options, sources);
  Launch& launch = reading.launch();
  try {
    const Node& root = reading.parse(path, std::move(decoded));
    if (!root.entries.empty() && root.entries.front().key->where.file == launch.where.file) {
      launch.where = root.entries.front().key->where;
    }
    switch (recognition.dialect) {
      case Dialect::model_args:
        return read_model_args(root, reading);
      case Dialect::flagscale:
        return read_flagscale(root, reading);
      case Dialect::flagscale_task:
        return read_flagscale_task(root, reading);
      default:
        return unless_for_other_trainer(read_own_config(root, reading), options);
    }
  } catch (const Refusal& refusal) {
    return {{{.where = launch.where,
              .spelling = Launch::Spelling::keys,
              .is_unreadable = true,
              .diagnostics = {refusal.finding},
              .suppressions = std::move(launch.suppressions)}}};
  }
}

}  // namespace trainplan::document
