#include <doctest/doctest.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "check/examples.hpp"
#include "engine/resolution.hpp"
#include "flags/handles.hpp"
#include "rules/variant.hpp"
#include "support/example.hpp"

using namespace trainplan;
using trainplan::testing::check_example;

namespace {

Stack with_versions(std::string_view name, const Versions& versions) {
  Stack stack = stack_named(name);
  stack.versions = versions;
  return stack;
}

struct RuleNames {
  std::vector<std::string_view> raised;
  std::vector<Unchecked> unchecked;
};

RuleNames rules_on(const Stack& stack, std::string_view example, const std::vector<std::string>& added_features = {}) {
  const Input input = input_from_example(example);
  const Launch& launch = input.launches.front();
  const auto setup = std::make_shared<const Setup>(stack, added_features);
  Job job{.launch = &launch, .setup = setup, .arguments = parse_arguments(launch.argv, setup->flags())};
  job.entry = entry_from(launch.entry, stack.bit);
  job.arguments.values[flag::world_size.index] = k_example_world_size;
  const Resolution state = resolve(job);
  RuleNames names{.unchecked = state.unchecked};
  for (const Finding& finding : state.findings) {
    names.raised.push_back(finding.step->info.name);
  }
  return names;
}

}  // namespace

TEST_CASE("a range includes `since`, excludes `before`, and compares versions as numbers") {
  const ReleaseRange range{release::megatron(0, 9), release::megatron(0, 16)};
  CHECK_FALSE(range.contains({{{0, 8, 9}}}));
  CHECK(range.contains({{{0, 9, 0}}}));
  CHECK(range.contains({{{0, 15, 3}}}));
  CHECK_FALSE(range.contains({{{0, 16, 0}}}));
  CHECK(stacks_in({.since = release::mindspeed(26, 0)}, k_default_releases) == (k_ascend & k_default_releases));
  CHECK(stacks_in({.before = release::mindspeed(26, 0)}, k_default_releases) == (k_megatron & k_default_releases));
}

TEST_CASE("a step follows the version of the project that its range names, wherever that is in the stack") {
  const Stack on_old = stack_named("mindspeed");
  const Stack on_new = with_versions("mindspeed", {{{0, 16, 1}, {26, 0, 0}}});
  constexpr Rule k_old{.name = "a-rule", .before = release::megatron(0, 16), .why = "A reason.", .bad = "--old"};
  constexpr Rule k_new = variant_of(k_old, {.since = release::megatron(0, 16), .bad = "--new"});
  CHECK(Step(k_old).is_for(on_old));
  CHECK_FALSE(Step(k_old).is_for(on_new));
  CHECK_FALSE(Step(k_new).is_for(on_old));
  CHECK(Step(k_new).is_for(on_new));
  CHECK(k_new.name == k_old.name);
  CHECK(k_new.why == k_old.why);
  CHECK(k_new.bad == "--new");

  CHECK_FALSE(Step(Rewrite{.since = release::mindspeed(26, 1)}).is_for(on_new));
  CHECK_FALSE(Step(Patches{.before = release::mindspeed(26, 0)}).is_for(on_new));
  CHECK_FALSE(Step(Rule{.stacks = k_llm, .since = release::megatron(0, 16)}).is_for(on_new));
}

TEST_CASE("a rule that a release's record lacks is reported as unchecked there, and only if it finds something") {
  constexpr std::string_view k_rule = "min-lr-above-lr";
  constexpr std::string_view k_two_faults = "--min-lr 1 --global-batch-size 36";
  Stack next = with_versions("megatron", {{{0, 12, 9}}});
  next.version = "0.12.9";
  CHECK(std::ranges::count(rules_on(next, k_two_faults).raised, k_rule) == 1);

  std::vector<CheckedRule> record(next.checked_rules.begin(), next.checked_rules.end());
  std::erase_if(record, [&](const CheckedRule& rule) { return rule.name == k_rule; });
  next.checked_rules = record;
  const RuleNames names = rules_on(next, k_two_faults);
  CHECK(names.raised == std::vector<std::string_view>{"global-batch-not-divisible"});
  const auto unchecked = std::ranges::find(names.unchecked, k_rule, &Unchecked::name);
  REQUIRE(unchecked != names.unchecked.end());
  CHECK(unchecked->needs == "a review of Megatron-LM 0.12.9's code");
  CHECK(rules_on(next, "--min-lr 0").unchecked.empty());

  next.checked_rules = {};
  CHECK(rules_on(next, k_two_faults).raised.empty());
}

TEST_CASE("a feature that a fork adds brings the record of the release that it comes from") {
  constexpr std::string_view k_rule = "reuse-fp32-param-without-bf16";
  const Stack& stack = stack_named("megatron");
  REQUIRE_FALSE(stack.has_checked(k_rule));
  const RuleNames names = rules_on(stack, "--reuse-fp32-param without --bf16", {"reuse-fp32-param"});
  CHECK(std::ranges::count(names.raised, k_rule) == 1);
}

TEST_CASE("every flag that only the Ascend stacks have belongs to a feature") {
  for (const FlagSpec& spec : all_flag_specs()) {
    CAPTURE(spec.spelling);
    CHECK(((stacks_spelling(spec.spelling) & k_megatron) != 0 || feature_owning(spec).has_value()));
  }
}

TEST_CASE("a feature brings the flags that a later Megatron-LM has too, and the choices that it appends") {
  const auto errors_with = [](const std::string& feature, std::string_view example) {
    return check_example("mindspeed@26.0.0", example, {.added_features = {feature}}).rules(Severity::error);
  };
  CHECK(errors_with("muon-optimizer", "--optimizer muon --muon-num-ns-steps 4 --muon-momentum 0.9") == "");
  CHECK(errors_with("muon-optimizer", "--optimizer muon --muon-num-ns-steps 0") == "ascend-muon-iteration-invalid");
  CHECK(errors_with("tp-2d", "--optimizer muon") != "");
  CHECK(errors_with("pipeline-model-parallel-layout",
                    "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*5|t*3L'") == "");
  CHECK(errors_with("pipeline-model-parallel-layout",
                    "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*5|t*4L'") ==
        "pipeline-layout-differs-from-layers");
  const Setup with_more(stack_named("megatron@0.19.0"), {"muon-optimizer"});
  CHECK(with_more.flags().find("--optimizer")->choices.ends_with("adaptive_muon"));
}

TEST_CASE("the cache shares a setup, keeps a bounded number, and takes none away from its users") {
  SetupCache cache;
  const Stack& stack = stack_named("megatron");
  const auto first = cache.get(stack);
  CHECK(cache.get(stack) == first);
  for (int edit = 0; edit < 100; ++edit) {
    const std::string spelling = "--own-" + std::to_string(edit);
    CHECK(cache.get(stack, {}, {.flags = {{spelling}}})->flags().find(spelling) != nullptr);
  }
  CHECK(first.use_count() == 1);
  CHECK(first->flags().find("--num-layers") != nullptr);
}
