#include <algorithm>
#include <map>

#include "report/common/columns.hpp"
#include "report/findings/formats.hpp"

namespace trainplan {
namespace {

struct RuleCount {
  std::string_view rule;
  Severity severity = Severity::error;
  int count = 0;
  int safe_fixes = 0;
  int unsafe_fixes = 0;
};

std::vector<RuleCount> counts_by_rule(const Report& report) {
  std::map<std::pair<Severity, std::string_view>, RuleCount> by_rule;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      RuleCount& row = by_rule
                         .try_emplace({finding.severity, finding.rule->name},
                                      RuleCount{finding.rule->name, finding.severity})
                         .first->second;
      ++row.count;
      if (!finding.fixes.empty()) {
        ++(finding.fixes.front().is_safe ? row.safe_fixes : row.unsafe_fixes);
      }
    }
  }
  std::vector<RuleCount> counts;
  counts.reserve(by_rule.size());
  for (const auto& [key, row] : by_rule) {
    counts.push_back(row);
  }
  std::ranges::stable_sort(counts, std::greater(), &RuleCount::count);
  return counts;
}

}  // namespace

std::string statistics_as_text(const Report& report) {
  std::vector<Row> rows;
  for (const RuleCount& row : counts_by_rule(report)) {
    const int fixes = row.safe_fixes + row.unsafe_fixes;
    rows.push_back({std::to_string(row.count), std::string(name_of(row.severity)), std::string(row.rule),
                    fixes == 0
                      ? ""
                      : std::to_string(fixes) + (row.unsafe_fixes > 0 ? " with --fix --unsafe-fixes" : " with --fix")});
  }
  return rows.empty() ? "" : aligned(rows, "rlll");
}

std::string statistics_as_json(const Report& report) {
  JsonWriter json;
  json.begin_array();
  for (const RuleCount& row : counts_by_rule(report)) {
    json.begin_object(JsonWriter::Layout::compact).field("rule", row.rule).field("severity", name_of(row.severity));
    json.field("count", row.count)
      .field("safe_fixes", row.safe_fixes)
      .field("unsafe_fixes", row.unsafe_fixes)
      .end_object();
  }
  return json.end_array().finish();
}

}  // namespace trainplan
