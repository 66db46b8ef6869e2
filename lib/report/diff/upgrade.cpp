#include "report/diff/upgrade.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "flags/parse_rules.hpp"
#include "report/findings/report.hpp"

namespace trainplan::diff {
namespace {

void add_lost_flags(const Job& from, const FlagSet& to, std::vector<Change>& changes) {
  for (const Occurrence& given : from.arguments.occurrences) {
    const std::string_view spelling = given.spec->spelling;
    if (to.find(spelling) == nullptr) {
      const std::string_view renamed = to.meant_by(spelling);
      changes.push_back({Section::flags, std::string(spelling), Form::plain, spelling,
                         renamed.empty() ? std::nullopt : std::optional<Value>(renamed)});
    }
  }
}

/// A flag that has come to take a list has its old default as the one item, and None and an empty list both mean off.
bool is_same_default(const Value& a, const Value& b) {
  const auto is_nothing = [](const Value& value) {
    return !value.is_truthy() && value.type() != Value::Type::integer && value.type() != Value::Type::real;
  };
  return a.to_string() == b.to_string() || (is_nothing(a) && is_nothing(b));
}

/// Returns the attributes that it has spoken of.
std::set<std::string_view> add_defaults(const Checked& from, const Checked& to, std::vector<Change>& changes) {
  const FlagSet& before = from.job->setup->flags();
  const FlagSet& after = to.job->setup->flags();
  std::set<std::string_view> attributes;
  for (Flag flag; flag.index < all_attributes().size(); ++flag.index) {
    const Value& a = before.defaults()[flag.index];
    const Value& b = after.defaults()[flag.index];
    if (before.spec_of(flag) == nullptr || after.spec_of(flag) == nullptr || from.job->arguments.is_given[flag.index] ||
        is_same_default(a, b)) {
      continue;
    }
    // The stack may work the value out itself, whatever the default.
    const Value& settled = from.resolution.validated[flag.index];
    if (settled.is_unknown() || !is_same_default(settled, to.resolution.validated[flag.index])) {
      attributes.insert(after.spec_of(flag)->attribute);
      changes.push_back({Section::defaults, std::string(after.spec_of(flag)->attribute), Form::plain, a, b});
    }
  }
  return attributes;
}

/// The errors and warnings of each rule, one line apiece.
std::map<std::string_view, Value::List> findings_by_rule(const Checked& checked, std::span<const Change> lost_flags) {
  std::map<std::string_view, Value::List> lines;
  for (const ShownFinding& finding : report_on("", checked).findings) {
    const bool is_told = finding.rule == &parse_rules::k_unknown_flag &&
                         std::ranges::count(lost_flags, finding.flags.front(), &Change::name) > 0;
    if (finding.severity != Severity::note && !is_told) {
      const ShownLabel& place = finding.primary;
      const std::string line = place.line == 0 || place.is_command_line ? "" : fmt::format(" on line {}", place.line);
      lines[finding.rule->name].emplace_back(fmt::format("{}{}: {}", name_of(finding.severity), line, finding.message));
    }
  }
  return lines;
}

void add_findings(const Checked& from, const Checked& to, std::vector<Change>& changes) {
  auto before = findings_by_rule(from, {});
  auto after = findings_by_rule(to, changes);
  std::set<std::string_view> rules;
  for (const auto* side : {&before, &after}) {
    for (const auto& [rule, lines] : *side) {
      rules.insert(rule);
    }
  }
  // A message may name its release, which is no change.
  const auto has_same_place = [](const Value& a, const Value& b) {
    return a.text().substr(0, a.text().find(':')) == b.text().substr(0, b.text().find(':'));
  };
  for (const std::string_view rule : rules) {
    if (!std::ranges::equal(before[rule], after[rule], has_same_place)) {
      changes.push_back({Section::findings, std::string(rule), Form::names, before[rule], after[rule]});
    }
  }
}

}  // namespace

std::vector<Change> upgrade_changes(const Checked& from, const Checked& to, std::vector<Change> between_plans) {
  std::vector<Change> changes;
  add_lost_flags(*from.job, to.job->setup->flags(), changes);
  const std::set<std::string_view> told = add_defaults(from, to, changes);
  add_findings(from, to, changes);
  for (Change& change : between_plans) {
    const bool is_news = change.section == Section::arguments
                           ? change.a && change.b && !is_same_default(*change.a, *change.b) &&
                               !told.contains(change.name)
                           : change.name != "stack" && change.name != "stack_version" && change.name != "warnings";
    if (is_news) {
      changes.push_back(std::move(change));
    }
  }
  return changes;
}

}  // namespace trainplan::diff
