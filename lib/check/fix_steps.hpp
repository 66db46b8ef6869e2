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
/// For other text in the one value of a flag.
FixStep step_to_retype_value(const Job& job, const Word& value, const std::string& text, const edit::Editors& editors);
/// The words must have places.
FixStep step_to_remove(const Job& job, std::span<const Word> words, const edit::Editors& editors);
/// For a variable that a script is to export. `launch` is what the steps before have made of it.
FixStep step_to_export(Launch launch, const Variable& variable);

}  // namespace trainplan
