#include "report/plan/arguments.hpp"

#include <algorithm>

namespace trainplan {

std::vector<NamedValue> printed_arguments(const Resolution& state) {
  const FlagSet& flags = state.job->setup->flags();
  std::vector<NamedValue> arguments;
  arguments.reserve(state.validated.size());
  for (std::size_t index = 0; index < state.validated.size(); ++index) {
    if (const FlagSpec* spec = flags.spec_of({static_cast<std::uint16_t>(index)})) {
      arguments.push_back({spec->attribute, &state.validated[index]});
    } else if (all_attributes()[index].is_always_shown) {
      arguments.push_back({all_attributes()[index].name, &state.validated[index]});
    }
  }
  // A fork's flag may have the name of a value that the stack derives. The first one stays.
  std::ranges::stable_sort(arguments, {}, &NamedValue::name);
  arguments.erase(std::ranges::unique(arguments, {}, &NamedValue::name).begin(), arguments.end());
  return arguments;
}

std::vector<const Rewritten*> notable_rewrites(const Resolution& state) {
  std::vector<const Rewritten*> notable;
  for (const Rewritten& rewrite : state.rewrites) {
    const bool changes_meaning = rewrite.before.type() == rewrite.after.type() || rewrite.after.is_none();
    const bool is_final = rewrite.after == state.values[rewrite.flag.index] &&
                          rewrite.after != state.parsed(rewrite.flag);
    const bool is_flag = state.job->setup->flags().spec_of(rewrite.flag) != nullptr;
    const bool replaces_default = rewrite.before.type() == Value::Type::text && !rewrite.after.is_none();
    if (changes_meaning && is_final && is_flag && (state.is_given(rewrite.flag) || replaces_default)) {
      notable.push_back(&rewrite);
    }
  }
  return notable;
}

}  // namespace trainplan
