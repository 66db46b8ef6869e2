#include "plan/fit/job_flags.hpp"

#include <algorithm>

namespace trainplan::fit {

void merge(Edits& edits, const Edits& later) {
  for (const Edit& edit : later) {
    if (const auto earlier = std::ranges::find(edits, edit.flag, &Edit::flag); earlier != edits.end()) {
      *earlier = edit;
    } else {
      edits.push_back(edit);
    }
  }
}

Edits removal_of(std::span<const Flag> flags) {
  Edits edits;
  for (const Flag flag : flags) {
    edits.emplace_back(flag, Value());
  }
  return edits;
}

bool JobFlags::may_change(Flag flag) const {
  return m_job.setup->flags().spec_of(flag) != nullptr && std::ranges::count(m_kept, flag) == 0;
}

std::int64_t JobFlags::integer(Flag flag) const {
  return value(flag).type() == Value::Type::integer ? value(flag).integer() : 0;
}

bool JobFlags::changes(const Edit& edit) const {
  return edit.value.is_none() ? is_given(edit.flag) : edit.value != value(edit.flag);
}

std::optional<Edits> JobFlags::needed(const Edits& wanted) const {
  const bool is_barred = std::ranges::any_of(wanted,
                                             [&](const Edit& edit) { return changes(edit) && !may_change(edit.flag); });
  return is_barred ? std::nullopt : std::optional(possible(wanted));
}

Edits JobFlags::possible(const Edits& wanted) const {
  Edits edits;
  for (const Edit& edit : wanted) {
    if (changes(edit) && may_change(edit.flag)) {
      edits.push_back(edit);
    }
  }
  return edits;
}

}  // namespace trainplan::fit
