#pragma once

#include "input/shell/launch/words.hpp"
#include "input/shell/slurm.hpp"

namespace trainplan::shell {

/// Reports what keeps the launcher from starting the job. `batch` holds the `#SBATCH` lines.
void find_launcher_mistakes(const Start& start, const Call& call, const Allocation& batch, const Trace& trace,
                            Draft& draft);

}  // namespace trainplan::shell
