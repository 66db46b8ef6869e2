#pragma once

#include <cstdint>
#include <string_view>

#include "job/model/model.hpp"

namespace trainplan::model {

/// One device's slice of a linear layer.
struct Linear {
  /// The module's name, which `--lora-target-modules` refers to.
  std::string_view name;
  Int inputs;
  Int outputs;
  bool has_bias = false;
};

/// Adds up the tensors of a part of the model.
class Tally {
public:
  explicit Tally(Reader& c);

  /// A tensor that never gets an adapter, and is no matrix of a layer.
  void tensor(Int elements);
  /// A matrix that never gets an adapter.
  void matrix(Int elements);
  /// A table that is stored with the parameters and never trained.
  void constant(Int elements);
  /// A norm of the kind that `--normalization` names. TP-2D splits it along y.
  void norm(Int width);
  void linear(const Linear& layer);
  /// Linear layers whose outputs, or whose inputs, are split across the tensor-parallel ranks.
  void column(std::string_view name, Int inputs, Int outputs, bool has_bias = false);
  void row(std::string_view name, Int inputs, Int outputs, bool has_bias = false);
  /// The same where TP-2D puts its own layers in their place, if it is on.
  void column_2d(std::string_view name, Int inputs, Int outputs, bool has_bias);
  void row_2d(std::string_view name, Int inputs, Int outputs, bool has_bias);
  /// One linear layer in each of `count` routed experts. Stacked experts keep all of them in one tensor.
  void expert_linear(const Linear& layer, Int count, bool is_stacked);

  bool is_tp_2d() const { return m_is_tp_2d; }
  const Weights& weights() const { return m_weights; }

private:
  enum class Part : std::uint8_t { non_matrix, matrix, expert };

  void add(Int elements, Int copies, Part part, bool is_adapter = false);
  void parallel_linear(const Linear& layer);
  bool is_lora_target(std::string_view name);

  Reader& m_reader;
  Int m_tp;
  Int m_alignment;
  bool m_is_tp_2d;
  bool m_has_lora;
  bool m_quantizes;
  Weights m_weights;
};

/// `whole / parts`, which must be exact. A rule reports it when it is not.
Int share(Int whole, Int parts);

}  // namespace trainplan::model
