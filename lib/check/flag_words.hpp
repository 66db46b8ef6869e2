#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/finding.hpp"
#include "engine/job.hpp"
#include "input/edit/editor.hpp"

namespace trainplan {

/// Every appearance of a flag that the parser knows, in order. Arguments::occurrences has only those that count.
std::vector<Occurrence> all_occurrences(std::span<const Word> words, const FlagSet& flags);

/// The words that give a flag the edit's value. Empty if the flag must be left out for that.
std::optional<edit::Setting> setting_for(const Edit& edit, const FlagSet& flags);

/// The job's launch with the edits made to its words. The new words have no place in any text.
Launch edited_launch(const Job& job, std::span<const Edit> edits);

}  // namespace trainplan
