#include "check/tools/checked_tool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "base/text.hpp"
#include "check/code/cited_code.hpp"
#include "check/tools/tool_fix.hpp"
#include "check/tools/tool_rule.hpp"
#include "check/tools/tool_words.hpp"

namespace trainplan {
namespace {

CheckedTool parsed_with(const Launch& call, ToolCode code) {
  CheckedTool tool{.call = &call, .code = std::move(code)};
  tool.arguments = parse_tool_arguments(call.argv, tool.code.parser);
  return tool;
}

bool is_error_finding(const ToolFinding& finding) {
  return finding.diagnostic.severity == Severity::error;
}

/// A rule is trusted only with the code that it was checked against.
void run_rule(const ToolRule& rule, CheckedTool& tool, const CheckOptions& options, std::vector<ToolFinding>& found) {
  const RuleInfo& info = rule.step.info;
  const Stack& release = *tool.code.release;
  ToolContext context(tool, info);
  try {
    rule.check(context);
  } catch (const Undecided& undecided) {
    if (!undecided.needs.empty()) {
      tool.unchecked.push_back({info.name, undecided.needs, info.phase});
    }
  }
  if (context.findings.empty()) {
    return;
  }
  const CitedCode cited = cited_code_of(info.name, releases_of(release), *tool.code.checkouts, *options.library,
                                        *options.files);
  const bool is_other_code = tool.code.is_in_view && cited != CitedCode::unseen
                               ? cited != CitedCode::same
                               : tool.code.is_fork || tool.has_unread_code;
  if (is_other_code || !release.has_checked(info.name)) {
    tool.unchecked.push_back({info.name, fmt::format("a review of this {}", tool.name()), info.phase});
  } else {
    std::ranges::move(context.findings, std::back_inserter(found));
  }
}

std::vector<ToolFinding> findings_of(CheckedTool& tool, const CheckOptions& options) {
  std::vector<ToolFinding> found = judge_words(tool);
  for (const ToolRule* rule : tool_rules()) {
    if (rule->is_for(tool.code)) {
      run_rule(*rule, tool, options, found);
    }
  }
  return found;
}

/// Where nothing says which release runs, an error needs the run to fail on each that takes its flags.
void hold_against_others(const CheckedTool& tool, std::span<CheckedTool> others, const CheckOptions& options,
                         std::vector<ToolFinding>& found) {
  StackSet passing = 0;
  for (CheckedTool& other : std::ranges::any_of(found, is_error_finding) ? others : std::span<CheckedTool>()) {
    passing |= std::ranges::none_of(findings_of(other, options), is_error_finding) ? other.code.release->bit : 0;
  }
  for (ToolFinding& finding : found) {
    if (passing != 0 && is_error_finding(finding)) {
      finding.diagnostic.severity = Severity::warning;
      finding.diagnostic.notes.push_back(fmt::format("it stops {} {}, but not {}; state the release with --stack",
                                                     tool.code.release->title, tool.code.release->version,
                                                     names_of(passing, &Stack::title)));
    }
  }
}

bool is_ignored(const RuleInfo& rule, const CheckOptions& options) {
  return std::ranges::any_of(options.ignored,
                             [&](std::string_view name) { return name == rule.name || name == name_of(rule.phase); });
}

void keep_findings(CheckedTool& tool, std::vector<ToolFinding> found, const CheckOptions& options) {
  const Launch& call = *tool.call;
  tool.fails = std::ranges::any_of(found, is_error_finding);
  std::erase_if(found, [&](const ToolFinding& finding) {
    const auto covers = [&](const Suppression& suppression) { return suppression.covers(finding.diagnostic); };
    return is_ignored(*finding.diagnostic.rule, options) || std::ranges::any_of(call.suppressions, covers);
  });
  std::erase_if(tool.unchecked,
                [&](const Unchecked& rule) { return is_ignored({.name = rule.name, .phase = rule.phase}, options); });
  std::ranges::stable_sort(found, {},
                           [](const ToolFinding& finding) { return finding.diagnostic.primary.where.offset; });
  for (ToolFinding& finding : found) {
    if (call.condition && is_error_finding(finding)) {
      finding.diagnostic.severity = Severity::warning;
      finding.diagnostic.related.push_back({call.condition, "an error if the command runs, which depends on this"});
    }
    tool.diagnostics.push_back(std::move(finding.diagnostic));
  }
  ToolTrial trial(tool, options);
  for (std::size_t index = 0; index < found.size(); ++index) {
    Diagnostic& diagnostic = tool.diagnostics[index];
    const auto is_mended = [&](const CheckedTool& after) {
      return std::ranges::count(after.diagnostics, diagnostic.rule, &Diagnostic::rule) <
             std::ranges::count(tool.diagnostics, diagnostic.rule, &Diagnostic::rule);
    };
    if (auto fix = found[index].change ? trial.run(*found[index].change, is_mended) : std::nullopt) {
      diagnostic.help = diagnostic.help.empty() ? fix->title : diagnostic.help;
      diagnostic.fixes.push_back(std::move(*fix));
    }
  }
}

}  // namespace

std::string_view CheckedTool::name() const {
  return file_name_of(script_of(code.tool, *code.release));
}

Location CheckedTool::place_of(std::string_view spelling) const {
  const auto* given = arguments.find(spelling);
  const Location place = given != nullptr ? given->value_word().origin() : call->entry->where;
  return place ? place : call->where;
}

std::optional<CheckedTool> check_tool(const Launch& call, const CheckOptions& options, const LaunchOrigin& origin) {
  std::vector<CheckedTool> fitting;
  for (ToolCode& code : possible_code_of(call, options)) {
    fitting.push_back(parsed_with(call, std::move(code)));
  }
  if (fitting.empty()) {
    return std::nullopt;
  }
  const std::size_t fewest = count_misfits(*std::ranges::min_element(fitting, {}, count_misfits));
  std::erase_if(fitting, [&](const CheckedTool& each) { return count_misfits(each) > fewest; });
  CheckedTool tool = std::move(fitting.front());
  // A stack's bare name means its default release.
  const bool is_settled = tool.code.is_stated && tool.code.release->is(k_default_releases) && !tool.code.is_in_view;
  const std::span<CheckedTool> others = std::span(fitting).subspan(is_settled ? fitting.size() : 1);
  tool.releases = tool.code.release->bit;
  for (const CheckedTool& other : others) {
    tool.releases |= other.code.release->bit;
  }
  tool.origin = origin;
  std::vector<ToolFinding> found = findings_of(tool, options);
  hold_against_others(tool, others, options, found);
  keep_findings(tool, std::move(found), options);
  return tool;
}

std::vector<CheckedTool> check_tools(const Input& input, const CheckOptions& options,
                                     const std::shared_ptr<const ReadRequest>& request) {
  std::vector<CheckedTool> tools;
  // A mistake that the runs of a loop share is reported with the first.
  std::set<std::tuple<const SourceFile*, std::uint32_t, std::string>> seen;
  for (std::size_t index = 0; index < input.tools.size(); ++index) {
    auto tool = check_tool(input.tools[index], options, {request, index, input.launches.size(), input.work_bytes()});
    if (tool) {
      std::erase_if(tool->diagnostics, [&](const Diagnostic& finding) {
        return !seen.emplace(finding.primary.where.file, finding.primary.where.offset, finding.message).second;
      });
      tools.push_back(std::move(*tool));
    }
  }
  return tools;
}

}  // namespace trainplan
