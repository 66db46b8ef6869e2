#include "check/flag_fit.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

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
    demand.group = specs.empty() ? "" : specs.front()->group;
    if (demand.spelling == "--spec" && value.starts_with("mindspeed_llm.")) {
      demand.allowing = k_llm;
    }
  }
  return demands;
}

StackSet best_fitting(StackSet candidates, std::span<const Demand> demands, StackSet Demand::* met_by) {
  StackSet best = 0;
  std::optional<std::pair<std::size_t, std::size_t>> fewest;
  for (const Stack& stack : all_stacks()) {
    std::set<std::string_view> groups;
    std::size_t flags = 0;
    for (const Demand& demand : stack.is(candidates) ? demands : std::span<const Demand>()) {
      if (demand.having != 0 && !stack.is(demand.*met_by)) {
        groups.insert(demand.group);
        ++flags;
      }
    }
    if (const std::pair misses(groups.size(), flags); stack.is(candidates) && (!fewest || misses <= *fewest)) {
      best = misses == fewest ? best | stack.bit : stack.bit;
      fewest = misses;
    }
  }
  return best;
}

}  // namespace trainplan
