#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/word.hpp"
#include "input/read_options.hpp"

namespace trainplan::document {

/// Replaces `${NAME}`, `$NAME` and `~/` in values. A variable with no value leaves the word unknown, and so does a
/// secret one.
class Variables {
public:
  /// In a config `$$` writes a plain `$` where a reference would start. For a shell, `$(command)` is a reference too.
  enum class Syntax { config, shell };

  Variables(const ReadOptions& options, Syntax syntax);

  /// What the user gave with `--env` wins over this.
  void define(const std::string& name, const std::string& value);
  /// Lets a config's later values refer to a variable of its `env`. A shell gets those only when the job starts.
  void define_exported(const std::string& name, const Word& value);
  /// Throws Refusal if the values grow past the limit.
  Word expand(std::string_view text, Location where);
  /// Takes one reference, or a `$` that starts none, off the front of `text`, and adds its value to the word.
  void expand_one(std::string_view& text, Word& word);
  /// Adds the value of `~` to the word.
  void expand_home(Word& word);

private:
  const std::string* find(const std::string& name) const;

  std::unordered_map<std::string, std::string> m_values;
  Syntax m_syntax;
  bool m_leaves_node_variables;
  std::size_t m_bytes = 0;
};

/// Splits an expanded word on blanks. Only the parts that hold a reference stay unknown.
std::vector<Word> split_on_blanks(const Word& word);

}  // namespace trainplan::document
