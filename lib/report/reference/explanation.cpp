#include "report/reference/explanation.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "check/check.hpp"
#include "check/examples.hpp"
#include "check/stack_choice.hpp"
#include "engine/stacks.hpp"
#include "flags/keys.hpp"
#include "flags/summary.hpp"
#include "report/common/columns.hpp"
#include "report/findings/report.hpp"
#include "report/reference/facts.hpp"

namespace trainplan {
namespace {

std::string indented(std::string_view text) {
  return "  " + replace_all(replace_all(trim(text), "\r", "\\r"), "\n", "\n  ") + "\n";
}

/// A variant gives only what sets it apart from the one before it.
std::string explain_variant(const ListedRule& listed, const RuleInfo& before) {
  const RuleInfo& rule = *listed.info;
  std::string out = fmt::format("{}: {}\n", rule.name, facts::standing_of(listed));
  out += rule.why == before.why ? "" : fmt::format("\n{}\n", wrapped("", rule.why));
  if (const std::string consequence = consequence_of(rule, rule.severity);
      !consequence.empty() && consequence != consequence_of(before, before.severity)) {
    out += fmt::format("When:     {}\n", consequence);
  }
  out += before.name.empty() ? fmt::format("Part of:  {}\nEvidence: {}\n", listed.owner, facts::evidence_for(rule))
                             : "";
  out += rule.upstream == before.upstream ? "" : fmt::format("Upstream: {}\n", rule.upstream);
  if (rule.bad != before.bad || rule.good != before.good) {
    out += fmt::format("\nBad:\n{}Good:\n{}", indented(rule.bad), indented(rule.good));
  }
  return out;
}

/// Empty if there is no such rule.
std::string explain_rule(std::string_view name) {
  std::vector<std::string> parts;
  RuleInfo before;
  for (const ListedRule& rule : all_rules()) {
    if (rule.info->name == name) {
      parts.push_back(explain_variant(rule, std::exchange(before, *rule.info)));
    }
  }
  if (!before.bad.empty() && before.example_file.empty()) {
    parts.push_back(
      wrapped("", fmt::format("Both are added to a job on {} devices with {}", k_example_world_size, k_example_base)));
  }
  return join(parts, "\n");
}

/// Rules do not declare what they read, so this watches all of them at work on each one's examples.
std::set<std::string_view> rules_reading(Flag flag) {
  std::set<std::string_view> names;
  const StepObserver observe = [&](const Step& step, std::span<const Flag> reads) {
    if (step.type == Step::Type::rule && std::ranges::count(reads, flag) > 0) {
      names.insert(step.info.name);
    }
  };
  CheckOptions options{.library = std::make_shared<CodeLibrary>()};
  for (const ListedRule& listed : all_rules()) {
    const auto stack = std::find_if(all_stacks().rbegin(), all_stacks().rend(),
                                    [&](const Stack& s) { return (listed.stacks & s.bit) != 0; });
    if (listed.info->example_file.empty() && stack != all_stacks().rend()) {
      const Input input = input_from_example(listed.info->bad);
      options.stack = stack->label();
      const Launch& launch = input.launches.front();
      resolve(*job_on(*stack, choose_stack(launch, options), launch, options), {}, observe);
    }
  }
  return names;
}

std::string explain_flag(std::span<const FlagSpec* const> specs) {
  std::string out = fmt::format("{}\n  {}.\n", specs.front()->spelling, summary_of(specs.front()->spelling));
  std::set<std::string_view> rules;
  std::set<std::uint16_t> traced;
  for (const auto& [type, stacks] : facts::types_of(specs)) {
    const FlagSpec* spec = *std::ranges::find_if(
      specs, [among = stacks](const FlagSpec* s) { return (s->stacks & among) != 0; });
    out += fmt::format("\nOn {}:\n{}  attribute {}, group {}\n", facts::stack_names(stacks), wrapped("  ", type),
                       spec->attribute, spec->group);
    if (traced.insert(spec->flag.index).second) {
      rules.merge(rules_reading(spec->flag));
    }
  }
  if (const std::string_view other = other_name_of(specs.front()->spelling); !other.empty()) {
    out += fmt::format("\nOn {} it is {}.\n", names_of(stacks_spelling(other)), other);
  }
  out += rules.empty() ? "\nNo rule reads it.\n" : "\nRules that read it:\n";
  for (const std::string_view rule : rules) {
    out += fmt::format("  {}\n", rule);
  }
  return out;
}

std::string explain_feature(FeatureId feature) {
  const std::string_view name = name_of(feature);
  std::string flags;
  for (const FlagSpec* spec : facts::sorted_specs()) {
    flags += feature_owning(*spec) == feature && !flags.ends_with(fmt::format("{} ", spec->spelling))
               ? fmt::format("{} ", spec->spelling)
               : "";
  }
  std::string out = fmt::format("{}: a feature of {}\n", name, facts::stack_names(stacks_with(feature)));
  out += flags.empty() ? "" : "\nFlags:\n" + wrapped("  ", trim(flags));
  std::string rules;
  for (const ListedRule& rule : all_rules()) {
    const std::string line = fmt::format("  {} ({})\n", rule.info->name, name_of(rule.info->severity));
    rules += rule.owner == name && !rules.ends_with(line) ? line : "";
  }
  return rules.empty() ? out : out + "\nRules:\n" + rules;
}

std::string list_rules() {
  std::string out;
  for (auto variant = all_rules().begin(); variant != all_rules().end();) {
    ListedRule rule = *variant;
    for (; variant != all_rules().end() && variant->info->name == rule.info->name; ++variant) {
      rule.stacks |= variant->stacks;
      rule.unchecked_stacks |= variant->unchecked_stacks;
    }
    out += fmt::format("{:60} {}\n", rule.info->name, facts::standing_of(rule));
  }
  return out;
}

std::string list_features() {
  std::string out;
  for (const Feature& feature : all_features()) {
    out += fmt::format("{:34} {}\n", feature.name(), facts::stack_names(stacks_with(feature.id)));
  }
  return out;
}

/// By its spelling, a YAML key, or the name under which the stack prints it.
std::span<const FlagSpec* const> flag_called(std::string_view name) {
  const std::string bare = spelling_for_key(name);
  for (const bool by_attribute : {false, true}) {
    for (const FlagSpec& spec : all_flag_specs()) {
      if (spelling_for_key(by_attribute ? spec.attribute : spec.spelling) == bare) {
        return specs_spelled(spec.spelling);
      }
    }
  }
  return {};
}

[[noreturn]] void refuse_name(std::string_view name) {
  std::vector<std::string_view> known;
  for (const ListedRule& rule : all_rules()) {
    known.insert(known.end(), {rule.info->name, rule.owner});
  }
  for (const FlagSpec& spec : all_flag_specs()) {
    known.insert(known.end(), {spec.spelling, spec.attribute});
  }
  const std::string_view meant = nearest(name, known);
  throw Error(
    fmt::format("there is no rule, flag or feature '{}'; {}", abridged(name),
                meant.empty() ? "`trainplan explain rules` lists the rules" : fmt::format("did you mean {}?", meant)));
}

}  // namespace

std::string explain(std::string_view name) {
  if (name == "rules" || name == "features") {
    return name == "rules" ? list_rules() : list_features();
  }
  if (std::string rule = explain_rule(name); !rule.empty()) {
    return rule;
  }
  const auto specs = flag_called(name);
  if (const auto feature = feature_named(name)) {
    return explain_feature(*feature) + (specs.empty() ? "" : "\n" + explain_flag(specs));
  }
  if (specs.empty()) {
    refuse_name(name);
  }
  return explain_flag(specs);
}

}  // namespace trainplan
