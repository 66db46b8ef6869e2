#include "check/suppressions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/rule_list.hpp"
#include "input/edit/lines.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan {
namespace {

constexpr int k_most_suppression_faults = 20;

/// Whether the rule looks at more than the launch: a device, a model, the disk or another script.
bool needs_more_than_launch(const ListedRule& rule) {
  return is_one_of(rule.owner, "memory conversion") || contains(rule.info->why, "--check-paths") ||
         rule.info->bad.starts_with("config.");
}

bool may_need(const Checked& checked, const Suppression& suppression, const std::string& name) {
  const auto is_named = [&](std::string_view rule, Phase phase) { return name == rule || name == name_of(phase); };
  const Suppression alone{suppression.comment, suppression.statement, {name}};
  // A wrong value keeps the rules that read it from running.
  return checked.job->launch->is_unreadable || checked.has(Severity::error) ||
         std::ranges::any_of(checked.hidden, [&](const Diagnostic& found) { return alone.covers(found); }) ||
         std::ranges::any_of(checked.unchecked,
                             [&](const Unchecked& rule) { return is_named(rule.name, rule.phase); }) ||
         std::ranges::any_of(checked.resolution.unchecked,
                             [&](const Unchecked& rule) { return is_named(rule.name, rule.phase); });
}

bool feeds(const Suppression& suppression, const Launch& launch) {
  const auto is_inside = [&](const Word& word) {
    return word.where.starts_in(suppression.statement) || word.defined.starts_in(suppression.statement);
  };
  return suppression.statement && std::ranges::any_of(launch.argv, is_inside);
}

/// Whether the comment may be about a converter, or about a branch that other variables would take.
bool may_be_for_other_code(const Suppression& suppression, const Input& input) {
  const auto assumes_defaults = [](const Launch& launch) {
    return std::ranges::count(launch.diagnostics, &shell::k_default_assumed, &Diagnostic::rule) > 0;
  };
  return (!input.tools.empty() || std::ranges::any_of(input.launches, assumes_defaults)) &&
         std::ranges::none_of(input.launches, [&](const Launch& launch) { return feeds(suppression, launch); });
}

Diagnostic unused(const Suppression& suppression, const std::vector<std::string>& names) {
  Diagnostic finding(launch_rules::k_unused_suppression, suppression.comment,
                     fmt::format("this comment hides no finding of {}", join_prose(names, "or")));
  if (names.size() < suppression.names.size()) {
    finding.help = fmt::format("take {} out of it", join_prose(names, "and"));
    return finding;
  }
  finding.help = "remove the comment";
  const edit::Surroundings around(suppression.comment);
  // Other words before the directive are the user's own.
  if (trim(suppression.comment.text().substr(1)).starts_with("trainplan:") && around.rest().empty()) {
    finding.fixes.push_back(
      {finding.help, false, {{around.starts_line() ? around.whole_lines() : around.with_blanks_before(), ""}}});
  }
  return finding;
}

}  // namespace

void check_suppressions(Checked& checked) {
  int faults_left = k_most_suppression_faults;
  for (const Suppression& suppression : checked.job->launch->suppressions) {
    if (suppression.names.empty()) {
      checked.add({launch_rules::k_unknown_suppression, suppression.comment, "this comment names no rule to ignore"});
    }
    for (const std::string& name : suppression.names) {
      if (std::string fault = faults_left > 0 ? why_not_ignorable(name) : ""; !fault.empty()) {
        --faults_left;
        checked.add({launch_rules::k_unknown_suppression, suppression.comment, std::move(fault)});
      }
    }
  }
}

void find_unused_suppressions(std::span<Checked> launches, const Input& input) {
  std::vector<Location> reported;
  for (Checked& checked : launches) {
    for (const Suppression& suppression : checked.job->launch->suppressions) {
      // A comment in a shared file may serve another script.
      if (suppression.comment.file->path != input.path || may_be_for_other_code(suppression, input) ||
          std::ssize(reported) == k_most_suppression_faults || std::ranges::count(reported, suppression.comment) > 0) {
        continue;
      }
      std::vector<std::string> names = suppression.names;
      std::erase_if(names, [&](const std::string& name) {
        const ListedRule* rule = find_rule(name);
        return rule == nullptr || rule->info == &launch_rules::k_unused_suppression || needs_more_than_launch(*rule) ||
               std::ranges::any_of(launches, [&](const Checked& any) { return may_need(any, suppression, name); });
      });
      if (!names.empty()) {
        reported.push_back(suppression.comment);
        checked.add(unused(suppression, names));
      }
    }
  }
}

}  // namespace trainplan
