#include "input/shell/passes.hpp"

#include <utility>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

Pass follow_with_inputs(Library& library, const ReadOptions& options, Budget& budget, Watcher* watcher) {
  // Each pass finds one input that the script cannot do without. The last takes all that are left.
  constexpr int k_most_passes = 8;
  Names required;
  for (int pass = 1;; ++pass) {
    auto trace = std::make_unique<Trace>();
    follow_script(library, options, required, budget, *trace, watcher);
    Found found = find_launches(library, *trace, budget);
    const std::size_t required_before = required.size();
    if (found.launches.empty() && trace->exit && !trace->assumed.empty() && pass < k_most_passes - 1) {
      required.insert(trace->assumed.back());
    }
    if (required.size() == required_before && (found.launches.empty() || found.needs_inputs)) {
      required.insert(trace->assumed.begin(), trace->assumed.end());
    }
    if (required.size() == required_before || pass == k_most_passes) {
      return {std::move(trace), std::move(found)};
    }
  }
}

}  // namespace trainplan::shell
