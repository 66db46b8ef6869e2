#include "plan/fit/shortlist.hpp"

#include <algorithm>

#include "flags/handles.hpp"

namespace trainplan::fit {
namespace {

/// A flag is worth changing only if that gains this share of the step.
constexpr double k_price_of_edit = 0.005;
/// Nothing that takes this many times as long as the best is worth showing.
constexpr double k_slowest_shown = 2;

/// A shorter list is cut from one of this length, so that both start alike.
constexpr std::size_t k_least_ranked = 5;
/// The score of a layout with this many edits stands for that of any other that is as fast.
constexpr std::size_t k_many_edits = 10;

bool has_weights_to_load(const Checked& checked) {
  Reader c(checked.resolution);
  return decided([&] { return loads_weights(c); }).value_or(true);
}

/// As the flags state it, whether or not that is valid.
WeightLayout own_weight_layout(const BaseJob& base, const JobFlags& job_flags, bool loads) {
  const auto size = [&](Flag flag) { return static_cast<double>(job_flags.integer(flag)); };
  const double tp = size(flag::tensor_model_parallel_size);
  return {tp, job_flags.is_on(flag::tp_2d), size(flag::pipeline_model_parallel_size),
          size(flag::expert_model_parallel_size) * (base.spreads_experts_over_tp ? tp : 1), loads};
}

}  // namespace

double score_of(double seconds, std::size_t edits) {
  return seconds * (1 + k_price_of_edit * static_cast<double>(edits));
}

Shortlist::Shortlist(const Checked& checked, const Request& request, const Machine& machine, const BaseJob& base,
                     const JobFlags& job_flags, CandidateChecker& checker)
    : m_checked(checked),
      m_request(request),
      m_host_memory(machine.host_memory),
      m_checker(checker),
      m_loads_weights(has_weights_to_load(checked)),
      m_own_weights(own_weight_layout(base, job_flags, m_loads_weights)) {}

WeightLayout Shortlist::weight_layout_of(const memory::Degrees& split, std::int64_t stages, const Edits& edits) const {
  WeightLayout weights{split.tp, split.is_tp_2d(), static_cast<double>(stages), split.ep, m_loads_weights};
  std::get<4>(weights) = m_loads_weights && weights == m_own_weights && !moves_weights(m_checked, edits);
  return weights;
}

bool Shortlist::consider(const Candidate& candidate) {
  const Figures& figures = candidate.figures;
  if (static_cast<double>(figures.pinned_host_bytes) > m_host_memory) {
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
  const WeightLayout weights = weight_layout_of(figures.split, figures.schedule.stages, candidate.edits);
  const double score = score_of(figures.step.seconds.total(), candidate.edits.size());
  if (const auto best = m_best.find(weights); best == m_best.end() || score < best->second.score) {
    if (std::optional<Proposal> proposal = m_checker.confirm(candidate)) {
      m_best[weights] = {score, std::move(*proposal)};
      lower_cutoff();
    }
  }
  return true;
}

void Shortlist::lower_cutoff() {
  std::vector<double> seconds;
  seconds.reserve(m_best.size());
  for (const auto& entry : m_best) {
    seconds.push_back(entry.second.proposal.figures.step.seconds.total());
  }
  std::ranges::sort(seconds);
  const std::size_t count = std::max(m_request.count, k_least_ranked);
  m_cutoff = std::min(k_slowest_shown * seconds.front(), seconds.size() < count
                                                           ? k_never
                                                           : std::max(score_of(seconds.front(), k_many_edits),
                                                                      score_of(seconds[count - 1], k_many_edits / 2)));
}

double Shortlist::score_to_beat(const Layout& layout) const {
  Edits edits = layout.stage_layout->edits;
  merge(edits, layout.pipeline->edits);
  const WeightLayout weights = weight_layout_of(layout.stage_layout->split, layout.pipeline->stages(), edits);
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
  const auto seconds_of = [](const Scored* scored) { return scored->proposal.figures.step.seconds.total(); };
  std::ranges::stable_sort(ranked, {}, seconds_of);
  ranked.resize(std::min(ranked.size(), m_request.count));
  // A job that keeps its sizes keeps its checkpoints, which can be worth more than speed.
  const auto own = m_best.find(m_own_weights);
  if (own != m_best.end() && (m_request.count > 1 || m_loads_weights) &&
      std::ranges::count(ranked, &own->second) == 0) {
    ranked.resize(std::min(ranked.size(), std::max<std::size_t>(m_request.count - 1, 1)));
    ranked.push_back(&own->second);
  }
  std::ranges::stable_sort(ranked, {}, seconds_of);
  std::vector<Proposal> proposals;
  proposals.reserve(ranked.size());
  for (Scored* scored : ranked) {
    proposals.push_back(std::move(scored->proposal));
  }
  return proposals;
}

}  // namespace trainplan::fit
