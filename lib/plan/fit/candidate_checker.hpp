#pragma once

#include <map>

#include "plan/fit/base_job.hpp"
#include "plan/fit/fit.hpp"

namespace trainplan::fit {

/// A valid change to the job.
struct Candidate {
  Edits edits;
  Figures figures;
};

/// Whether some edit that the search can make may clear the finding.
bool depends_on_layout(const Finding& finding);

/// Puts changes to the checker, which alone decides what is valid.
class CandidateChecker {
public:
  CandidateChecker(const Checked& checked, const CheckOptions& options, const Request& request, const BaseJob& base,
                   const JobFlags& job_flags);

  /// Drops any tuning flag that the edits make invalid. Nothing if an error or a new warning is left.
  std::optional<Candidate> try_out(const Edits& edits);
  /// Whether `after` raises nothing that `before` does not, of what would turn a candidate down.
  bool accepts_step(const Resolution& before, const Resolution& after);
  /// Writes the edits into the job's words and checks those from the start, as `check` would.
  std::optional<Proposal> confirm(const Candidate& candidate);

  std::int64_t candidates_checked() const { return m_candidates_checked; }
  std::vector<Obstacle> obstacles() const;

private:
  using Findings = std::vector<const Finding*>;

  bool objects_to(const RuleInfo& rule, Severity severity) const;
  Findings objections_in(const Resolution& state) const;
  std::vector<Flag> droppable_for(const Finding& finding, const Resolution& state) const;
  bool drop_cause(const Findings& objections, Resolution& state) const;
  std::optional<Figures> measure(const Resolution& state) const;
  void record(const Findings& objections);

  const Checked& m_checked;
  const CheckOptions& m_options;
  const Request& m_request;
  const BaseJob& m_base;
  const JobFlags& m_job_flags;
  /// The rules that the job raises as it is, without being stopped by them.
  std::vector<std::pair<const RuleInfo*, Severity>> m_known;
  std::map<std::string_view, Obstacle> m_obstacles;
  std::int64_t m_candidates_checked = 0;
};

}  // namespace trainplan::fit
