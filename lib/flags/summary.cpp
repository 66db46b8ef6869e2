#include "flags/summary.hpp"

#include <algorithm>

namespace trainplan {
namespace {

constexpr FlagSummary k_flag_summaries[] = {
#include "releases/summaries.inc"
};

}  // namespace

std::span<const FlagSummary> all_flag_summaries() {
  return k_flag_summaries;
}

std::string_view summary_of(std::string_view spelling) {
  const auto* found = std::ranges::find(k_flag_summaries, spelling, &FlagSummary::spelling);
  return found == std::end(k_flag_summaries) ? "" : found->text;
}

}  // namespace trainplan
