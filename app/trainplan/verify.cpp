#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "commands.hpp"
#include "job_options.hpp"
#include "report/plan/formats.hpp"
#include "terminal.hpp"
#include "verify/ranks/launcher.hpp"
#include "verify_options.hpp"
#include "workspace/plan_or_config.hpp"
#include "workspace/planned.hpp"

namespace trainplan::app {
namespace {

/// The plan goes to the other program as a file that has no name, and so leaves nothing behind.
std::string anonymous_file_with(std::string_view content) {
  const int descriptor = ::memfd_create("plan", 0);
  for (ssize_t count = 0; !content.empty(); content.remove_prefix(static_cast<std::size_t>(count))) {
    count = descriptor < 0 ? -1 : ::write(descriptor, content.data(), content.size());
    if (count < 0) {
      throw Error(fmt::format("cannot hand the plan over: {}", std::strerror(errno)));
    }
  }
  return fmt::format("/proc/self/fd/{}", descriptor);
}

Words forwarded_options(const CommandLine& line) {
  Words words;
  for (const Option& option : k_verify_options) {
    if (line.has(long_name(option))) {
      words.push_back(fmt::format("--{}", long_name(option)));
      if (!option.value_name.empty()) {
        words.push_back(line.text(long_name(option)));
      }
    }
  }
  return words;
}

/// A separate program, so that linting never loads BLAS or MPI.
[[noreturn]] void start_verifier(Words words, const Words& input) {
  words.insert(words.end(), input.begin(), input.end());
  std::error_code ignored;
  words.insert(words.begin(),
               std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("trainplan-verify").string());
  std::vector<char*> argv;
  for (std::string& word : words) {
    argv.push_back(word.data());
  }
  argv.push_back(nullptr);
  // OpenBLAS starts threads as it is loaded, and ends the process if it gets none. The verifier never uses them.
  ::setenv("OPENBLAS_NUM_THREADS", "1", 1);
  ::execv(argv.front(), argv.data());
  throw Error(fmt::format("cannot start {}: {}; verify needs that program beside trainplan", words.front(),
                          std::strerror(errno)));
}

void refuse_job_beside_tensor(const CommandLine& line) {
  const auto is_given = [&](const Option& option) { return line.has(long_name(option)); };
  if (!line.operands().empty() || line.job_flags()) {
    throw Error("give a plan, a config or --tensor, one at a time");
  }
  if (const auto given = std::ranges::find_if(job_options(), is_given); given != job_options().end()) {
    throw Error(fmt::format("--{} describes a job, and does not go with --tensor", long_name(*given)));
  }
}

/// The words that hand the plan over. None if the config has errors, which are shown.
Words plan_words(const CommandLine& line) {
  const Workspace workspace;
  const OutputGuard guard = guard_output(line, workspace, {"backend_reason"});
  const Settings settings = settings_from(line, workspace);
  const std::string path = only_path(line);
  PlanOrConfig given = read_plan_or_config(workspace, path);
  if (given.is_plan) {
    refuse_job_options(line, path);
  } else {
    const Planned planned(workspace, path, settings, std::move(given.bytes));
    guard.protect(planned.dependencies());
    if (planned.plan() == nullptr || planned.checked().has(Severity::warning)) {
      tell_findings(line, planned.report());
    }
    if (planned.plan() == nullptr) {
      return {};
    }
    given.bytes = plan_as_json(*planned.plan(), planned.report());
  }
  return {"--source", path.empty() ? "the command line" : path, anonymous_file_with(*given.bytes)};
}

}  // namespace

Usage verify_usage() {
  return {"verify", k_verify_operands, k_verify_description, {k_verify_options, job_options()}, k_verify_examples};
}

Exit run_verify(const CommandLine& line) {
  const Words options = forwarded_options(line);
  const verify::Launched launched = verify::launched();
  if (line.has("tensor")) {
    refuse_job_beside_tensor(line);
    // Under a launcher the other processes would wait for one that refused.
    if (launched.processes <= 1) {
      guard_output(line, Workspace(), {"backend_reason"});
    }
    start_verifier(options, {});
  }
  // Under a launcher only the first process reads and plans. The others get the plan from it, through MPI.
  if (launched.index > 0) {
    start_verifier(options, {"-"});
  }
  Words plan;
  Exit refusal = Exit::problems;
  try {
    plan = plan_words(line);
  } catch (const Error& error) {
    complain(error.what());
    refusal = Exit::could_not_check;
  }
  if (!plan.empty()) {
    start_verifier(options, plan);
  }
  // They wait for this one, and srun would let them wait for ever.
  if (launched.processes > 1) {
    start_verifier(options, {"--exit-status", std::to_string(static_cast<int>(refusal)), "-"});
  }
  return refusal;
}

}  // namespace trainplan::app
