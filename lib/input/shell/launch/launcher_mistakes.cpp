#include "input/shell/launch/launcher_mistakes.hpp"

#include "input/shell/launch/allocation_mistakes.hpp"
#include "input/shell/launch/cluster_options.hpp"
#include "input/shell/launch/option_mistakes.hpp"
#include "input/shell/launch/rendezvous_mistakes.hpp"

namespace trainplan::shell {

void find_launcher_mistakes(const Start& start, const Call& call, const Allocation& batch, const Trace& trace,
                            Draft& draft) {
  const Allocation job = batch.submitted_by(start.prefix);
  const LauncherCheck check{
    start, call, trace, draft, launcher_options_of(start, call), job, job.step_of(start.prefix)};
  // A doubtful cluster has had its finding, or has no launcher and no scheduler.
  if (draft.launch.cluster.is_doubtful || start.is_one_of_several) {
    return;
  }
  find_unset_slurm_variable(check);
  if (check.options) {
    if (!parses_options(check)) {
      return;
    }
    find_option_mistakes(check);
    find_rendezvous_mistakes(check);
  }
  find_allocation_mistakes(check);
}

}  // namespace trainplan::shell
