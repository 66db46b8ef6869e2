#pragma once

#include <unistd.h>

namespace trainplan {

/// Closes a file descriptor, unless it is negative.
class Descriptor {
public:
  explicit Descriptor(int number) : m_number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (m_number >= 0) {
      ::close(m_number);
    }
  }

  int get() const { return m_number; }

private:
  int m_number;
};

}  // namespace trainplan
