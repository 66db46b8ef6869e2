#pragma once

#include "plan/fit/layouts.hpp"
#include "plan/fit/memory_options.hpp"
#include "plan/time/step_time.hpp"

namespace trainplan::fit {

/// The job on one device with one option switched on. The memory model reads from it what that option does, so the
/// rough estimate need not know.
struct ResolvedOption {
  MemoryOption option;
  Resolution state;
  memory::Workload work;
  Chunk chunk;
};

/// Nothing if the option leaves the job's memory unknown.
std::optional<ResolvedOption> resolve_option(const MemoryOption& option, const BaseJob& base,
                                             const JobFlags& job_flags);

/// A layout with a choice of memory options.
struct Choice {
  std::size_t activations = 0;
  std::size_t optimizer = 0;
  std::int64_t recomputed = 0;
};

struct Footprint {
  double peak_bytes = 0;
  double pinned_host_bytes = 0;
};

/// Guesses at time and memory from an average layer, far more cheaply than a candidate is checked. It errs on
/// the low side, so what it finds too slow or too large needs no closer look.
class RoughEstimator {
public:
  RoughEstimator(const BaseJob& base, const Machine& machine, const timing::Execution& execution,
                 const Layouts& layouts, const std::vector<ResolvedOption>& activations,
                 const std::vector<ResolvedOption>& optimizers, const Anchor& anchor);

  /// With no memory option to pay for, and whatever memory that takes.
  double least_seconds(const Layout& layout);
  /// Call this before asking about a layout's choices.
  void set_layout(const Layout& layout);
  /// Between steps.
  double least_bytes(std::size_t optimizer) const;
  Footprint memory_of(const Choice& choice, const RecomputeRange& range);
  /// The fewest recomputed layers, and no fewer than the choice has, with which its memory is within the limits.
  std::optional<std::int64_t> fewest_recomputed_within(const Footprint& limits, Choice choice,
                                                       const RecomputeRange& range);
  double seconds_of(const Choice& choice, const RecomputeRange& range);

private:
  /// The average layer, for one microbatch.
  struct RoughLayer {
    double forward_seconds = 0;
    double backward_seconds = 0;
    double kept = 0;
    double on_host = 0;
    double scratch = 0;
  };

  struct RoughOption {
    RoughLayer counted;
    RoughLayer other;
  };

  struct RoughStageLayout {
    double plain_seconds = 0;
    double head_seconds = 0;
    memory::HeadTensors head;
    /// Filled in when they are first needed.
    std::vector<RoughOption> options;
  };

  struct RoughStage {
    double layers = 0;
    /// Microbatches in flight at its fullest, in whole stages.
    double in_flight = 0;
    bool has_head = false;
    /// One for each of the optimizer's options.
    std::vector<timing::StageLoad> loads;
  };

  struct Kind {
    model::Layer layer;
    double share = 0;
  };

  RoughStageLayout& stage_layout_of(const Layout& layout);
  RoughOption estimate_option(const ResolvedOption& resolved) const;
  const RoughOption& option_of(const Choice& choice);
  RoughStage estimate_stage(std::int64_t rank) const;
  double pipeline_seconds(const Layout& layout, double layer_seconds, double handover_seconds);

  const BaseJob& m_base;
  const Machine& m_machine;
  timing::Execution m_execution;
  const std::vector<ResolvedOption>& m_activations;
  const std::vector<ResolvedOption>& m_optimizers;
  double m_pace;
  double m_activation_factor;
  std::vector<Kind> m_kinds;
  std::vector<std::optional<RoughStageLayout>> m_stage_layouts;

  const Layout* m_layout = nullptr;
  memory::Workload m_work;
  std::vector<RoughStage> m_stages;
};

}  // namespace trainplan::fit
