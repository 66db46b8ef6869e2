#include "plan/fit/shortlist.hpp"

#include <algorithm>

#include "flags/handles.hpp"

namespace trainplan::fit {
namespace {

/// A flag is worth changing only if that gains this share of the step.
constexpr double k_price_of_edit = 0.005;
/// Nothing that takes this many times as long as the best is worth showing.
constexpr double k_slowest_shown = 2;

WeightLayout weight_layout_of(const memory::Degrees& split, std::int64_t stages) {
  return {split.tp, split.is_tp_2d(), static_cast<double>(stages), split.ep};
}

WeightLayout weight_layout_of(const Layout& layout) {
  return weight_layout_of(layout.stage_layout->split, layout.pipeline->stages());
}

/// As the flags state it, whether or not that is valid.
WeightLayout own_weight_layout(const BaseJob& base, const JobFlags& job_flags) {
  const auto size = [&](Flag flag) { return static_cast<double>(job_flags.integer(flag)); };
  const double tp = size(flag::tensor_model_parallel_size);
  return {tp, job_flags.is_on(flag::tp_2d), size(flag::pipeline_model_parallel_size),
          size(flag::expert_model_parallel_size) * (base.spreads_experts_over_tp ? tp : 1)};
}

}  // namespace

double score_of(double seconds, std::size_t edits) {
  return seconds * (1 + k_price_of_edit * static_cast<double>(edits));
}

Shortlist::Shortlist(const Request& request, const BaseJob& base, const JobFlags& job_flags, CandidateChecker& checker)
    : m_request(request), m_checker(checker), m_own_weights(own_weight_layout(base, job_flags)) {}

bool Shortlist::consider(const Candidate& candidate) {
  const Figures& figures = candidate.figures;
  if (static_cast<double>(figures.pinned_host_bytes) > m_request.machine.host_memory) {
    return false;
  }
  if (figures.excess_bytes() > 0) {
    if (m_best.empty() && (!m_closest || figures.excess_bytes() < m_closest->figures.excess_bytes())) {
      if (std::optional<Proposal> proposal = m_checker.confirm(candidate)) {
        m_closest = std::move(proposal);
      }
    }
    return false;
  }
  const WeightLayout weights = weight_layout_of(figures.split, figures.schedule.stages);
  const double score = score_of(figures.step.total(), candidate.edits.size());
  if (const auto best = m_best.find(weights); best == m_best.end() || score < best->second.score) {
    if (std::optional<Proposal> proposal = m_checker.confirm(candidate)) {
      m_best[weights] = {score, std::move(*proposal)};
      lower_cutoff();
    }
  }
  return true;
}

void Shortlist::lower_cutoff() {
  std::vector<double> scores;
  scores.reserve(m_best.size());
  for (const auto& entry : m_best) {
    scores.push_back(entry.second.score);
  }
  std::ranges::sort(scores);
  m_cutoff = std::min(k_slowest_shown * scores.front(),
                      scores.size() < m_request.count ? k_never : scores[m_request.count - 1]);
}

double Shortlist::score_to_beat(const Layout& layout) const {
  const WeightLayout weights = weight_layout_of(layout);
  const auto best = m_best.find(weights);
  return std::min(best == m_best.end() ? k_never : best->second.score, weights == m_own_weights ? k_never : m_cutoff);
}

std::vector<Proposal> Shortlist::take_proposals() {
  std::vector<Scored*> ranked;
  for (auto& [weights, scored] : m_best) {
    if (scored.score <= m_cutoff) {
      ranked.push_back(&scored);
    }
  }
  std::ranges::stable_sort(ranked, {}, &Scored::score);
  ranked.resize(std::min(ranked.size(), m_request.count));
  // A job that keeps its sizes keeps its checkpoints, which can be worth more than speed.
  const auto own = m_best.find(m_own_weights);
  if (own != m_best.end() && m_request.count > 1 && std::ranges::count(ranked, &own->second) == 0) {
    ranked.resize(std::min(ranked.size(), m_request.count - 1));
    ranked.push_back(&own->second);
  }
  std::ranges::stable_sort(ranked, {}, [](const Scored* scored) { return scored->proposal.figures.step.total(); });
  std::vector<Proposal> proposals;
  proposals.reserve(ranked.size());
  for (Scored* scored : ranked) {
    proposals.push_back(std::move(scored->proposal));
  }
  return proposals;
}

}  // namespace trainplan::fit
