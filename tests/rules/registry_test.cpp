#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/rule_list.hpp"
#include "engine/stacks.hpp"
#include "plan/memory/assessment.hpp"
#include "support/example.hpp"
#include "workspace/workspace.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

/// Sanitizers look for other faults than a wrong verdict, and one release reaches a rule's code.
StackSet stacks_to_try(const ListedRule& listed) {
#ifdef TRAINPLAN_SANITIZE
  return std::bit_floor(listed.stacks);
#else
  return listed.stacks;
#endif
}

void check_file_examples(const RuleInfo& rule) {
  const CheckOptions options{.is_partial = true};
  CHECK(check_text(std::string(rule.example_file), std::string(rule.bad), options).raises(rule.name));
  CHECK_FALSE(check_text(std::string(rule.example_file), std::string(rule.good), options).raises(rule.name));
}

void check_tool_examples(const ListedRule& listed) {
  static const Workspace workspace;
  const RuleInfo& rule = *listed.info;
  for (const Stack& stack : all_stacks()) {
    if (!stack.is(stacks_to_try(listed))) {
      continue;
    }
    INFO("on ", stack.label());
    const auto check = [&](std::string_view text) {
      const CheckedInput result = workspace.check(
        "/nowhere/prepare.sh", {.check = {.stack = stack.label(), .is_partial = true}}, std::string(text));
      REQUIRE(result.tools.size() == 1);
      std::vector<Diagnostic> found = result.tools.front().diagnostics;
      for (const Checked& checked : result.launches) {
        found.insert(found.end(), checked.diagnostics.begin(), checked.diagnostics.end());
      }
      const auto is_of_rule = [&](const Diagnostic& finding) { return finding.rule->name == rule.name; };
      return std::pair(std::ranges::any_of(found, is_of_rule), result.tools.front().fails);
    };
    CHECK(check(rule.bad).first);
    CHECK(check(rule.good) == std::pair(false, false));
  }
}

/// The oldest Ascend releases can train neither FP8 nor the small config's LayerNorm in the Transformer Engine layers,
/// although their start-up checks such jobs as the later ones do. Examples of those checks need not avoid that.
std::string errors_of_example(const Example& example) {
  const std::string errors = example.rules(Severity::error);
  std::vector<std::string> names;
  for (const std::string_view name : split_words(errors)) {
    if (name != "engine-layer-norm-cannot-run" && name != "fp8-not-ported-to-ascend") {
      names.emplace_back(name);
    }
  }
  return join(names, " ");
}

void check_flag_examples(const ListedRule& listed) {
  const RuleInfo& rule = *listed.info;
  // Rules about the user's files fire only when asked to, and those about several stacks only with no stack stated.
  const CheckOptions options{.checks_paths = contains(rule.why, "--check-paths")};
  const auto check = [&](std::string_view stack, std::string_view flags) {
    Example example = check_example(stack, flags, options);
    if (listed.owner == "memory") {
      memory::check_memory(example.checked, {.memory_bytes = parse_device_memory("64GiB")});
    }
    return example;
  };
  for (const Stack& stack : all_stacks()) {
    if (!stack.is(stacks_to_try(listed))) {
      continue;
    }
    INFO("on ", stack.label());
    const bool needs_no_stack = &rule == &launch_rules::k_flags_fit_no_stack ||
                                &rule == &launch_rules::k_fails_on_other_releases;
    const std::string name = needs_no_stack ? "" : stack.label();
    CHECK(check(name, rule.bad).raises(rule.name));
    const Example good = check(name, rule.good);
    CHECK_FALSE(good.raises(rule.name));
    CHECK(errors_of_example(good) == "");
  }
}

}  // namespace

TEST_CASE("every rule's bad example raises it on every release that it claims, and its good example is clean") {
  for (const ListedRule& listed : all_rules()) {
    // So that -sc='NAME/*' runs one rule's examples. The number keeps a rule's variants apart.
    const std::string label = std::string(listed.info->name) + "/" + std::to_string(&listed - all_rules().data());
    SUBCASE(label.c_str()) {
      if (listed.owner == "conversion") {
        CHECK_NOTHROW(check_tool_examples(listed));
      } else if (listed.info->example_file.empty()) {
        CHECK_NOTHROW(check_flag_examples(listed));
      } else {
        CHECK_NOTHROW(check_file_examples(*listed.info));
      }
    }
  }
}

TEST_CASE("every rule has a name, a reason, an upstream place and a release on which it was checked") {
  for (const ListedRule& listed : all_rules()) {
    const RuleInfo& rule = *listed.info;
    INFO(std::string(rule.name));
    CHECK(rule.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos);
    CHECK_FALSE(phase_named(rule.name));
    CHECK(rule.why.ends_with('.'));
    CHECK_FALSE(rule.upstream.empty());
    CHECK_MESSAGE(listed.stacks != 0, "record where you checked it, with scripts/cited_code.py --confirm");
  }
}

TEST_CASE("rules that share a name are neighbours, and share no release") {
  std::map<std::string_view, StackSet> covered;
  std::string_view previous;
  for (const ListedRule& listed : all_rules()) {
    const std::string_view name = listed.info->name;
    const StackSet range = listed.stacks | listed.unchecked_stacks;
    INFO(std::string(name));
    CHECK((name == previous || !covered.contains(name)));
    CHECK((covered[name] & range) == 0);
    covered[name] |= range;
    previous = name;
  }
}

TEST_CASE("a release's record lists only rules that are meant for it") {
  for (const Stack& stack : all_stacks()) {
    CHECK(std::ranges::is_sorted(stack.checked_rules, {}, &CheckedRule::name));
    for (const CheckedRule& checked : stack.checked_rules) {
      const std::string_view name = checked.name;
      INFO(std::string(name), " on ", stack.label());
      CHECK(std::ranges::any_of(
        all_rules(), [&](const ListedRule& rule) { return rule.info->name == name && stack.is(rule.stacks); }));
    }
  }
}

TEST_CASE("every feature and part is registered, and no stack lists one twice") {
  for (const Feature& feature : all_features()) {
    const auto id = static_cast<FeatureId>(&feature - all_features().data());
    INFO(std::string(name_of(id)));
    CHECK(feature.id == id);
    CHECK((feature.is_installed != nullptr || !feature.steps.empty()));
    CHECK(stacks_with(id) != 0);
    const auto files = steps_by_file(feature);
    CHECK(std::none_of(files.begin() + 1, files.end(), [](std::span<const Step> steps) { return steps.empty(); }));
    for (const Stack& stack : all_stacks()) {
      CHECK(std::ranges::count(features_of(stack), id) == (stack.is(stacks_with(id)) ? 1 : 0));
    }
  }
  CHECK(std::ranges::is_sorted(all_features(), {}, &Feature::name));
}
