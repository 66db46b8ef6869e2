#include "plan/time/seconds.hpp"

#include <numeric>

namespace trainplan::timing {

double Seconds::total() const {
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

void Seconds::add(Term term, Transfer transfer) {
  add(term, transfer.total());
  communication = communication + transfer;
}

void Seconds::add(const Seconds& other, double times) {
  for (std::size_t index = 0; index < terms.size(); ++index) {
    terms[index] += times * other.terms[index];
  }
  communication = communication + times * other.communication;
}

}  // namespace trainplan::timing
