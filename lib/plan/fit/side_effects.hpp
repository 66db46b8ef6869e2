#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "check/check.hpp"
#include "engine/reader.hpp"
#include "plan/fit/job_flags.hpp"

namespace trainplan::fit {

/// Something that a change of layout does besides changing memory and speed. Other rounding and other random numbers
/// come with any change, and are not listed.
struct SideEffect {
  enum class Affects : std::uint8_t { training, resuming };

  std::string_view name;
  Affects affects = Affects::training;
  /// A clause: "the experts drop other tokens".
  std::string message;

  std::string_view affected() const { return affects == Affects::training ? "training" : "resuming"; }
};

/// Whether the job reads weights that were saved for some layout.
bool loads_weights(Reader& c);

/// Whether the weights come to lie on other ranks, or under other numbers or names.
bool moves_weights(const Checked& job, const Edits& edits);

/// All side effects of the edits, which turn `job` into `edited`.
std::vector<SideEffect> side_effects_of(const Checked& job, const Edits& edits, const Checked& edited);

/// The side effects that change the model's outputs, or keep the job from resuming although no weight has moved. The
/// search avoids them unless `--allow` names them.
std::vector<std::string> serious_effect_names();

/// Keeps edits with serious side effects out of the search, and remembers which effects it met.
class SideEffectFilter {
public:
  SideEffectFilter(const Checked& job, std::span<const std::string> allowed) : m_job(job), m_allowed(allowed) {}

  /// The edits may be a part of a candidate's: no further edit takes a serious effect back.
  bool admits(const Edits& edits);
  const std::vector<SideEffect>& avoided() const { return m_avoided; }

private:
  const Checked& m_job;
  std::span<const std::string> m_allowed;
  std::vector<SideEffect> m_avoided;
};

}  // namespace trainplan::fit
