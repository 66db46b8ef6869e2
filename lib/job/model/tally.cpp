#include "job/model/tally.hpp"

#include <algorithm>

#include "flags/handles.hpp"

namespace trainplan::model {

Weights& Weights::operator+=(const Weights& other) {
  dense += other.dense;
  expert += other.expert;
  frozen_dense += other.frozen_dense;
  frozen_expert += other.frozen_expert;
  quantized += other.quantized;
  largest_dense = std::max(largest_dense, other.largest_dense);
  largest_expert = std::max(largest_expert, other.largest_expert);
  non_matrix += other.non_matrix;
  largest_matrix = std::max(largest_matrix, other.largest_matrix);
  dense_padding += other.dense_padding;
  expert_padding += other.expert_padding;
  return *this;
}

Int buffer_alignment(Reader& c) {
  // That feature makes every rounding go up to an even number of steps.
  return is_enabled_by(c, flag::reuse_fp32_param) ? 128 : 64;
}

Int share(Int whole, Int parts) {
  if (parts < 1 || whole % parts != 0) {
    throw Undecided{"layer sizes that the ranks can divide"};
  }
  return whole / parts;
}

Tally::Tally(Reader& c)
    : m_reader(c),
      m_tp(c[flag::tensor_model_parallel_size]),
      m_alignment(buffer_alignment(c)),
      m_is_tp_2d(is_enabled_by(c, flag::tp_2d)),
      m_has_lora(c.on(flag::lora_target_modules)),
      m_quantizes(m_has_lora && c.on(flag::qlora)) {}

void Tally::tensor(Int elements) {
  add(elements, 1, Part::non_matrix);
}

void Tally::matrix(Int elements) {
  add(elements, 1, Part::matrix);
}

void Tally::constant(Int elements) {
  m_weights.frozen_dense += std::max<Int>(0, elements);
}

void Tally::norm(Int width) {
  const Int held = m_is_tp_2d ? share(width, m_reader[flag::tp_y]) : width;
  add(held, m_reader.is(flag::normalization, "LayerNorm") ? 2 : 1, Part::non_matrix);
}

void Tally::linear(const Linear& layer) {
  matrix(layer.inputs * layer.outputs);
  if (layer.has_bias) {
    tensor(layer.outputs);
  }
  if (is_lora_target(layer.name)) {
    add(layer.inputs * m_reader[flag::lora_r], 1, Part::matrix, true);
    add(layer.outputs * m_reader[flag::lora_r], 1, Part::matrix, true);
  }
}

void Tally::parallel_linear(const Linear& layer) {
  linear(layer);
  m_weights.quantized += m_quantizes ? layer.inputs * layer.outputs : 0;
}

void Tally::column(std::string_view name, Int inputs, Int outputs, bool has_bias) {
  parallel_linear({name, inputs, share(outputs, m_tp), has_bias});
}

void Tally::row(std::string_view name, Int inputs, Int outputs, bool has_bias) {
  parallel_linear({name, share(inputs, m_tp), outputs, has_bias});
}

void Tally::column_2d(std::string_view name, Int inputs, Int outputs, bool has_bias) {
  if (m_is_tp_2d) {
    linear({name, share(inputs, m_reader[flag::tp_y]), share(outputs, m_reader[flag::tp_x]), has_bias});
  } else {
    column(name, inputs, outputs, has_bias);
  }
}

void Tally::row_2d(std::string_view name, Int inputs, Int outputs, bool has_bias) {
  if (m_is_tp_2d) {
    linear({name, share(inputs, m_reader[flag::tp_x]), share(outputs, m_reader[flag::tp_y]), has_bias});
  } else {
    row(name, inputs, outputs, has_bias);
  }
}

void Tally::expert_linear(const Linear& layer, Int count, bool is_stacked) {
  const Int together = is_stacked ? count : 1;
  const Int copies = is_stacked ? 1 : count;
  add(layer.inputs * layer.outputs * together, copies, Part::expert);
  m_weights.quantized += m_quantizes ? layer.inputs * layer.outputs * count : 0;
  if (layer.has_bias) {
    add(layer.outputs, count, Part::expert);
  }
  // Stacked experts get adapters whichever modules are named.
  if (is_stacked ? m_has_lora : is_lora_target(layer.name)) {
    add(layer.inputs * m_reader[flag::lora_r] * together, copies, Part::expert, true);
    add(layer.outputs * m_reader[flag::lora_r] * together, copies, Part::expert, true);
  }
}

void Tally::add(Int elements, Int copies, Part part, bool is_adapter) {
  const bool is_expert = part == Part::expert;
  if (elements < 0 || copies < 0) {
    throw Undecided{"layer sizes that are not negative"};
  }
  if (m_has_lora && !is_adapter) {
    (is_expert ? m_weights.frozen_expert : m_weights.frozen_dense) += elements * copies;
    return;
  }
  (is_expert ? m_weights.expert : m_weights.dense) += elements * copies;
  (is_expert ? m_weights.expert_padding : m_weights.dense_padding) += (round_up(elements, m_alignment) - elements) *
                                                                      copies;
  Int& largest = is_expert ? m_weights.largest_expert : m_weights.largest_dense;
  largest = std::max(largest, elements);
  if (part == Part::non_matrix) {
    m_weights.non_matrix += elements * copies;
  } else if (part == Part::matrix) {
    m_weights.largest_matrix = std::max(m_weights.largest_matrix, elements);
  }
}

bool Tally::is_lora_target(std::string_view name) {
  return m_has_lora && m_reader.includes(flag::lora_target_modules, name);
}

}  // namespace trainplan::model
