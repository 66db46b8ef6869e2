#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/shape/aspect.hpp"

namespace trainplan::shape {

/// A job's shape beside a model's. Each field is read from the flags when it is first needed.
class Comparison {
public:
  /// For Moment::model and later. Both must outlive it.
  Comparison(const Resolution& job, const Shape& model);

  /// False also if the field cannot be told, or if a difference in another one explains it.
  bool differs(Field field);
  /// The job's side of a field.
  const Fact& own(Field field);
  /// What would settle a field that could not be read.
  const std::optional<Undecided>& doubt() const { return m_doubt; }

  /// The edits that make the job agree in the field and its parts. They hold only what changes, and the way that adds
  /// the fewest flags is first. Nothing if the stack cannot build the model's value.
  std::optional<Ways> fixes(Field field) const;
  /// "the rope base is 10000, but the model's is 1000000".
  std::string sentence(Field field);

private:
  enum class Verdict : std::uint8_t { open, same, different, untold };

  Verdict verdict(Field field);
  Verdict judge(const Aspect& aspect);
  void add_parts(Field whole, const Target& target, std::vector<Edit>& edits) const;

  const Resolution& m_job;
  const Shape& m_model;
  Shape m_own;
  std::array<Verdict, k_field_count> m_verdicts{};
  std::optional<Undecided> m_doubt;
};

/// A field's value for a message.
std::string shown(const Value& value);

}  // namespace trainplan::shape
