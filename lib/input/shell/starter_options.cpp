#include "input/shell/starter_options.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "input/shell/run/handover.hpp"

namespace trainplan::shell {
namespace {

/// Slurm's options that take no value, or only an attached one.
constexpr std::string_view k_slurm_switches =
  "--bcast --compress --contiguous --disable-status --exact --exclusive --get-user-env --hold --ignore-pbs "
  "--immediate --send-libs --test-only "
  "--kill-on-bad-exit --label --multi-prog --nice --no-allocate --no-kill --no-requeue --overcommit --overlap "
  "--oversubscribe --parsable --preserve-env --propagate --pty --quiet --quit-on-interrupt --reboot --requeue "
  "--resv-ports --spread-job --unbuffered --use-min-nodes --verbose --whole --x11 --container-entrypoint "
  "--container-mount-home --container-readonly --container-remap-root --container-writable --no-container-entrypoint "
  "--no-container-mount-home --no-container-remap-root";
constexpr std::string_view k_slurm_short_switches = "EHOQXZlsuv";
constexpr std::string_view k_slurm_short_optionals = "IKk";
/// Open MPI and MPICH take one dash or two in front of each name.
constexpr std::string_view k_mpi_switches =
  "allow-run-as-root oversubscribe tag-output timestamp-output merge-stderr-to-stdout report-bindings display-map "
  "display-allocation use-hwthread-cpus pernode nolocal genvall envall prepend-rank verbose gloo mpi l q v";
constexpr std::string_view k_mpi_pairs = "mca gmca prtemca pmixmca env genv";
/// Plug-ins add switches of their own. These programs are taken for the command, and never for a value of one.
constexpr std::string_view k_programs_after_options =
  "nice ionice numactl taskset timeout stdbuf env conda mamba micromamba singularity apptainer bash sh torchrun";
/// The options whose value may be named like a program or a script.
constexpr std::string_view k_options_with_any_name =
  "job-name comment container-name wrap prolog epilog task-prolog task-epilog";

bool is_starter(Starter starter, const Field& field) {
  const std::string_view names = starter == Starter::mpi    ? "mpirun mpiexec horovodrun"
                                 : starter == Starter::srun ? "srun"
                                                            : "sbatch";
  return !looks_like_flag(field.text.bytes()) && is_one_of(file_name_of(trim(field.text.bytes())), names);
}

/// An option's first word, and how many more belong to it.
struct OptionHead {
  StarterOption option;
  std::size_t values = 0;
};

OptionHead read_head(Starter starter, const Text& text) {
  const std::string_view word = text.bytes();
  if (starter != Starter::mpi && !word.starts_with("--")) {
    // Short switches may stand in one word with a last option, as in -lN2.
    const std::size_t letter = std::min(word.find_first_not_of(k_slurm_short_switches, 1), word.size());
    const std::string_view name = word.substr(letter, 1);
    const bool takes_next = letter + 1 == word.size() && !contains(k_slurm_short_optionals, name) &&
                            !(starter == Starter::sbatch && name == "W");
    return {{name, text.slice(std::min(letter + 1, word.size()))}, takes_next ? 1U : 0U};
  }
  const std::string_view spelling = spelling_in(word);
  const std::string_view name = spelling.substr(word.starts_with("--") ? 2 : 1);
  if (spelling.size() < word.size()) {
    return {{name, text.slice(spelling.size() + 1)}};
  }
  const bool is_switch = starter == Starter::mpi
                           ? is_one_of(name, k_mpi_switches)
                           : is_one_of(word, k_slurm_switches) || (starter == Starter::sbatch && name == "wait");
  return {{name}, is_switch ? 0U : starter == Starter::mpi && is_one_of(name, k_mpi_pairs) ? 2U : 1U};
}

}  // namespace

StarterOption read_starter_option(Starter starter, std::span<const Field> words) {
  auto [option, values] = read_head(starter, words.front().text);
  for (; values > 0 && option.words < words.size(); --values) {
    const Text& next = words[option.words].text;
    const bool is_command = option.name.size() > 1 && !is_one_of(option.name, k_options_with_any_name) &&
                            (is_one_of(next.bytes(), k_programs_after_options) || is_script_name(next.bytes()));
    // MPICH also takes `-env NAME=VALUE`.
    if (is_command || looks_like_flag(next.bytes()) || contains(option.value.bytes(), "=")) {
      break;
    }
    if (option.words++ > 1) {
      option.value.append("=");
    }
    option.value.append(next);
  }
  return std::move(option);
}

StarterOptions read_starter_options(Starter starter, std::span<const Field> words) {
  StarterOptions read;
  for (auto word = words.begin(); word != words.end();) {
    const Field& field = *word++;
    if (field.count == Field::Count::none) {
      read.is_open |= field.text.unset()->is_expected;
    } else if (looks_like_flag(field.text.bytes())) {
      read.options.push_back(read_starter_option(starter, {word - 1, words.end()}));
      word += static_cast<std::ptrdiff_t>(read.options.back().words - 1);
    } else if (field.count == Field::Count::any || field.is(":")) {
      read.is_open = true;
    } else {
      break;
    }
  }
  return read;
}

std::optional<StarterOptions> find_starter(Starter starter, std::span<const Field> command) {
  const auto found = std::find_if(command.rbegin(), command.rend(),
                                  [&](const Field& field) { return is_starter(starter, field); });
  if (found == command.rend()) {
    return std::nullopt;
  }
  return read_starter_options(starter, {found.base(), command.end()});
}

}  // namespace trainplan::shell
