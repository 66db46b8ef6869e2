#include "engine/int.hpp"

#include <algorithm>

namespace trainplan {
namespace {

void refuse_overflow(bool overflows) {
  if (overflows) {
    throw Undecided{"sizes whose product fits in 64 bits"};
  }
}

}  // namespace

Int& Int::operator+=(Int other) {
  refuse_overflow(__builtin_add_overflow(m_value, other.m_value, &m_value));
  return *this;
}

Int& Int::operator-=(Int other) {
  refuse_overflow(__builtin_sub_overflow(m_value, other.m_value, &m_value));
  return *this;
}

Int& Int::operator*=(Int other) {
  refuse_overflow(__builtin_mul_overflow(m_value, other.m_value, &m_value));
  return *this;
}

Int operator+(Int a, Int b) {
  return a += b;
}

Int operator-(Int a, Int b) {
  return a -= b;
}

Int operator*(Int a, Int b) {
  return a *= b;
}

Int operator/(Int a, Int b) {
  if (b == 0) {
    throw Undecided::from_bad_value("a size that is not zero");
  }
  if (b == -1) {
    return 0 - a;
  }
  const bool rounds_down = a.value() % b.value() != 0 && (a < 0) != (b < 0);
  return a.value() / b.value() - (rounds_down ? 1 : 0);
}

Int operator%(Int a, Int b) {
  return a - a / b * b;
}

Int round_up(Int number, Int step) {
  return (number + step - 1) / step * step;
}

}  // namespace trainplan

fmt::format_context::iterator fmt::formatter<trainplan::Int>::format(trainplan::Int number, format_context& context) {
  const std::string digits = std::to_string(number.value());
  return std::copy(digits.begin(), digits.end(), context.out());
}
