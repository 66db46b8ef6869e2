#pragma once

#include <string_view>

#include "flags/value.hpp"

namespace trainplan {

struct Evaluation {
  enum class Outcome {
    value,
    invalid,      ///< Python would raise an exception too.
    unsupported,  ///< It may be good Python, such as a comprehension, but it is never run to find out.
    too_large,
  };

  Outcome outcome = Outcome::value;
  Value value;
};

/// Works out the Python that flags hold: integers, strings, lists, tuples (as lists), parentheses, `+`, `-`, `*` and
/// `//`.
Evaluation evaluate_python(std::string_view expression);

}  // namespace trainplan
