#include "engine/finding.hpp"

namespace trainplan {

Finding& Finding::label(std::string text) {
  label_text = std::move(text);
  return *this;
}

Finding& Finding::note(std::string text) {
  notes.push_back(std::move(text));
  return *this;
}

Finding& Finding::help(std::string text) {
  advice = std::move(text);
  return *this;
}

Finding& Finding::also(Flag other) {
  named.push_back(other);
  return *this;
}

Finding& Finding::beside(Label place) {
  other_places.push_back(std::move(place));
  return *this;
}

Finding& Finding::missing(Flag absent) {
  absent_flags.push_back(absent);
  return also(absent);
}

Finding& Finding::invalidates(Flag nonsense) {
  invalid_flags.push_back(nonsense);
  return *this;
}

Finding& Finding::fix(std::vector<Edit> edits) {
  candidates.push_back({std::move(edits)});
  return *this;
}

Finding& Finding::fix_by_removing(Flag target) {
  return fix(target, Value());
}

Finding& Finding::fix_to_multiple(IntFlag target, Int step_size) {
  candidates.push_back({{Edit(target, step_size)}, Candidate::Search::multiples});
  return *this;
}

Finding& Finding::fix_to_divisor(IntFlag target, Int whole) {
  candidates.push_back({{Edit(target, whole)}, Candidate::Search::divisors});
  return *this;
}

Finding& Finding::fix_by_search(IntFlag target) {
  candidates.push_back({{Edit(target, 0)}, Candidate::Search::nearby});
  return *this;
}

}  // namespace trainplan
