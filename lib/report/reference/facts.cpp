#include "report/reference/facts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/text.hpp"

namespace trainplan::facts {

std::string stack_names(StackSet stacks) {
  return (stacks & k_all_stacks) == k_all_stacks ? "all stacks" : names_of(stacks);
}

std::string standing_of(const ListedRule& rule) {
  return fmt::format("{} in phase {}, on {}{}", name_of(rule.info->severity), name_of(rule.info->phase),
                     stack_names(rule.stacks),
                     rule.unchecked_stacks == 0 ? "" : "; unchecked on " + stack_names(rule.unchecked_stacks));
}

bool is_reproduced(const RuleInfo& rule) {
  static constexpr std::string_view k_names[] = {
#include "report/reference/reproduced_rules.inc"
  };
  return std::ranges::binary_search(k_names, rule.name);
}

std::string_view evidence_for(const RuleInfo& rule) {
  return is_reproduced(rule) ? "reproduced by a run of the stack on a CPU" : "rests on reading the source";
}

std::string type_of(const FlagSpec& spec) {
  if (spec.is_switch()) {
    return spec.kind == Kind::On ? "a switch" : fmt::format("a switch that turns {} off", spec.attribute);
  }
  const auto choices = split_words(spec.choices);
  const std::string type = choices.empty() ? std::string(describe(spec.kind))
                                           : join_prose(std::vector<std::string>(choices.begin(), choices.end()), "or");
  return spec.default_text == nullptr || *spec.default_text == '\0'
           ? type
           : fmt::format("{}; default {}", type, spec.default_text);
}

std::vector<const FlagSpec*> sorted_specs() {
  std::vector<const FlagSpec*> specs;
  for (const FlagSpec& spec : all_flag_specs()) {
    specs.push_back(&spec);
  }
  std::ranges::stable_sort(specs, {}, &FlagSpec::spelling);
  return specs;
}

std::vector<std::pair<std::string, StackSet>> types_of(std::span<const FlagSpec* const> specs) {
  std::vector<std::pair<std::string, StackSet>> types;
  for (const FlagSpec* spec : specs) {
    std::string type = type_of(*spec);
    const auto known = std::ranges::find(types, type, &std::pair<std::string, StackSet>::first);
    (known != types.end() ? *known : types.emplace_back(std::move(type), 0)).second |= spec->stacks;
  }
  std::ranges::sort(types, {}, [](const auto& type) { return std::countr_zero(type.second); });
  return types;
}

}  // namespace trainplan::facts
