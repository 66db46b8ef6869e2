#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/secret_scan.hpp"
#include "base/secrets.hpp"
#include "input/launch.hpp"

namespace trainplan {

/// Keeps a launch's secrets out of every output. Each function takes any text, and hides both the values that the
/// launch knows for secrets and those that the text gives away by itself. Each secret has one variable's name, which no
/// other secret has. The launch must outlive this, and one thread uses it.
class Redactor {
public:
  explicit Redactor(const Launch& launch);

  /// Writes `${NAME}` in the place of each secret in one word or value.
  std::string text(std::string_view word) const;
  /// The same for a sentence that may quote words, whole or cut short.
  std::string message(std::string_view sentence) const;
  /// Quotes for a shell, which takes each secret from its own environment and stops if it is missing.
  std::string shell_word(std::string_view word) const;
  /// The variables that shell_word reads, in order and each once.
  std::vector<std::string> variables_in(std::string_view word) const;

  /// `${NAME:?...}`.
  static std::string shell_reference(std::string_view name);
  /// The secrets that shell code shows, in order, each with its variable. A reference such as `$TOKEN` shows none.
  std::vector<SecretSpan> secrets_in_code(std::string_view code) const;

  /// The span's text with a star for each byte of a secret, so that offsets hold. The text around it is read too,
  /// since a secret's name may stand on an earlier line.
  std::string source(Location span) const;

private:
  struct KnownSecret : Secret {
    bool is_distinctive = false;
    /// One of its holders is a word of the launch, so messages and derived values may have it too.
    bool is_passed = false;
  };

  void learn(Secret secret);
  void learn_flag_values();
  std::vector<SecretSpan> spans_in(std::string_view text, TextKind kind) const;
  void find_known(const KnownSecret& secret, std::string_view text, TextKind kind,
                  std::vector<SecretSpan>& spans) const;
  /// The name that the value already has, or else the wished one, with a number if that is taken.
  const std::string& name_for(std::string_view value, const std::string& wish) const;
  std::string with_names(std::string_view text, TextKind kind) const;
  const std::string& starred_page(const SourceFile& file, std::size_t start) const;

  const Launch& m_launch;
  std::vector<const Word*> m_words;
  std::vector<KnownSecret> m_secrets;
  /// By value. It grows as texts give new secrets away.
  mutable std::map<std::string, std::string, std::less<>> m_names;
  /// How often each name has been wished for.
  mutable std::map<std::string, std::size_t, std::less<>> m_wishes;
  mutable std::map<std::pair<const SourceFile*, std::size_t>, std::string> m_pages;
};

}  // namespace trainplan
