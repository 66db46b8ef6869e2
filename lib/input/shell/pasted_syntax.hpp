#pragma once

#include <vector>

#include "base/pasted_text.hpp"
#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

/// A look-alike outside quotes, at a place where the character that it resembles would mean something to bash.
struct PastedSyntax {
  Lookalike lookalike;
  Location where;
  /// It spoils its command whatever follows. Any other is a mistake only if retyping it changes the job.
  bool is_plainly_wrong;
};

/// In the order of the text, and as far as the script parses.
std::vector<PastedSyntax> find_pasted_syntax(const Script& script);
Text retyped_code(const Script& script, const std::vector<PastedSyntax>& pasted);

}  // namespace trainplan::shell
