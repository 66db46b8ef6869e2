#pragma once

#include "plan/fit/economies.hpp"
#include "plan/fit/layouts.hpp"
#include "plan/fit/step_time.hpp"

namespace trainplan::fit {

/// The job on one device with an economy switched on. The memory model reads from it what that economy does, so the
/// sketch need not know.
struct Probe {
  Economy economy;
  Resolution state;
  memory::Workload work;
  Chunk chunk;
};

/// Nothing if the economy leaves the job's memory unknown.
std::optional<Probe> probe_of(const Economy& economy, const Subject& subject, const Editor& editor);

/// A layout with a choice of economies.
struct Choice {
  std::size_t activations = 0;
  std::size_t optimizer = 0;
  std::int64_t rung = 0;
};

struct Footprint {
  double peak_bytes = 0;
  double pinned_host_bytes = 0;
};

/// Guesses at time and memory from an average layer, far more cheaply than a candidate is checked. It errs on
/// the low side, so what it finds too slow or too large needs no closer look.
class Sketcher {
public:
  Sketcher(const Subject& subject, const Machine& machine, const Overlaps& overlaps, const Layouts& layouts,
           const std::vector<Probe>& activations, const std::vector<Probe>& optimizers);

  /// With no economy to pay for, and whatever memory that takes.
  double least_seconds(const Layout& layout);
  /// Call this before asking about a layout's choices.
  void turn_to(const Layout& layout);
  /// Between steps.
  double least_bytes(std::size_t optimizer) const;
  Footprint memory_of(const Choice& choice, const Ladder& ladder);
  /// The lowest rung, from the choice's own up, on which its memory is within the limits.
  std::optional<std::int64_t> lowest_rung_within(const Footprint& limits, Choice choice, const Ladder& ladder);
  double seconds_of(const Choice& choice, const Ladder& ladder);

private:
  /// The average layer, for one microbatch.
  struct LayerSketch {
    double forward_seconds = 0;
    double backward_seconds = 0;
    double kept = 0;
    double hosted = 0;
    double scratch = 0;
  };

  struct EconomySketch {
    LayerSketch counted;
    LayerSketch other;
  };

  struct SlicingSketch {
    double plain_seconds = 0;
    double head_seconds = 0;
    memory::HeadTensors head;
    /// Filled in when they are first needed.
    std::vector<EconomySketch> economies;
  };

  struct StageSketch {
    double layers = 0;
    /// Microbatches in flight at its fullest, in whole stages.
    double in_flight = 0;
    bool has_head = false;
    /// By optimizer economy.
    std::vector<StageLoad> loads;
  };

  struct Kind {
    model::Layer layer;
    double share = 0;
  };

  SlicingSketch& slicing_of(const Layout& layout);
  EconomySketch sketch_economy(const Probe& probe) const;
  const EconomySketch& economy_of(const Choice& choice);
  StageSketch sketch_stage(std::int64_t rank) const;
  double pipeline_seconds(const Layout& layout, double layer_seconds, double handover_seconds);

  const Subject& m_subject;
  const Machine& m_machine;
  Overlaps m_overlaps;
  const std::vector<Probe>& m_activations;
  const std::vector<Probe>& m_optimizers;
  std::vector<Kind> m_kinds;
  std::vector<std::optional<SlicingSketch>> m_slicings;

  const Layout* m_layout = nullptr;
  memory::Workload m_work;
  std::vector<StageSketch> m_stages;
};

}  // namespace trainplan::fit
