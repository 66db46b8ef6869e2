#include "input/shell/run/wrappers.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan::shell {
namespace {

using Takes = Wrapper::Takes;
using Markers = Wrapper::Markers;

constexpr std::string_view k_on_another_host = "on another host";
constexpr std::string_view k_in_a_container = "in a container";
constexpr std::string_view k_as_another_user = "as another user";
constexpr std::string_view k_in_a_session = "in a terminal session of its own";
constexpr std::string_view k_in_a_queued_job = "in a job that it submits to a queue";

constexpr Wrapper k_wrappers[] = {
  {.names = "bash sh zsh dash ksh",
   .takes = Takes::script,
   .with_value = "-o -O --init-file --rcfile",
   .reads_input = true,
   .is_transparent = true},

  // On this node.
  {.names = "env",
   .with_value = "-C --chdir",
   .code_options = "-S --split-string",
   .clearing_options = "- -i --ignore-environment",
   .unset_options = "-u --unset",
   .takes_assignments = true,
   .is_transparent = true},
  {.names = "nohup", .is_transparent = true},
  {.names = "time", .with_value = "-f -o --format --output", .is_transparent = true},
  {.names = "nice ionice", .with_value = "-c -n --adjustment --class --classdata", .is_transparent = true},
  {.names = "stdbuf", .with_value = "-e -i -o", .is_transparent = true},
  {.names = "numactl",
   .with_value = "-C -N -i -m -p --cpunodebind --interleave --membind --physcpubind --preferred",
   .is_transparent = true},
  {.names = "taskset chrt", .operands = 1, .is_transparent = true},
  {.names = "setsid"},
  {.names = "timeout", .with_value = "-k -s --kill-after --signal", .operands = 1},
  {.names = "flock",
   .with_value = "-E -w --conflict-exit-code --timeout --wait",
   .operands = 1,
   .code_options = "-c --command"},
  {.names = "conda mamba micromamba", .actions = "run", .with_value = "-n -p --cwd --name --prefix"},
  {.names = "nsys", .actions = "profile", .switches = "--help"},
  {.names = "watch", .takes = Takes::joined, .with_value = "-n --interval"},
  {.names = "xargs", .with_value = "-E -I -L -P -a -d -n -s", .markers = Markers::xargs},
  {.names = "parallel",
   .takes = Takes::joined,
   .with_value = "-I -L -N -P -S -a -j -n --colsep --delay --env --joblog --jobs --sshlogin --sshloginfile",
   .markers = Markers::parallel},

  // Once for each task.
  {.names = "srun salloc", .starter = Starter::srun, .list_options = "--export"},
  {.names = "mpirun mpiexec horovodrun", .starter = Starter::mpi, .variable_options = "-x --env --genv"},

  {.names = "sbatch",
   .takes = Takes::script,
   .starter = Starter::sbatch,
   .code_options = "--wrap",
   .reads_input = true,
   .list_options = "--export",
   .elsewhere = k_in_a_queued_job},
  {.names = "qsub",
   .takes = Takes::script,
   .switches = "-V -cwd -h -z",
   .with_two_values = "-pe",
   .reads_input = true,
   .passes_variables = false,
   .passing_options = "-V",
   .list_options = "-v",
   .elsewhere = k_in_a_queued_job},
  {.names = "bsub",
   .takes = Takes::joined,
   .switches = "-B -H -I -Ip -Is -K -N -r -x",
   .reads_input = true,
   .elsewhere = k_in_a_queued_job},

  {.names = "tmux",
   .actions = "new new-session new-window neww split-window splitw respawn-pane",
   .takes = Takes::either,
   .with_value = "-F -c -l -n -s -t -x -y",
   .variable_options = "-e",
   .elsewhere = k_in_a_session},
  {.names = "tmux",
   .actions = "send send-keys",
   .takes = Takes::joined,
   .with_value = "-t",
   .elsewhere = k_in_a_session},
  {.names = "screen",
   .with_value = "-Logfile -S -T -c -e -h -p -s -t",
   .code_options = "stuff",
   .elsewhere = k_in_a_session},

  {.names = "sudo",
   .with_value = "-C -D -R -T -U -g -h -p -r -t -u --chdir --group --user",
   .passes_variables = false,
   .passing_options = "-E --preserve-env",
   .list_options = "--preserve-env",
   .takes_assignments = true,
   .elsewhere = k_as_another_user},
  {.names = "runuser", .actions = "-u --user", .operands = 1, .elsewhere = k_as_another_user},
  {.names = "su runuser",
   .takes = Takes::script,
   .with_value = "-G -g -s --group --shell",
   .operands = 1,
   .code_options = "-c --command --session-command",
   .reads_input = true,
   .clearing_options = "- -l --login",
   .list_options = "-w --whitelist-environment",
   .elsewhere = k_as_another_user},

  {.names = "sshpass", .with_value = "-P -d -f -p"},
  {.names = "ssh",
   .takes = Takes::joined,
   .with_value = "-B -D -E -F -I -J -L -O -Q -R -S -W -b -c -e -i -l -m -o -p -w",
   .operands = 1,
   .reads_input = true,
   .passes_variables = false,
   .elsewhere = k_on_another_host},
  {.names = "pdsh",
   .takes = Takes::joined,
   .with_value = "-M -R -X -f -g -l -t -u -w -x",
   .reads_input = true,
   .markers = Markers::pdsh,
   .passes_variables = false,
   .elsewhere = k_on_another_host},
  {.names = "clush",
   .takes = Takes::joined,
   .with_value = "-O -R -X -f -g -l -o -t -u -w -x --hostfile",
   .reads_input = true,
   .passes_variables = false,
   .elsewhere = k_on_another_host},
  {.names = "pssh parallel-ssh",
   .takes = Takes::joined,
   .with_value = "-H -O -X -e -h -l -o -p -t -x",
   .reads_input = true,
   .passes_variables = false,
   .elsewhere = k_on_another_host},

  {.names = "docker podman nerdctl nvidia-docker isula",
   .actions = "run exec create",
   .switches = "-P -d -i -q -t --detach --init --interactive --no-healthcheck --oom-kill-disable --privileged "
               "--publish-all --quiet --read-only --rm --sig-proxy --tty",
   .operands = 1,
   .passes_variables = false,
   .variable_options = "-e --env",
   .file_options = "--env-file",
   .elsewhere = k_in_a_container},
  {.names = "singularity apptainer",
   .actions = "exec run",
   .with_value = "-B -H -W -o --bind --cwd --home --mount --overlay --pwd --workdir",
   .operands = 1,
   .clearing_options = "-C -e --cleanenv --containall",
   .list_options = "--env",
   .file_options = "--env-file",
   .elsewhere = k_in_a_container},
  {.names = "enroot",
   .actions = "start",
   .with_value = "-c -m --conf --mount --rc",
   .operands = 1,
   .passes_variables = false,
   .variable_options = "-e --env",
   .elsewhere = k_in_a_container},
  {.names = "kubectl oc",
   .actions = "exec run",
   .switches = "-i -q -t --attach --command --quiet --rm --stdin --tty",
   .operands = 1,
   .passes_variables = false,
   .variable_options = "--env",
   .elsewhere = k_in_a_container},
};

}  // namespace

bool is_wrapper(std::string_view program) {
  return !program.starts_with('-') &&
         std::ranges::any_of(k_wrappers, [&](const Wrapper& wrapper) { return is_one_of(program, wrapper.names); });
}

const Wrapper* find_wrapper(std::string_view program, std::string_view action) {
  const Wrapper* found = std::ranges::find_if(k_wrappers, [&](const Wrapper& wrapper) {
    return is_one_of(program, wrapper.names) && (wrapper.actions.empty() || is_one_of(action, wrapper.actions));
  });
  return found != std::end(k_wrappers) ? found : nullptr;
}

const Wrapper& plain_shell() {
  return k_wrappers[0];
}

}  // namespace trainplan::shell
