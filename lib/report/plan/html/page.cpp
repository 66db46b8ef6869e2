#include "base/text.hpp"
#include "base/version.hpp"
#include "report/common/markup.hpp"
#include "report/findings/formats.hpp"
#include "report/plan/formats.hpp"
#include "report/plan/html/sections.hpp"
#include "report/plan/overview.hpp"

namespace trainplan::html {
namespace {

constexpr std::size_t k_most_listed_findings = 50;
constexpr std::size_t k_most_finding_characters = 2'000;

std::string titled(std::string_view id, std::string_view title, std::string_view aside, const std::string& body) {
  return body.empty()
           ? ""
           : fmt::format("<section id=\"{}\"><h2>{} <small>{}</small></h2>\n{}</section>\n", id, title, aside, body);
}

std::string fact_list(const Overview& overview) {
  std::string out;
  for (const Overview::Fact& fact : overview.facts) {
    out += fmt::format("<dt>{}<dd>", fact.label);
    if (!fact.verdict.empty()) {
      out += fmt::format(R"(<b class="{}">{}</b>{})", tone_name(fact.tone), escape_markup(fact.verdict),
                         fact.text.empty() ? "" : ": ");
    }
    out += escape_markup(fact.text) + "\n";
  }
  return fmt::format("<dl>{}</dl>", out);
}

std::string split_table(const Overview& overview) {
  std::string rows;
  for (const Overview::Split& split : overview.splits) {
    rows += fmt::format(R"(<tr><td>{}<td class="n">{}<td class="n">{}<td>{}<td>{})", split.name, split.size,
                        split.groups, split.first_group, split.reach);
  }
  return rows.empty() ? ""
                      : fmt::format(R"(<div class="scroll"><table><tr><th>kind<th class="n">size<th class="n">groups)"
                                    "<th>ranks of the first<th>{}{}</table></div>",
                                    overview.splits.front().reach.empty() ? "" : "traffic", rows);
}

std::string rewrite_list(const Overview& overview) {
  std::string items;
  for (const Overview::Change& change : overview.rewrites) {
    items += fmt::format("<li><code>{}</code>: <code>{}</code> &rarr; <code>{}</code>\n<small>{}</small></li>",
                         escape_markup(change.flag), escape_markup(change.from), escape_markup(change.to),
                         escape_markup(change.because));
  }
  return items.empty() ? "" : fmt::format("<ul>{}</ul>", items);
}

std::string finding_list(const std::vector<ShownFinding>& findings) {
  std::string items;
  for (const ShownFinding& finding : std::span(findings).first(std::min(findings.size(), k_most_listed_findings))) {
    items += fmt::format(R"(<li><b class="{}">{}</b> <code>{}</code>: {}</li>)",
                         finding.severity == Severity::warning ? "doubtful" : "soft", name_of(finding.severity),
                         finding.rule->name, escape_markup(abridged(full_message(finding), k_most_finding_characters)));
  }
  if (findings.size() > k_most_listed_findings) {
    items += fmt::format("<li>and {} more</li>", findings.size() - k_most_listed_findings);
  }
  return items.empty() ? "" : fmt::format("<ul>{}</ul>", items);
}

std::string note_list(const Overview& overview) {
  std::string items;
  for (const std::string& note : overview.notes) {
    items += fmt::format("<li>{}</li>", escape_markup(note));
  }
  return items.empty() ? "" : fmt::format("<ul>{}</ul>", items);
}

std::string page_body(const Plan& plan, const ConfigReport& report, const Overview& overview) {
  std::string memory = memory_bars(plan);
  if (!memory.empty() && !overview.limit.empty()) {
    memory += fmt::format(R"(<p class="legend">{}</p>)", legend_entry("limit", escape_markup(overview.limit)));
  }
  return fmt::format(R"(<header><h1>{}</h1><p class="soft">Plan for {}, by trainplan {}</p>{}</header>)",
                     escape_markup(overview.source), overview.stack, version(), fact_list(overview)) +
         titled("layers", "Layers", "counted from 0", layer_grid(plan)) +
         titled("memory", "Memory", "of one device, estimated", memory) +
         titled("time", "Time", "of one step, estimated", step_bar(plan)) +
         titled("schedule", "Pipeline schedule", "", schedule_picture(plan)) +
         titled("groups", "Parallel groups", "", split_table(overview)) +
         titled("ranks", "Ranks on nodes", "", rank_map(plan)) +
         titled("rewrites", "Values that the stack rewrites", "", rewrite_list(overview)) +
         titled("findings", "Findings", "", finding_list(report.findings)) +
         titled("notes", "Notes", "", note_list(overview));
}

}  // namespace
}  // namespace trainplan::html

std::string trainplan::plan_as_html(const Plan& plan, const ConfigReport& report) {
  const Overview overview = overview_of(plan, report);
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Plan for {}</title>
<style>{}</style>
</head>
<body>
{}</body>
</html>
)",
                     escape_markup(overview.source), html::style_sheet(), html::page_body(plan, report, overview));
}
