#pragma once

#include <string>
#include <vector>

#include "base/diagnostic.hpp"
#include "engine/int.hpp"
#include "flags/flag.hpp"
#include "flags/value.hpp"

namespace trainplan {

struct Step;

/// A change to the command line: the value that the parser should leave. None removes the flag.
struct Edit {
  Edit(Flag target, Value wanted) : flag(target), value(std::move(wanted)) {}
  Edit(Flag target, Int wanted) : flag(target), value(wanted.value()) {}
  template <std::integral T>
  Edit(Flag target, T wanted) : flag(target), value(wanted) {}

  Flag flag;
  Value value;
};

/// What a rule found. It becomes a Diagnostic once its fixes have been tried.
struct Finding {
  /// A few words under the place to edit.
  Finding& label(std::string text);
  Finding& note(std::string text);
  /// Advice in words, shown if no fix works.
  Finding& help(std::string text);
  /// Names a flag that plays a part although the user did not give it. Given flags that were read need no mention.
  Finding& also(Flag other);
  /// Shows a place in another file, which the job must keep alive.
  Finding& beside(Label place);
  /// The fault is that this flag is absent. Nothing is reported if it could be among words that cannot be seen.
  Finding& missing(Flag absent);
  /// The value is nonsense, so that every rule which reads it would only repeat this finding. It becomes unknown.
  Finding& invalidates(Flag nonsense);

  /// Candidate fixes, best first. Each is tried on the whole config, and one is offered only if it clears the finding.
  Finding& fix(std::vector<Edit> edits);
  template <typename T>
  Finding& fix(Flag target, const T& wanted) {
    return fix({Edit(target, wanted)});
  }
  Finding& fix_by_removing(Flag target);
  /// Tries the multiples of `step_size`, or the divisors of `whole`, that are nearest to the flag's value.
  Finding& fix_to_multiple(IntFlag target, Int step_size);
  Finding& fix_to_divisor(IntFlag target, Int whole);
  /// Tries small values, powers of two, and neighbours of the flag's value.
  Finding& fix_by_search(IntFlag target);

  struct Candidate {
    enum class Search { none, multiples, divisors, nearby };

    std::vector<Edit> edits;
    /// With a search, the one edit holds the step or the whole.
    Search search = Search::none;
  };

  const Step* step = nullptr;
  /// The flag to edit, or else the variable.
  std::optional<Flag> flag;
  std::string variable;
  std::string message;
  std::string label_text;
  std::vector<std::string> notes;
  std::string advice;
  std::vector<Flag> named;
  std::vector<Flag> reads;
  std::vector<Flag> absent_flags;
  std::vector<Flag> invalid_flags;
  std::vector<Candidate> candidates;
  std::vector<Label> other_places;
};

}  // namespace trainplan
