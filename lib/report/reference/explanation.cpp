#include "report/reference/explanation.hpp"

#include <algorithm>
#include <bit>
#include <set>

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

std::string explain_rule(const ListedRule& listed) {
  const RuleInfo& rule = *listed.info;
  std::string out = fmt::format("{}: {}\n\n{}\n", rule.name, facts::standing_of(listed), wrapped("", rule.why));
  if (const std::string consequence = consequence_of(rule, rule.severity); !consequence.empty()) {
    out += fmt::format("When:     {}\n", consequence);
  }
  out += fmt::format("Part of:  {}\nUpstream: {}\n", listed.owner, rule.upstream);
  if (!rule.bad.empty()) {
    out += fmt::format("\nBad:\n{}Good:\n{}", indented(rule.bad), indented(rule.good));
    out += rule.example_file.empty() ? "\n" + wrapped("", fmt::format("Both are added to a job on {} devices with {}",
                                                                      k_example_world_size, k_example_base))
                                     : "";
  }
  return out;
}

/// Rules do not declare what they read, so this watches all of them at work on each one's examples.
std::set<std::string_view> rules_reading(Flag flag) {
  std::set<std::string_view> names;
  const StepObserver observe = [&](const Step& step, std::span<const Flag> reads) {
    if (step.type == Step::Type::rule && std::ranges::count(reads, flag) > 0) {
      names.insert(step.info.name);
    }
  };
  CheckOptions options;
  for (const ListedRule& listed : all_rules()) {
    const auto stack = std::find_if(all_stacks().rbegin(), all_stacks().rend(),
                                    [&](const Stack& s) { return (listed.stacks & s.bit) != 0; });
    if (listed.info->example_file.empty() && stack != all_stacks().rend()) {
      const Input input = input_from_example(listed.info->bad);
      // Only default releases are inferred.
      options.stack = std::popcount(listed.stacks & k_default_releases) > 1 ? "" : stack->label();
      const StackChoice choice = choose_stack(input.launches.front(), options);
      resolve(*choice.jobs.front(), {}, observe);
    }
  }
  return names;
}

std::string explain_flag(std::span<const FlagSpec* const> specs) {
  std::string out = fmt::format("{}\n  {}.\n", specs.front()->spelling, summary_of(specs.front()->spelling));
  std::set<std::string_view> rules;
  std::set<std::uint16_t> traced;
  for (const FlagSpec* spec : specs) {
    out += fmt::format("\nOn {}:\n{}  attribute {}, group {}\n", facts::stack_names(spec->stacks),
                       wrapped("  ", facts::type_of(*spec)), spec->attribute, spec->group);
    if (traced.insert(spec->flag.index).second) {
      rules.merge(rules_reading(spec->flag));
    }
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
    rules += rule.owner == name ? fmt::format("  {} ({})\n", rule.info->name, name_of(rule.info->severity)) : "";
  }
  return rules.empty() ? out : out + "\nRules:\n" + rules;
}

std::string list_rules() {
  std::string out;
  for (const ListedRule& rule : all_rules()) {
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
  std::vector<std::string> variants;
  for (const ListedRule& rule : all_rules()) {
    if (rule.info->name == name) {
      variants.push_back(explain_rule(rule));
    }
  }
  if (!variants.empty()) {
    return join(variants, "\n");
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
