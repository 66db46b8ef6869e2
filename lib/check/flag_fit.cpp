#include "check/flag_fit.hpp"

#include <algorithm>

#include "flags/argparse.hpp"
#include "flags/convert.hpp"

namespace trainplan {

std::vector<Demand> demands_of(const Launch& launch) {
  const std::span<const Word> words = launch.argv;
  std::vector<Demand> demands;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const Word& word = words[index];
    if (!word.text.starts_with("--")) {
      continue;
    }
    Demand& demand = demands.emplace_back(Demand{spelling_in(word)});
    const auto specs = specs_spelled(demand.spelling);
    const bool is_attached = word.text.size() > demand.spelling.size();
    const Word& holder = is_attached || index + 1 == words.size() ? word : words[index + 1];
    const std::string_view value = std::string_view(holder.text).substr(is_attached ? demand.spelling.size() + 1 : 0);
    for (const FlagSpec* spec : specs) {
      demand.having |= spec->stacks;
      if (specs.size() > 1 && holder.is_known() && convert_word(*spec, value).fault == Conversion::Fault::none) {
        demand.allowing |= spec->stacks;
      }
    }
    demand.allowing = demand.allowing != 0 ? demand.allowing : demand.having;
  }
  return demands;
}

StackSet best_fitting(StackSet candidates, std::span<const Demand> demands, StackSet Demand::* met_by) {
  StackSet best = 0;
  std::ptrdiff_t fewest = std::ssize(demands);
  for (const Stack& stack : all_stacks()) {
    if (stack.is(candidates)) {
      const auto misses = std::ranges::count_if(demands, [&](const Demand& demand) { return !stack.is(demand.*met_by); });
      best = misses < fewest ? stack.bit : misses == fewest ? best | stack.bit : best;
      fewest = std::min(fewest, misses);
    }
  }
  return best;
}

}  // namespace trainplan
