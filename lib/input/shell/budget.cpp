#include "input/shell/budget.hpp"

#include <fmt/core.h>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

LimitPassed::LimitPassed(Location place, std::string_view reason)
    : Error(fmt::format("cannot read {}: at line {}, {}", place.file->path, place.line(), reason)),
      m_reason_start(fmt::formatted_size("cannot read {}: ", place.file->path)) {}

Budget::Level::Level(const Budget& budget, int& depth, int most, std::string_view what) : m_depth(depth) {
  if (depth >= most) {
    budget.refuse(fmt::format("{} nest deeper than the limit of {}", what, most));
  }
  ++m_depth;
}

Budget::Parsing::Parsing(Budget& budget, const Text& code, const std::size_t& position)
    : m_budget(budget), m_code(code), m_position(position) {
  m_budget.m_parsing = this;
}

Location Budget::Parsing::place() const {
  return m_code.place(m_position, m_position);
}

void Budget::step(Location place) {
  move_to(place);
  if (++m_steps > limits::k_script_steps) {
    refuse(fmt::format("the script runs more commands than the limit of {}", limits::k_script_steps));
  }
}

void Budget::check_string(std::size_t bytes) const {
  if (bytes > limits::k_string_bytes) {
    refuse("a string grows past the limit of " + format_bytes(static_cast<double>(limits::k_string_bytes)));
  }
}

void Budget::refuse(std::string_view reason) const {
  const Location place = m_parsing != nullptr && m_parsing->place() ? m_parsing->place() : m_place;
  throw LimitPassed(place, reason);
}

void Budget::refuse_work() const {
  refuse(
    fmt::format("reading the script takes more work than the limit of {}, in which each command and word counts "
                "for some hundred bytes, and text counts each time it is copied",
                format_bytes(static_cast<double>(limits::k_script_work_bytes))));
}

}  // namespace trainplan::shell
