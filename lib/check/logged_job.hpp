#pragma once

#include <string>
#include <vector>

#include "check/check.hpp"

/// What sets a launch from a log apart: its values are those after validation, and the run shows how far it got.
namespace trainplan::logged_job {

/// Takes out the flags that only repeat what the stack works out for itself, and puts back those that it has cleared.
/// Returns the rules that the job then raises although the run got past them.
std::vector<std::string> undo_rewrites(Launch& launch, CheckOptions options);

/// Adds how the run ended. That is only a note if the client goes on to plan the job.
void add_outcome(Checked& checked, bool is_meant_to_run);

}  // namespace trainplan::logged_job
