// A best-first search. Rough estimates put the candidates in order, and only those that could still win are checked.

#include <algorithm>
#include <iterator>
#include <map>
#include <queue>

#include "base/error.hpp"
#include "flags/handles.hpp"
#include "plan/fit/candidate_checker.hpp"
#include "plan/fit/rough_estimate.hpp"
#include "plan/fit/shortlist.hpp"
#include "plan/memory/budget.hpp"

namespace trainplan::fit {
namespace {

constexpr std::int64_t k_most_checks = 4000;
/// The order by memory is nearly right, so this many valid candidates hold the closest one.
constexpr int k_most_near_misses = 60;

/// A layout, or one choice of memory options for it, that waits to be looked at. It cannot beat `bound`.
struct Pending {
  double bound = 0;
  std::size_t layout = 0;
  std::optional<Choice> choice;

  auto order() const {
    const Choice chosen = choice.value_or(Choice());
    return std::tuple(bound, layout, chosen.activations, chosen.optimizer);
  }
  bool operator>(const Pending& other) const { return order() > other.order(); }
};

using Queue = std::priority_queue<Pending, std::vector<Pending>, std::greater<>>;

/// What checking has shown about a layout.
struct LayoutStatus {
  enum class Verdict : std::uint8_t { open, valid, invalid };

  Verdict verdict = Verdict::open;
  /// What stays on the device beside the state in the rough estimate. No memory option changes it.
  double buffer_bytes = 0;
};

/// The kinds of process group that a layout uses, which decide how much of a device goes to their buffers.
unsigned groups_in_use(const Layout& layout) {
  const memory::Degrees& split = layout.stage_layout->split;
  const auto replicas = static_cast<double>(layout.replicas);
  unsigned kinds = 0;
  for (const double size :
       {split.tp, split.tp_x, split.cp, split.ulysses, split.ring(), split.ep, split.etp, replicas,
        replicas * split.cp * split.tp / (split.ep * split.etp), static_cast<double>(layout.pipeline->stages())}) {
    kinds = 2 * kinds + (size > 1 ? 1 : 0);
  }
  return kinds;
}

double limit_of(const DeviceBudget& budget) {
  return static_cast<double>(budget.usable_bytes()) / (1 + budget.margin);
}

class Search {
public:
  Search(const Checked& checked, const CheckOptions& options, const Request& request, const BaseJob& base,
         const Machine& machine, const timing::Execution& execution)
      : m_request(request),
        m_machine(machine),
        m_base(base),
        m_job_flags(*checked.job, request.kept),
        m_checker(checked, options, request, base, m_job_flags),
        m_filter(checked, request.allowed),
        m_layouts(base, m_job_flags, m_filter),
        m_activations(usable(activation_options(base, m_job_flags), m_plain_edits)),
        m_optimizers(usable(optimizer_options(m_job_flags), m_plain_edits)),
        m_estimator(base, machine, execution, m_layouts, m_activations, m_optimizers, request.device.anchor),
        m_shortlist(checked, request, machine, base, m_job_flags, m_checker),
        m_statuses(m_layouts.all().size()) {
    const Resolution alone = resolve(*checked.job, base.on_one_device);
    Reader c(alone);
    m_highest_limit = limit_of(budget_for(c, request.device));
  }

  void run(Result& result) {
    if (result.current) {
      m_shortlist.consider({{}, *result.current});
    }
    find_fastest();
    result.is_cut_short = is_exhausted();
    if (m_shortlist.is_empty()) {
      find_smallest();
    }
    result.proposals = m_shortlist.take_proposals();
    result.closest = result.proposals.empty() ? m_shortlist.take_closest() : std::nullopt;
    result.obstacles = m_checker.obstacles();
    result.avoided_effects = m_filter.avoided();
    result.layouts_tried = std::ssize(m_layouts.all());
    result.candidates_checked = m_checker.candidates_checked();
  }

private:
  /// Leaves out the options that are refused whatever the layout. Adds the edits that switch all off.
  std::vector<ResolvedOption> usable(std::vector<MemoryOption> options, Edits& plain_edits) {
    std::erase_if(options, [&](const MemoryOption& option) { return !m_filter.admits(option.edits); });
    const auto is_removal = [](const Edit& edit) { return edit.value.is_none(); };
    Edits all_off;
    for (const MemoryOption& option : options) {
      all_off = option.edits.size() > all_off.size() && std::ranges::all_of(option.edits, is_removal) ? option.edits
                                                                                                      : all_off;
    }
    merge(plain_edits, all_off);
    merge(all_off, m_base.on_one_device);
    const Resolution plain = resolve(m_job_flags.job(), all_off);
    std::vector<ResolvedOption> kept;
    for (const MemoryOption& option : options) {
      // The job's own may need more than one device.
      std::optional<ResolvedOption> resolved = resolve_option(option, m_base, m_job_flags);
      if (resolved && (&option == &options.front() || m_checker.accepts_step(plain, resolved->state))) {
        kept.push_back(std::move(*resolved));
      }
    }
    return kept;
  }

  bool is_exhausted() const { return m_request.prunes && m_checker.candidates_checked() >= k_most_checks; }

  RecomputeRange range_of(const Layout& layout, std::size_t activations) const {
    return {m_activations[activations].option, *layout.pipeline, m_job_flags};
  }

  Edits layout_edits(const Layout& layout) const {
    Edits edits = layout.stage_layout->edits;
    merge(edits, layout.pipeline->edits);
    if (layout.microbatches > 1 && !m_job_flags.is_given(flag::global_batch_size) &&
        !m_job_flags.is_given(flag::step_batch_size_schedule)) {
      edits.emplace_back(flag::global_batch_size, m_base.global_batch);
    }
    return edits;
  }

  /// The most that a rough estimate may show, as far as checks have told.
  Footprint limits_for(std::size_t layout, std::size_t optimizer) const {
    if (!m_request.prunes) {
      return {k_never, k_never};
    }
    const auto known = m_limits.find({groups_in_use(m_layouts.all()[layout]), optimizer});
    return {(known == m_limits.end() ? m_highest_limit : known->second) - m_statuses[layout].buffer_bytes,
            m_machine.host_memory};
  }

  /// The choice with the fewest recomputed layers that may fit, and no fewer than it has.
  std::optional<Pending> pending_from(std::size_t index, Choice choice) {
    const Layout& layout = m_layouts.all()[index];
    const RecomputeRange range = range_of(layout, choice.activations);
    m_estimator.set_layout(layout);
    const auto recomputed = m_estimator.fewest_recomputed_within(limits_for(index, choice.optimizer), choice, range);
    if (!recomputed) {
      return std::nullopt;
    }
    choice.recomputed = *recomputed;
    const std::size_t edits =
      layout.stage_layout->edits.size() + layout.pipeline->edits.size() +
      edits_with_count(m_activations[choice.activations].option, range, choice.recomputed, m_job_flags).size() +
      m_optimizers[choice.optimizer].option.edits.size();
    return Pending{score_of(m_estimator.seconds_of(choice, range), edits), index, choice};
  }

  void push_choices(std::size_t index, Queue& queue) {
    m_estimator.set_layout(m_layouts.all()[index]);
    const double to_beat = m_request.prunes ? m_shortlist.score_to_beat(m_layouts.all()[index]) : k_never;
    for (std::size_t optimizer = 0; optimizer < m_optimizers.size(); ++optimizer) {
      const bool has_room = m_estimator.least_bytes(optimizer) <= limits_for(index, optimizer).peak_bytes;
      for (std::size_t activations = 0; has_room && activations < m_activations.size(); ++activations) {
        if (const std::optional<Pending> pending = pending_from(index, {activations, optimizer});
            pending && pending->bound < to_beat) {
          queue.push(*pending);
        }
      }
    }
  }

  std::optional<Candidate> check(std::size_t index, const Choice& choice) {
    const Layout& layout = m_layouts.all()[index];
    Edits edits = layout_edits(layout);
    merge(edits, edits_with_count(m_activations[choice.activations].option, range_of(layout, choice.activations),
                                  choice.recomputed, m_job_flags));
    merge(edits, m_optimizers[choice.optimizer].option.edits);
    std::optional<Candidate> candidate = m_checker.try_out(edits);
    LayoutStatus& status = m_statuses[index];
    if (candidate) {
      const Figures& figures = candidate->figures;
      m_estimator.set_layout(layout);
      const double buffers = static_cast<double>(figures.memory.allocated_bytes) -
                             m_estimator.least_bytes(choice.optimizer);
      status = {LayoutStatus::Verdict::valid, std::max(0.0, buffers)};
      m_limits[{groups_in_use(layout), choice.optimizer}] = limit_of(figures.budget);
    } else if (status.verdict == LayoutStatus::Verdict::open) {
      // If the layout itself is at fault, its other choices need no check.
      Edits plain = layout_edits(layout);
      merge(plain, m_plain_edits);
      status.verdict = m_checker.try_out(plain) ? LayoutStatus::Verdict::valid : LayoutStatus::Verdict::invalid;
    }
    return candidate;
  }

  /// A rough estimate can be a little too large as well, so fewer recomputed layers may fit too.
  void try_fewer_recomputed(std::size_t layout, Choice choice) {
    for (const std::int64_t first = range_of(m_layouts.all()[layout], choice.activations).first;
         --choice.recomputed >= first;) {
      if (const std::optional<Candidate> candidate = check(layout, choice);
          !candidate || !m_shortlist.consider(*candidate)) {
        return;
      }
    }
  }

  void check_pending(const Pending& pending, Queue& queue) {
    // Checks since it was queued may have ruled out its count of recomputed layers.
    std::optional<Pending> next = pending_from(pending.layout, *pending.choice);
    if (next && next->choice->recomputed == pending.choice->recomputed) {
      Choice choice = *pending.choice;
      const std::optional<Candidate> candidate = check(pending.layout, choice);
      if (!candidate) {
        return;
      }
      if (m_shortlist.consider(*candidate)) {
        try_fewer_recomputed(pending.layout, choice);
        return;
      }
      ++choice.recomputed;
      next = pending_from(pending.layout, choice);
    }
    if (next) {
      queue.push(*next);
    }
  }

  void find_fastest() {
    std::vector<Pending> layouts;
    for (const Layout& layout : m_layouts.all()) {
      const std::size_t edits = layout.stage_layout->edits.size() + layout.pipeline->edits.size();
      layouts.push_back({score_of(m_estimator.least_seconds(layout), edits), layouts.size()});
    }
    for (Queue queue({}, std::move(layouts)); !queue.empty() && !is_exhausted();) {
      const Pending pending = queue.top();
      queue.pop();
      if (m_statuses[pending.layout].verdict == LayoutStatus::Verdict::invalid ||
          (m_request.prunes && pending.bound >= m_shortlist.score_to_beat(m_layouts.all()[pending.layout]))) {
        continue;
      }
      if (pending.choice) {
        check_pending(pending, queue);
      } else {
        push_choices(pending.layout, queue);
      }
    }
  }

  std::optional<Pending> smallest_choice(std::size_t index) {
    const Layout& layout = m_layouts.all()[index];
    m_estimator.set_layout(layout);
    Pending smallest{k_never, index};
    for (std::size_t activations = 0; activations < m_activations.size(); ++activations) {
      const RecomputeRange range = range_of(layout, activations);
      for (std::size_t optimizer = 0; optimizer < m_optimizers.size(); ++optimizer) {
        const Choice choice{activations, optimizer, range.last};
        const Footprint rough = m_estimator.memory_of(choice, range);
        if (rough.peak_bytes < smallest.bound && rough.pinned_host_bytes <= m_machine.host_memory) {
          smallest = {rough.peak_bytes, index, choice};
        }
      }
    }
    return smallest.choice ? std::optional(smallest) : std::nullopt;
  }

  void find_smallest() {
    std::vector<Pending> layouts;
    for (const Layout& layout : m_layouts.all()) {
      m_estimator.set_layout(layout);
      Pending& pending = layouts.emplace_back(Pending{k_never, layouts.size()});
      for (std::size_t optimizer = 0; optimizer < m_optimizers.size(); ++optimizer) {
        pending.bound = std::min(pending.bound, m_estimator.least_bytes(optimizer));
      }
    }
    const std::int64_t most_checks = m_checker.candidates_checked() + k_most_checks / 4;
    int misses = 0;
    for (Queue queue({}, std::move(layouts));
         !queue.empty() && misses < k_most_near_misses && m_checker.candidates_checked() < most_checks;) {
      const Pending pending = queue.top();
      queue.pop();
      if (m_statuses[pending.layout].verdict == LayoutStatus::Verdict::invalid) {
        continue;
      }
      if (!pending.choice) {
        if (const std::optional<Pending> smallest = smallest_choice(pending.layout)) {
          queue.push(*smallest);
        }
      } else if (const std::optional<Candidate> candidate = check(pending.layout, *pending.choice)) {
        m_shortlist.consider(*candidate);
        ++misses;
      }
    }
  }

  const Request& m_request;
  const Machine& m_machine;
  const BaseJob& m_base;
  JobFlags m_job_flags;
  CandidateChecker m_checker;
  SideEffectFilter m_filter;
  Layouts m_layouts;
  /// What switches off as many of the job's own memory options as may be.
  Edits m_plain_edits;
  std::vector<ResolvedOption> m_activations;
  std::vector<ResolvedOption> m_optimizers;
  RoughEstimator m_estimator;
  Shortlist m_shortlist;

  std::vector<LayoutStatus> m_statuses;
  /// For a peak: on a lone device, and by the groups in use and the optimizer's option.
  double m_highest_limit = 0;
  std::map<std::pair<unsigned, std::size_t>, double> m_limits;
};

bool has_lasting_error(const Checked& checked) {
  return std::ranges::any_of(checked.diagnostics, [&](const Diagnostic& diagnostic) {
    return diagnostic.severity == Severity::error &&
           std::ranges::none_of(checked.resolution.findings, [&](const Finding& finding) {
             return &finding.step->info == diagnostic.rule && depends_on_layout(finding);
           });
  });
}

}  // namespace

Result search(const Checked& checked, const CheckOptions& options, const Request& request) {
  Reader c(checked.resolution);
  Result result{.machine = machine_for(c, request.device), .has_lasting_error = has_lasting_error(checked)};
  if (result.has_lasting_error) {
    return result;
  }
  try {
    const BaseJob base = base_job_of(checked);
    result.global_batch = base.global_batch;
    if (const memory::Assessment own = memory::assess(c, request.device);
        own.estimate && !checked.has(Severity::error)) {
      result.current = decided([&] { return figures_of(c, own, request.device); });
    }
    Search(checked, options, request, base, result.machine, timing::execution_of(c)).run(result);
    if (result.proposals.empty() && !result.avoided_effects.empty()) {
      Request lenient = request;
      std::ranges::copy(serious_effect_names(), std::back_inserter(lenient.allowed));
      Search(checked, options, lenient, base, result.machine, timing::execution_of(c)).run(result);
    }
  } catch (const Undecided& doubt) {
    if (!doubt.needs.empty() || !checked.has(Severity::error)) {
      throw Error("this job cannot be fitted: " + doubt.clause());
    }
    result.has_lasting_error = true;
  }
  return result;
}

}  // namespace trainplan::fit
