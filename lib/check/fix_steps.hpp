#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "check/fix_trial.hpp"
#include "engine/finding.hpp"

namespace trainplan {

/// How edits of a job's flags could be written into its text. A new flag goes beside similar ones, among which
/// `related` counts. The world size is no flag, so a step that changes it has no revision.
std::vector<FixStep> steps_for(const Job& job, std::span<const Edit> edits, std::span<const Flag> related,
                               const edit::Editors& editors);

/// The same for another spelling of one of the launch's words.
FixStep step_to_respell(const Job& job, const Word& word, std::string_view spelling, const edit::Editors& editors);

}  // namespace trainplan
