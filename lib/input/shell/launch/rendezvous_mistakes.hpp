#pragma once

#include "input/shell/launch/launcher_check.hpp"

namespace trainplan::shell {

extern const RuleInfo k_master_is_localhost;
extern const RuleInfo k_nodes_share_rank;

/// Reports what keeps the launchers of a job's nodes from meeting.
void find_rendezvous_mistakes(const LauncherCheck& check);

}  // namespace trainplan::shell
