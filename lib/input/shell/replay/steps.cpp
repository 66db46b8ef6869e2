#include "input/shell/replay/steps.hpp"

#include <algorithm>
#include <map>

namespace trainplan::shell {
namespace {

std::vector<const Step*> steps_to_keep(std::span<const Step> steps, const Step& last, bool has_code) {
  std::vector<bool> is_needed(steps.size());
  std::vector<const Step*> kept;
  const auto keep = [&](const Step& step) {
    if (!step.obstacle.empty()) {
      throw Entangled{step.where, std::string(step.obstacle)};
    }
    kept.push_back(&step);
    for (const Holding& need : step.needs) {
      if (need.writer) {
        is_needed[*need.writer] = true;
      } else if (need.setting.empty()) {
        throw Entangled{step.where, "needs $" + need.name + ", which cannot be worked out by itself"};
      }
    }
  };
  keep(last);
  for (std::size_t index = steps.size(); index-- > 0;) {
    const Step& step = steps[index];
    if (is_needed[index] || step.kept == Step::Kept::always || (step.kept == Step::Kept::with_other_code && has_code)) {
      keep(step);
      if (step.reads_status && index > 0) {
        is_needed[index - 1] = true;
      }
    }
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace

KeptLines lines_for(std::span<const Step> steps, const Step& last, bool is_last_code) {
  const auto is_code = [&](const Step* step) { return step != &last && !step->code.empty(); };
  KeptLines kept{.has_code = is_last_code || std::ranges::any_of(steps_to_keep(steps, last, false), is_code)};
  // The settings that the lines so far have made.
  std::map<std::string, ShellText> held;
  // Where the last step begins whose status nothing has read yet, and what it and those after it change.
  std::size_t start = 0;
  std::set<std::string> changed;
  for (const Step* step : steps_to_keep(steps, last, kept.has_code)) {
    if (!step->reads_status) {
      start = kept.lines.size();
      changed.clear();
    }
    for (const Holding& need : step->needs) {
      if (!need.setting.empty() && held[need.name] != need.setting && !changed.contains(need.name)) {
        held[need.name] = need.setting;
        kept.lines.insert(kept.lines.begin() + static_cast<std::ptrdiff_t>(start++), need.setting);
      }
    }
    if (!step->code.empty()) {
      kept.lines.push_back(step->code);
    }
    for (const Holding& result : step->results) {
      held[result.name] = result.setting;
      changed.insert(result.name);
    }
    kept.names.insert(step->names.begin(), step->names.end());
    kept.inputs.insert(step->inputs.begin(), step->inputs.end());
  }
  return kept;
}

}  // namespace trainplan::shell
