#pragma once

#include <array>
#include <cstdint>
#include <string_view>

/// The estimate of a step's time: what the job asks of a device, and then what a machine takes for that.
namespace trainplan::timing {

/// What time is spent on. Transfers and launches count only as far as no computation hides them.
enum class Term : std::uint8_t {
  compute,
  recompute,
  launch,
  bubble,
  tensor,
  context,
  expert,
  pipeline,
  data,
  swap,
  compression,
  optimizer,
};

/// In the order of Term.
inline constexpr std::array<std::string_view, 12> k_term_names = {
  "compute", "recompute", "launch", "bubble", "tp", "cp", "ep", "pp", "dp", "swap", "compression", "optimizer"};

/// Seconds spent on the links inside a node, and on the network.
struct Transfer {
  double inside = 0;
  double across = 0;

  double total() const { return inside + across; }
  friend Transfer operator+(Transfer a, Transfer b) { return {a.inside + b.inside, a.across + b.across}; }
  friend Transfer operator*(double factor, Transfer a) { return {factor * a.inside, factor * a.across}; }
};

/// A length of time, with what it is spent on.
struct Seconds {
  std::array<double, k_term_names.size()> terms{};
  /// The communication among the terms, by where it goes.
  Transfer communication;

  double operator[](Term term) const { return terms.at(static_cast<std::size_t>(term)); }
  double total() const;
  void add(Term term, double seconds) { terms.at(static_cast<std::size_t>(term)) += seconds; }
  void add(Term term, Transfer transfer);
  void add(const Seconds& other, double times = 1);
};

}  // namespace trainplan::timing
