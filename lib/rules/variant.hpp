#pragma once

#include <string_view>

#include "engine/feature.hpp"

namespace trainplan {

/// The same rule for other releases. `changes` gives those in full, and the text or check that differs there.
constexpr Rule variant_of(Rule rule, const Rule& changes) {
  rule.stacks = changes.stacks;
  rule.since = changes.since;
  rule.before = changes.before;
  if (!changes.upstream.empty()) {
    rule.upstream = changes.upstream;
    rule.upstream_names = changes.upstream_names;
  }
  for (std::string_view Rule::* const text : {&Rule::when, &Rule::why, &Rule::bad, &Rule::good}) {
    rule.*text = (changes.*text).empty() ? rule.*text : changes.*text;
  }
  rule.check = changes.check == nullptr ? rule.check : changes.check;
  return rule;
}

/// For a variant whose releases meet the problem at another point of the start.
constexpr Rule met_at(Moment moment, Rule rule) {
  rule.moment = moment;
  return rule;
}

}  // namespace trainplan
