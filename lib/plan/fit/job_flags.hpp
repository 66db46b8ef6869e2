#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/resolution.hpp"

namespace trainplan::fit {

using Edits = std::vector<Edit>;

/// Adds the edits, each in the place of an earlier one of the same flag.
void merge(Edits& edits, const Edits& later);
Edits removal_of(std::span<const Flag> flags);

/// Knows what a job's command line says, and which of it may change.
class JobFlags {
public:
  JobFlags(const Job& job, std::vector<Flag> kept) : m_job(job), m_kept(std::move(kept)) {}

  const Job& job() const { return m_job; }
  bool is_given(Flag flag) const { return m_job.arguments.find(flag) != nullptr; }
  /// Whether the stack has the flag and the user has not pinned it.
  bool may_change(Flag flag) const;
  /// As the parser leaves them.
  const Value& value(Flag flag) const { return m_job.arguments.values[flag.index]; }
  bool is_on(Flag flag) const { return !value(flag).is_unknown() && value(flag).is_truthy(); }
  /// 0 if it is absent or unknown.
  std::int64_t integer(Flag flag) const;

  /// Those of the edits that change something. Nothing if one of them may not be made.
  std::optional<Edits> needed(const Edits& wanted) const;
  /// Those that change something and may be made.
  Edits possible(const Edits& wanted) const;

private:
  bool changes(const Edit& edit) const;

  const Job& m_job;
  std::vector<Flag> m_kept;
};

}  // namespace trainplan::fit
