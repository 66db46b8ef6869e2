#pragma once

#include "plan/device/machine.hpp"
#include "plan/memory/savings.hpp"
#include "plan/time/counter.hpp"

namespace trainplan::timing {

/// One microbatch in one part of the model.
struct PassCost {
  Seconds forward;
  Seconds backward;
  double model_flops = 0;

  double total() const { return forward.total() + backward.total(); }
  void add(const PassCost& other, double times = 1);
};

/// The device's time for one pass, without the host's launches.
Seconds price(const Machine& machine, const Quantities& pass);

/// Prices the parts of a model under one layout.
class PassTimer {
public:
  PassTimer(const Machine& machine, const Execution& execution, const memory::Workload& work)
      : m_machine(machine), m_execution(execution), m_work(work), m_counter(execution, work) {}

  PassCost layer(const model::Layer& layer, const memory::LayerUse& use) const;
  PassCost embedding() const;
  /// The output layer and the loss.
  PassCost head() const;
  /// Handing a chunk's result to the next stage, and its gradient back.
  PassCost handover(double chunk_forward_seconds, bool is_interleaved) const;

private:
  PassCost cost_of(const Part& part) const;
  void add_launches(PassCost& cost, std::initializer_list<const Part*> parts) const;
  void add_reference_model(PassCost& cost) const;
  double seconds_redone(const LayerParts& parts, const model::Layer& layer, memory::SavedSet dropped) const;
  PassCost end_of_model(const Part& part, bool takes_batch) const;

  const Machine& m_machine;
  const Execution& m_execution;
  const memory::Workload& m_work;
  Counter m_counter;
};

}  // namespace trainplan::timing
