#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/secret_shapes.hpp"

namespace trainplan {

enum class TextKind {
  message,  ///< A sentence that may quote the user.
  word,     ///< One word of a command, or a variable's value, after the shell has expanded it.
  source,   ///< Shell, YAML or JSON as it was written, and perhaps not valid.
};

/// The secrets that a text gives away by itself: those with a known shape, and the values that follow a secret's name,
/// a secret flag or an option such as `sshpass -p`. A mere reference such as `$TOKEN` is none. They may overlap.
std::vector<SecretSpan> find_secrets(std::string_view text, TextKind kind);

/// Sorts the spans, and joins those that overlap under the name of the first.
void join_overlapping(std::vector<SecretSpan>& spans);

/// Writes `***` for each secret that find_secrets sees. It serves where no launch is at hand, and so no Redactor.
std::string without_secrets(std::string_view text, TextKind kind = TextKind::message);

}  // namespace trainplan
