#pragma once

#include "plan/fit/seconds.hpp"
#include "plan/memory/savings.hpp"

namespace trainplan::fit {

/// The transfers that a job runs beside computation.
struct Overlaps {
  bool tensor = false;
  bool experts = false;
  /// It takes effect only with more than one chunk in a stage.
  bool pipeline = false;
  bool gradients = false;
  bool parameters = false;
};

/// As the flags ask, whether or not this layout has such transfers. Throws Undecided if one is unknown.
Overlaps overlaps_of(Reader& c);

/// One microbatch in one part of the model.
struct PassCost {
  Seconds forward;
  Seconds backward;

  double total() const { return forward.total() + backward.total(); }
  void add(const PassCost& other, double times = 1);
};

/// Times the parts of a model under one layout, from their arithmetic and the bytes that they move.
class PassTimer {
public:
  PassTimer(const Machine& machine, const Overlaps& overlaps, const memory::Workload& work)
      : m_machine(machine), m_overlaps(overlaps), m_work(work) {}

  PassCost layer(const model::Layer& layer, const memory::LayerUse& use) const;
  /// The output layer and the loss.
  PassCost head() const;
  /// Handing a chunk's result to the next stage, and its gradient back.
  PassCost handover(double chunk_forward_seconds, bool is_interleaved) const;

private:
  PassCost product(double rows, double weights_used, double weights_held) const;
  PassCost linear_pair(double first_outputs, double second_inputs) const;
  PassCost compressed_projections() const;
  PassCost compressed_core(const model::Layer& layer) const;
  PassCost projections(model::Attention kind) const;
  PassCost attention_core(model::Attention kind) const;
  PassCost mlp(double width) const;
  PassCost routed_experts() const;
  Transfer dispatch() const;
  double traffic_seconds(double bytes) const { return bytes / m_machine.memory_bandwidth; }

  const Machine& m_machine;
  const Overlaps& m_overlaps;
  const memory::Workload& m_work;
};

}  // namespace trainplan::fit
