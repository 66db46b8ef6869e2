#include "check/rule_list.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/tools/pair_rule.hpp"
#include "check/tools/tool_words.hpp"
#include "engine/feature.hpp"
#include "engine/stacks.hpp"
#include "flags/parse_rules.hpp"
#include "input/read.hpp"

namespace trainplan {
namespace {

ListedRule listed(const Step& step, std::string_view owner, StackSet having) {
  ListedRule rule{.info = &step.info, .owner = owner, .step = &step};
  for (const Stack& stack : all_stacks()) {
    if (stack.is(having) && step.is_for(stack)) {
      (stack.has_checked(step.info.name) ? rule.stacks : rule.unchecked_stacks) |= stack.bit;
    }
  }
  return rule;
}

void add_rules_of_tools(std::vector<ListedRule>& rules) {
  constexpr std::string_view k_owner = "conversion";
  rules.push_back({&k_tool_flag_missing, k_owner, k_all_stacks});
  rules.push_back({&k_tool_flag_ignored, k_owner, stacks_in({.before = release::llm(26, 1)}, k_llm)});
  for (const ToolRule* rule : tool_rules()) {
    rules.push_back(listed(rule->step, k_owner, releases_with(rule->tool)));
  }
  for (const std::span<const PairRule> group : {weight_rules(), data_rules()}) {
    for (const PairRule& rule : group) {
      rules.push_back(listed(rule.step, k_owner, k_all_stacks));
    }
  }
}

void add_rules_of(const Feature& feature, std::vector<ListedRule>& rules) {
  const StackSet having = stacks_with(feature.id);
  for (const std::span<const Step> steps : steps_by_file(feature)) {
    for (const Step& step : steps) {
      if (step.type == Step::Type::rule) {
        rules.push_back(listed(step, feature.name(), having));
      }
    }
  }
}

}  // namespace

const std::vector<ListedRule>& all_rules() {
  static const std::vector<ListedRule> rules = [] {
    using namespace launch_rules;
    std::vector<ListedRule> found;
    for (const RuleInfo* info : input_rules()) {
      found.push_back({info, "input", k_all_stacks});
    }
    found.push_back({&k_unknown_suppression, "input", k_all_stacks});
    found.push_back({&k_unused_suppression, "input", k_all_stacks});
    for (const RuleInfo* info : parse_rules::all()) {
      found.push_back({info, "command-line", k_all_stacks});
    }
    found.push_back({&k_flags_fit_no_stack, "command-line", k_all_stacks});
    found.push_back({&k_flag_unknown_to_stock, "command-line", k_all_stacks});
    found.push_back({&k_fails_on_other_releases, "command-line", k_all_stacks});
    found.push_back({&k_stage_may_not_fit, "memory", k_all_stacks});
    found.push_back({&k_memory_not_estimated, "memory", k_all_stacks});
    add_rules_of_tools(found);
    for (const Feature& feature : all_features()) {
      add_rules_of(feature, found);
    }
    return found;
  }();
  return rules;
}

const ListedRule* find_rule(std::string_view name) {
  const auto found = std::ranges::find_if(all_rules(), [&](const ListedRule& rule) { return rule.info->name == name; });
  return found == all_rules().end() ? nullptr : &*found;
}

std::string why_not_ignorable(std::string_view name) {
  // Runs refuted these. Users' files may still name them.
  constexpr std::string_view k_withdrawn[] = {"compress-activation-full-recompute", "tp-2d-layernorm-changes-residual"};
  if (phase_named(name) || find_rule(name) != nullptr || std::ranges::count(k_withdrawn, name) > 0) {
    return {};
  }
  std::vector<std::string_view> names;
  for (const ListedRule& rule : all_rules()) {
    names.push_back(rule.info->name);
    names.push_back(name_of(rule.info->phase));
  }
  const std::string_view meant = nearest(name, names);
  return fmt::format("there is no rule or phase '{}'{}", abridged(name),
                     meant.empty() ? "" : fmt::format("; did you mean {}?", meant));
}

}  // namespace trainplan
