#pragma once

#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "plan/fit/candidate_checker.hpp"
#include "plan/fit/layouts.hpp"

namespace trainplan::fit {

inline constexpr double k_never = std::numeric_limits<double>::infinity();

/// The step's time, with a price on each changed flag. Lower is better.
double score_of(double seconds, std::size_t edits);

/// TP, whether it is TP-2D, PP and EP, which decide where the weights lie. Proposals that agree in these differ too
/// little to show both, unless the job loads weights and one leaves them where they are: the last member says that.
using WeightLayout = std::tuple<double, bool, double, double, bool>;

/// Keeps the candidates that are worth showing: the best for each way to place the weights, or else the nearest miss.
class Shortlist {
public:
  Shortlist(const Checked& checked, const Request& request, const Machine& machine, const BaseJob& base,
            const JobFlags& job_flags, CandidateChecker& checker);

  /// Says whether it fits.
  bool consider(const Candidate& candidate);
  /// The score that a layout must beat in order to be shown.
  double score_to_beat(const Layout& layout) const;
  bool is_empty() const { return m_best.empty(); }

  /// Fastest first.
  std::vector<Proposal> take_proposals();
  std::optional<Proposal> take_closest() { return std::move(m_closest); }

private:
  struct Scored {
    double score = k_never;
    Proposal proposal;
  };

  WeightLayout weight_layout_of(const memory::Degrees& split, std::int64_t stages, const Edits& edits) const;
  void lower_cutoff();

  const Checked& m_checked;
  const Request& m_request;
  double m_host_memory;
  CandidateChecker& m_checker;
  bool m_loads_weights;
  WeightLayout m_own_weights;
  std::map<WeightLayout, Scored> m_best;
  double m_cutoff = k_never;
  std::optional<Proposal> m_closest;
};

}  // namespace trainplan::fit
