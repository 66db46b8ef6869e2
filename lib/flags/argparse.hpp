#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/diagnostic.hpp"
#include "base/word.hpp"
#include "flags/flag_set.hpp"

namespace trainplan {

/// One appearance of a flag among the words.
struct Occurrence {
  const FlagSpec* spec;
  /// The flag's own word, then its values.
  std::span<const Word> words;

  /// The word to edit in order to change the value.
  const Word& value_word() const { return words.size() > 1 ? words[1] : words[0]; }
};

/// A command line as the stack's parser leaves it. It points into the words that it was made from.
struct Arguments {
  /// Indexed by Flag::index.
  std::vector<Value> values;
  /// The occurrence that counts for each flag given, which is its last.
  std::vector<Occurrence> occurrences;
  /// Whether `occurrences` has the flag, indexed by Flag::index.
  std::vector<bool> is_given;
  /// The flags that the parser does not know.
  std::vector<const Word*> unknown_flags;
  /// Set when some words could not be seen, so that any flag may be among them. It says what would settle them.
  std::optional<std::string> unseen;
  std::vector<Diagnostic> diagnostics;

  const Occurrence* find(Flag flag) const;
};

/// Reads the words as Python's argparse does, but carries on after a mistake. A faulty value becomes unknown.
Arguments parse_arguments(std::span<const Word> words, const FlagSet& flags);

/// The flag's spelling in a word such as `--lr=0.1`. It is an object so that it can serve as a projection.
struct SpellingIn {
  std::string_view operator()(std::string_view word) const { return word.substr(0, word.find('=')); }
  std::string_view operator()(const Word& word) const { return (*this)(word.text); }
};
inline constexpr SpellingIn spelling_in;

}  // namespace trainplan
