#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "engine/context.hpp"

namespace trainplan::features {

/// Reports the first word that is not a known one, as "`word` is not `what`". Null if there is none.
inline Finding* report_unknown_module(Context& c, Flag list, std::span<const std::string_view> words,
                                      std::span<const std::string_view> known, std::string_view what) {
  const auto wrong = std::ranges::find_if(words,
                                          [&](std::string_view word) { return std::ranges::count(known, word) == 0; });
  if (wrong == words.end()) {
    return nullptr;
  }
  Finding& finding = c.report(list, "`{}` is not {}", abridged(*wrong), what);
  if (contains(*wrong, ",")) {
    return &finding.help("put blanks between the names, and no commas");
  }
  if (const std::string_view meant = nearest(*wrong, known); !meant.empty()) {
    return &finding.help(fmt::format("did you mean `{}`?", meant));
  }
  return &finding.help("choose from " + join_prose(std::vector<std::string>(known.begin(), known.end()), "and"));
}

}  // namespace trainplan::features
