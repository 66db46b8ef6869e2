#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/rule_list.hpp"
#include "engine/stacks.hpp"
#include "plan/memory/assessment.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

void check_file_examples(const RuleInfo& rule) {
  const CheckOptions options{.is_partial = true};
  CHECK(check_text(std::string(rule.example_file), std::string(rule.bad), options).raises(rule.name));
  CHECK_FALSE(check_text(std::string(rule.example_file), std::string(rule.good), options).raises(rule.name));
}

void check_flag_examples(const ListedRule& listed) {
  const RuleInfo& rule = *listed.info;
  // Rules about the user's files fire only when asked to, and the rule about mixed flags only with no stack stated.
  const CheckOptions options{.checks_paths = contains(rule.why, "--check-paths")};
  const auto check = [&](std::string_view stack, std::string_view flags) {
    Example example = check_example(stack, flags, options);
    if (listed.owner == "memory") {
      memory::check_memory(example.checked, {.memory_bytes = parse_device_memory("64GiB")});
    }
    return example;
  };
  bool is_raised_somewhere = false;
  for (const Stack& stack : all_stacks()) {
    const std::string_view name = &rule == &launch_rules::k_flags_fit_no_stack ? "" : stack.name;
    if ((listed.stacks & stack.bit) == 0) {
      continue;
    }
    const Example bad = check(name, rule.bad);
    const bool fits_stack = rule.phase == Phase::parse || bad.checked.job->arguments.diagnostics.empty() ||
                            rule.phase == Phase::input;
    if (!fits_stack || !bad.raises(rule.name)) {
      continue;
    }
    is_raised_somewhere = true;
    const Example good = check(name, rule.good);
    INFO("on ", std::string(stack.name));
    CHECK_FALSE(good.raises(rule.name));
    if (good.checked.job->arguments.diagnostics.empty()) {
      CHECK(good.rules(Severity::error) == "");
    }
  }
  CHECK(is_raised_somewhere);
}

}  // namespace

TEST_CASE("every rule's bad example raises it, and its good example is clean") {
  for (const ListedRule& listed : all_rules()) {
    INFO(std::string(listed.owner), ": ", std::string(listed.info->name));
    if (listed.info->example_file.empty()) {
      CHECK_NOTHROW(check_flag_examples(listed));
    } else {
      CHECK_NOTHROW(check_file_examples(*listed.info));
    }
  }
}

TEST_CASE("every rule has a name of its own, a reason, an upstream place and a stack") {
  std::set<std::string_view> names;
  for (const ListedRule& listed : all_rules()) {
    const RuleInfo& rule = *listed.info;
    INFO(std::string(rule.name));
    CHECK(names.insert(rule.name).second);
    CHECK(rule.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos);
    CHECK_FALSE(phase_named(rule.name));
    CHECK(rule.why.ends_with('.'));
    CHECK_FALSE(rule.upstream.empty());
    CHECK(listed.stacks != 0);
  }
}

TEST_CASE("the stacks list exactly the features that exist") {
  for (const Stack& stack : all_stacks()) {
    for (const std::string_view name : features_of(stack)) {
      INFO(std::string(name));
      CHECK(Setup::of(stack).has_feature(name));
    }
  }
  std::set<std::pair<std::string_view, int>> parts;
  for (const Feature* feature : all_features()) {
    INFO(std::string(feature->name));
    CHECK(stacks_with(feature->name) != 0);
    CHECK(parts.emplace(feature->name, feature->part).second);
    CHECK(parts.contains({feature->name, 0}));
  }
}
