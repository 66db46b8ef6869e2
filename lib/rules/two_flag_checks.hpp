#pragma once

#include "engine/context.hpp"

namespace trainplan {

/// The whole check of a rule that forbids two flags together: `.check = excludes<flag::a, flag::b>`.
template <auto Subject, auto Other>
void excludes(Context& c) {
  if (c.on(Subject)) {
    c.require_off(Subject, Other);
  }
}

/// The whole check of a rule that one flag needs another.
template <auto Subject, auto Other>
void needs(Context& c) {
  if (c.on(Subject)) {
    c.require_on(Subject, Other);
  }
}

/// The whole check of a warning that a flag is read only when another is on.
template <auto Subject, auto Other>
void ignored_without(Context& c) {
  if (c.is_given(Subject) && !c.on(Other)) {
    Finding& finding = c.report(Subject, "{} has no effect without {}", c.spelling(Subject), c.spelling(Other));
    if constexpr (std::derived_from<decltype(Other), BoolFlag>) {
      finding.fix(Other, true);
    }
    finding.missing(Other).fix_by_removing(Subject);
  }
}

}  // namespace trainplan
