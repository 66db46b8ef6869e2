// A best-first search. Sketches put the candidates in order, and only those that could still win are checked.

#include <algorithm>
#include <map>
#include <queue>

#include "base/error.hpp"
#include "flags/handles.hpp"
#include "plan/fit/judge.hpp"
#include "plan/fit/shortlist.hpp"
#include "plan/fit/sketch.hpp"
#include "plan/memory/budget.hpp"

namespace trainplan::fit {
namespace {

constexpr std::int64_t k_most_checks = 4000;
/// The order by memory is nearly right, so this many valid candidates hold the closest one.
constexpr int k_most_near_misses = 60;

/// A layout, or one choice of economies for it, with a bound that it cannot beat.
struct Lead {
  double bound = 0;
  std::size_t layout = 0;
  std::optional<Choice> choice;

  auto order() const {
    const Choice chosen = choice.value_or(Choice());
    return std::tuple(bound, layout, chosen.activations, chosen.optimizer);
  }
  bool operator>(const Lead& other) const { return order() > other.order(); }
};

using Leads = std::priority_queue<Lead, std::vector<Lead>, std::greater<>>;

/// What checking has shown about a layout.
struct Experience {
  enum class Verdict : std::uint8_t { open, valid, invalid };

  Verdict verdict = Verdict::open;
  /// What stays on the device beside the sketched state. No economy changes it.
  double buffer_bytes = 0;
};

/// The kinds of process group that a layout uses, which decide how much of a device goes to their buffers.
unsigned groups_in_use(const Layout& layout) {
  const memory::Degrees& split = layout.slicing->split;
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
  Search(const Checked& checked, const CheckOptions& options, const Request& request, const Subject& subject,
         const Overlaps& overlaps)
      : m_request(request),
        m_subject(subject),
        m_editor(*checked.job, request.kept),
        m_judge(checked, options, request, subject, m_editor),
        m_layouts(subject, m_editor),
        m_activations(usable(activation_economies(subject, m_editor), m_plain_edits)),
        m_optimizers(usable(optimizer_economies(m_editor), m_plain_edits)),
        m_sketcher(subject, request.machine, overlaps, m_layouts, m_activations, m_optimizers),
        m_shortlist(request, subject, m_editor, m_judge),
        m_experience(m_layouts.all().size()) {
    const Resolution alone = resolve(*checked.job, subject.on_one_device);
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
    result.obstacles = m_judge.obstacles();
    result.layouts_tried = std::ssize(m_layouts.all());
    result.candidates_checked = m_judge.candidates_checked();
  }

private:
  /// Leaves out the economies that the checker refuses whatever the layout. Adds the edits that switch all off.
  std::vector<Probe> usable(const std::vector<Economy>& economies, Edits& plain_edits) {
    const auto is_removal = [](const Edit& edit) { return edit.value.is_none(); };
    Edits all_off;
    for (const Economy& economy : economies) {
      all_off = economy.edits.size() > all_off.size() && std::ranges::all_of(economy.edits, is_removal) ? economy.edits
                                                                                                        : all_off;
    }
    merge(plain_edits, all_off);
    merge(all_off, m_subject.on_one_device);
    const Resolution plain = resolve(m_editor.job(), all_off);
    std::vector<Probe> probes;
    for (const Economy& economy : economies) {
      // The job's own may need more than one device.
      std::optional<Probe> probe = probe_of(economy, m_subject, m_editor);
      if (probe && (&economy == &economies.front() || m_judge.accepts_step(plain, probe->state))) {
        probes.push_back(std::move(*probe));
      }
    }
    return probes;
  }

  bool is_exhausted() const { return m_request.prunes && m_judge.candidates_checked() >= k_most_checks; }

  Ladder ladder_of(const Layout& layout, std::size_t activations) const {
    return {m_activations[activations].economy, *layout.pipeline, m_editor};
  }

  Edits layout_edits(const Layout& layout) const {
    Edits edits = layout.slicing->edits;
    merge(edits, layout.pipeline->edits);
    if (layout.microbatches > 1 && !m_editor.is_given(flag::global_batch_size)) {
      edits.emplace_back(flag::global_batch_size, m_subject.global_batch);
    }
    return edits;
  }

  /// The most that a sketch may show, as far as checks have told.
  Footprint limits_for(std::size_t layout, std::size_t optimizer) const {
    if (!m_request.prunes) {
      return {k_never, k_never};
    }
    const auto known = m_limits.find({groups_in_use(m_layouts.all()[layout]), optimizer});
    return {(known == m_limits.end() ? m_highest_limit : known->second) - m_experience[layout].buffer_bytes,
            m_request.machine.host_memory};
  }

  /// The choice on the lowest rung, from its own up, that may fit.
  std::optional<Lead> lead_from(std::size_t index, Choice choice) {
    const Layout& layout = m_layouts.all()[index];
    const Ladder ladder = ladder_of(layout, choice.activations);
    m_sketcher.turn_to(layout);
    const auto rung = m_sketcher.lowest_rung_within(limits_for(index, choice.optimizer), choice, ladder);
    if (!rung) {
      return std::nullopt;
    }
    choice.rung = *rung;
    const std::size_t edits = layout.slicing->edits.size() + layout.pipeline->edits.size() +
                              edits_for_rung(m_activations[choice.activations].economy, ladder, choice.rung, m_editor)
                                .size() +
                              m_optimizers[choice.optimizer].economy.edits.size();
    return Lead{score_of(m_sketcher.seconds_of(choice, ladder), edits), index, choice};
  }

  void push_choices(std::size_t index, Leads& leads) {
    m_sketcher.turn_to(m_layouts.all()[index]);
    const double to_beat = m_request.prunes ? m_shortlist.score_to_beat(m_layouts.all()[index]) : k_never;
    for (std::size_t optimizer = 0; optimizer < m_optimizers.size(); ++optimizer) {
      const bool has_room = m_sketcher.least_bytes(optimizer) <= limits_for(index, optimizer).peak_bytes;
      for (std::size_t activations = 0; has_room && activations < m_activations.size(); ++activations) {
        if (const std::optional<Lead> lead = lead_from(index, {activations, optimizer});
            lead && lead->bound < to_beat) {
          leads.push(*lead);
        }
      }
    }
  }

  std::optional<Candidate> check(std::size_t index, const Choice& choice) {
    const Layout& layout = m_layouts.all()[index];
    Edits edits = layout_edits(layout);
    merge(edits, edits_for_rung(m_activations[choice.activations].economy, ladder_of(layout, choice.activations),
                                choice.rung, m_editor));
    merge(edits, m_optimizers[choice.optimizer].economy.edits);
    std::optional<Candidate> candidate = m_judge.try_out(edits);
    Experience& experience = m_experience[index];
    if (candidate) {
      const Figures& figures = candidate->figures;
      m_sketcher.turn_to(layout);
      const double buffers = static_cast<double>(figures.memory.allocated_bytes) -
                             m_sketcher.least_bytes(choice.optimizer);
      experience = {Experience::Verdict::valid, std::max(0.0, buffers)};
      m_limits[{groups_in_use(layout), choice.optimizer}] = limit_of(figures.budget);
    } else if (experience.verdict == Experience::Verdict::open) {
      // If the layout itself is at fault, its other choices need no check.
      Edits plain = layout_edits(layout);
      merge(plain, m_plain_edits);
      experience.verdict = m_judge.try_out(plain) ? Experience::Verdict::valid : Experience::Verdict::invalid;
    }
    return candidate;
  }

  /// A sketch can be a little too large as well, so a rung that fits may not be the lowest that does.
  void descend(std::size_t layout, Choice choice) {
    for (const std::int64_t first = ladder_of(m_layouts.all()[layout], choice.activations).first;
         --choice.rung >= first;) {
      if (const std::optional<Candidate> candidate = check(layout, choice);
          !candidate || !m_shortlist.consider(*candidate)) {
        return;
      }
    }
  }

  void follow(const Lead& lead, Leads& leads) {
    // Checks since the lead was made may have ruled its rung out.
    std::optional<Lead> next = lead_from(lead.layout, *lead.choice);
    if (next && next->choice->rung == lead.choice->rung) {
      Choice choice = *lead.choice;
      const std::optional<Candidate> candidate = check(lead.layout, choice);
      if (!candidate) {
        return;
      }
      if (m_shortlist.consider(*candidate)) {
        descend(lead.layout, choice);
        return;
      }
      ++choice.rung;
      next = lead_from(lead.layout, choice);
    }
    if (next) {
      leads.push(*next);
    }
  }

  void find_fastest() {
    std::vector<Lead> layouts;
    for (const Layout& layout : m_layouts.all()) {
      const std::size_t edits = layout.slicing->edits.size() + layout.pipeline->edits.size();
      layouts.push_back({score_of(m_sketcher.least_seconds(layout), edits), layouts.size()});
    }
    for (Leads leads({}, std::move(layouts)); !leads.empty() && !is_exhausted();) {
      const Lead lead = leads.top();
      leads.pop();
      if (m_experience[lead.layout].verdict == Experience::Verdict::invalid ||
          (m_request.prunes && lead.bound >= m_shortlist.score_to_beat(m_layouts.all()[lead.layout]))) {
        continue;
      }
      if (lead.choice) {
        follow(lead, leads);
      } else {
        push_choices(lead.layout, leads);
      }
    }
  }

  std::optional<Lead> smallest_choice(std::size_t index) {
    const Layout& layout = m_layouts.all()[index];
    m_sketcher.turn_to(layout);
    Lead smallest{k_never, index};
    for (std::size_t activations = 0; activations < m_activations.size(); ++activations) {
      const Ladder ladder = ladder_of(layout, activations);
      for (std::size_t optimizer = 0; optimizer < m_optimizers.size(); ++optimizer) {
        const Choice choice{activations, optimizer, ladder.last};
        const Footprint sketch = m_sketcher.memory_of(choice, ladder);
        if (sketch.peak_bytes < smallest.bound && sketch.pinned_host_bytes <= m_request.machine.host_memory) {
          smallest = {sketch.peak_bytes, index, choice};
        }
      }
    }
    return smallest.choice ? std::optional(smallest) : std::nullopt;
  }

  void find_smallest() {
    std::vector<Lead> layouts;
    for (const Layout& layout : m_layouts.all()) {
      m_sketcher.turn_to(layout);
      Lead& lead = layouts.emplace_back(Lead{k_never, layouts.size()});
      for (std::size_t optimizer = 0; optimizer < m_optimizers.size(); ++optimizer) {
        lead.bound = std::min(lead.bound, m_sketcher.least_bytes(optimizer));
      }
    }
    const std::int64_t most_checks = m_judge.candidates_checked() + k_most_checks / 4;
    int misses = 0;
    for (Leads leads({}, std::move(layouts));
         !leads.empty() && misses < k_most_near_misses && m_judge.candidates_checked() < most_checks;) {
      const Lead lead = leads.top();
      leads.pop();
      if (m_experience[lead.layout].verdict == Experience::Verdict::invalid) {
        continue;
      }
      if (!lead.choice) {
        if (const std::optional<Lead> smallest = smallest_choice(lead.layout)) {
          leads.push(*smallest);
        }
      } else if (const std::optional<Candidate> candidate = check(lead.layout, *lead.choice)) {
        m_shortlist.consider(*candidate);
        ++misses;
      }
    }
  }

  const Request& m_request;
  const Subject& m_subject;
  Editor m_editor;
  Judge m_judge;
  Layouts m_layouts;
  /// What switches off as many of the job's own economies as may be.
  Edits m_plain_edits;
  std::vector<Probe> m_activations;
  std::vector<Probe> m_optimizers;
  Sketcher m_sketcher;
  Shortlist m_shortlist;

  std::vector<Experience> m_experience;
  /// For a peak: on a lone device, and by the groups in use and the optimizer's economy.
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
  Result result{.has_lasting_error = has_lasting_error(checked)};
  if (result.has_lasting_error) {
    return result;
  }
  Reader c(checked.resolution);
  try {
    const Subject subject = subject_of(checked);
    result.global_batch = subject.global_batch;
    if (const memory::Assessment own = memory::assess(c); own.estimate && !checked.has(Severity::error)) {
      result.current = decided([&] { return figures_of(c, own, request.device, request.machine); });
    }
    Search(checked, options, request, subject, overlaps_of(c)).run(result);
  } catch (const Undecided& doubt) {
    if (!doubt.needs.empty() || !checked.has(Severity::error)) {
      throw Error("this job cannot be fitted: " + doubt.clause());
    }
    result.has_lasting_error = true;
  }
  return result;
}

}  // namespace trainplan::fit
