#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "verify/checks/checks.hpp"
#include "verify/checks/grid.hpp"

namespace trainplan::verify {
namespace {

constexpr std::size_t k_most_grid_ranks = 256;
constexpr std::size_t k_scaled_tokens = 96;
constexpr std::size_t k_scaled_batch = 3;
/// A shard that is a multiple of the cube unit's 16 columns stays one.
constexpr std::size_t k_cube_columns = 16;

class GridSuite {
public:
  explicit GridSuite(const Context& context) : m_context(context), m_plan(context.plan) {
    m_grid = {.x = m_plan.degree("tp_x"), .y = m_plan.degree("tp_y"), .dtype = context.dtype()};
    m_suite = {.abilities = {Ability::matmul}, .team_size = m_grid.x * m_grid.y};
    if (m_suite.team_size > k_most_grid_ranks) {
      throw Error(fmt::format("its grid has {} ranks, and the limit is {}", m_suite.team_size, k_most_grid_ranks));
    }
    if (m_suite.team_size > 1) {
      m_suite.abilities.push_back(Ability::collectives);
    }
    m_has_ring = m_plan.arg("enable_overlap_ag_with_matmul").is_on();
    m_has_chunks = m_plan.arg("enable_overlap_matmul_with_rs").is_on();
    m_grid.batch = context.scaled(context.batch(), k_scaled_batch, 1);
    const std::size_t unit = std::lcm(m_grid.x, m_has_chunks ? m_grid.y * m_grid.y : m_grid.y);
    const std::size_t sequence = context.scaled(context.sequence(), k_scaled_tokens / m_grid.batch, 2 * unit);
    m_grid.tokens = {sequence * m_grid.batch, context.sequence() * context.batch()};
  }

  Suite build() {
    // The targets differ, so that a transposed or misplaced block cannot fit.
    const Extent hidden = width(m_context.hidden(), 256, m_grid.y);
    const Extent attention = width(m_context.attention_width(), 192, m_grid.x);
    const Extent qkv = width(m_context.qkv_width(), 320, m_grid.x);
    const Extent ffn = width(m_context.ffn(), 384, m_grid.x);
    const Extent fc1 = {ffn.size * (m_context.fc1_width() / ffn.real), m_context.fc1_width()};
    note_remainder("the sequence", m_context.sequence(), std::lcm(m_grid.x, m_grid.y));
    if (!m_fault.empty()) {
      return failing("tp-2d", m_fault);
    }
    add_linear({m_grid, "qkv", Axis::x, hidden, qkv});
    add_linear({m_grid, "proj", Axis::y, attention, hidden});
    add_linear({m_grid, "fc1", Axis::x, hidden, fc1});
    add_linear({m_grid, "fc2", Axis::y, ffn, hidden});
    add_norm("rms-norm", {m_grid, hidden, false});
    add_norm("layer-norm", {m_grid, hidden, true});
    add_fused_kernels();
    return std::move(m_suite);
  }

private:
  static Check failing_check(std::string name, const std::string& reason) {
    return {std::move(name), "", [reason](Rank& rank) { rank.finding.fail(reason + ", so the job cannot run"); }};
  }

  static Suite failing(std::string name, const std::string& reason) {
    return {.checks = {failing_check(std::move(name), reason)}};
  }

  void note_remainder(std::string_view what, std::size_t size, std::size_t parts) {
    if (size % parts != 0 && m_fault.empty()) {
      m_fault = fmt::format("{} of {} does not divide into {} parts", what, size, parts);
    }
  }

  Extent width(std::size_t real, std::size_t target, std::size_t parts) {
    note_remainder("a width", real, parts);
    return {m_context.scaled(real, target, parts * k_cube_columns), real};
  }

  std::string shape_of(const std::string& widths) const {
    return fmt::format("{}, {}x{} grid, {} tokens, {}", name_of(m_grid.dtype), m_grid.x, m_grid.y, m_grid.tokens.text(),
                       widths);
  }

  void add_linear(const Linear& linear) {
    const std::string name = "tp-2d/" + linear.name;
    const std::string shape = shape_of(
      fmt::format("{} inputs, {} outputs", linear.inputs.text(), linear.outputs.text()));
    const auto forward = [&](const char* suffix, ForwardOverlap overlap) -> Check& {
      return m_suite.checks.emplace_back(
        Check{name + suffix, shape, [=](Rank& rank) { check_linear_forward(rank, linear, overlap); }});
    };
    forward("/forward", ForwardOverlap::none);
    if (m_has_ring && linear.name == "fc2") {
      Check& check = forward("/forward-ag-with-matmul", ForwardOverlap::gather_with_matmul);
      note_defect(check, m_grid.y > 1 && m_grid.y % 2 != 0, "hangs when --tp-y is odd");
      note_defect(check, m_plan.arg("add_bias_linear").is_on(), "adds the bias more than once");
    }
    if (m_has_chunks && linear.name == "fc1") {
      note_remainder("the sequence", m_context.sequence(), m_grid.y * m_grid.y);
      Check& check = forward("/forward-matmul-with-rs", ForwardOverlap::matmul_with_scatter);
      if (!m_fault.empty()) {
        check = failing_check(check.name, m_fault);
      }
      note_defect(check, m_context.batch() > 1 && m_grid.y > 1,
                  "mixes up the tokens when --micro-batch-size is above 1");
      note_defect(check, m_grid.y == 1, "returns uninitialized memory when --tp-y is 1");
      note_defect(check, m_plan.arg("add_bias_linear").is_on(), "adds the bias more than once");
    }
    m_suite.checks.push_back({name + "/backward", shape, [=](Rank& rank) { check_linear_backward(rank, linear); }});

    const double inputs = as_real(linear.inputs.size) / as_real(m_grid.size(across(linear.gather_axis)));
    const double outputs = as_real(linear.outputs.size) / as_real(m_grid.size(linear.gather_axis));
    const double elements = (as_real(m_grid.tokens.size) * (inputs + outputs)) + (inputs * outputs);
    m_suite.device_bytes = std::max(m_suite.device_bytes, 4 * elements * as_real(size_of(m_grid.dtype)));
    // A result as it is read, widened, and in double precision.
    m_suite.host_bytes = std::max(m_suite.host_bytes, 16 * elements);
  }

  static void note_defect(Check& check, bool applies, std::string_view defect) {
    if (applies) {
      check.notes.push_back(fmt::format("this ran the intended computation; MindSpeed's own code {}", defect));
    }
  }

  void add_norm(const std::string& name, Norm norm) {
    norm.epsilon = m_plan.arg("norm_epsilon").real(0, 100);
    const std::string shape = shape_of(norm.hidden.text() + " features");
    m_suite.checks.push_back({"tp-2d/" + name + "/forward", shape, [=](Rank& rank) { check_norm(rank, norm, false); }});
    m_suite.checks.push_back({"tp-2d/" + name + "/backward", shape, [=](Rank& rank) { check_norm(rank, norm, true); }});
    const double elements = as_real(m_grid.tokens.size) * as_real(norm.hidden.size) / as_real(m_suite.team_size);
    m_suite.host_bytes = std::max(m_suite.host_bytes, 64 * elements);
  }

  void add_fused_kernels() {
    const bool is_fused = m_plan.arg("coc_fused_kernel").is_on();
    const auto skip = [&](const char* name, std::string reason) {
      m_suite.checks.push_back({.name = name, .skip_reason = std::move(reason)});
    };
    const auto no_interface = [](std::string_view pass) {
      return fmt::format(
        "the fused kernel is in the ATB library, which has no C interface for it; the {} checks ran "
        "the same computation unfused",
        pass);
    };
    if (is_fused) {
      skip("tp-2d/coc-fused-kernel", no_interface("forward"));
    }
    if (m_plan.arg("enable_backward_overlap_ag_with_matmul").is_on()) {
      skip("tp-2d/backward-overlap-fused-kernel",
           is_fused ? no_interface("backward")
                    : "without --coc-fused-kernel the job does not use this fused kernel either, and runs the "
                      "unfused backward pass that was checked");
    }
  }

  const Context& m_context;
  const Plan& m_plan;
  Grid m_grid;
  Suite m_suite;
  bool m_has_ring = false;
  bool m_has_chunks = false;
  /// The first size of the plan that does not divide.
  std::string m_fault;
};

}  // namespace

void add_tp_2d(const Context& context, Suites& suites) {
  suites.push_back(GridSuite(context).build());
}

}  // namespace trainplan::verify
