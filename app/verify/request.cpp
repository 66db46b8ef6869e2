#include "request.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "verify/hans/format.hpp"
#include "verify_options.hpp"

namespace trainplan::verify {
namespace {

constexpr app::Option k_version_option[] = {{"version", "", "show the version"}};

app::Usage verifier_usage() {
  return {"verify",
          "[OPTIONS] [PLAN]",
          "This is trainplan-verify, which `trainplan verify` starts. By itself it takes only plans and tensors.",
          {app::k_verify_options, app::k_verify_handover_options, k_version_option},
          app::k_verify_examples};
}

std::optional<double> positive(const app::CommandLine& line, std::string_view name, double most) {
  const std::optional<double> number = parse_python_float(line.text(name));
  if (line.has(name) && !(number > 0.0 && number <= most)) {
    throw Error(
      fmt::format("--{} takes a number above 0 and at most {}, not {:?}", name, most, abridged(line.text(name))));
  }
  return number;
}

std::optional<Dtype> given_dtype(const app::CommandLine& line) {
  const std::optional<Dtype> dtype = parse_dtype(line.text("dtype"));
  if (line.has("dtype") && !dtype) {
    throw Error(fmt::format("--dtype takes bf16, fp16 or fp32, not {:?}", abridged(line.text("dtype"))));
  }
  return dtype;
}

std::string input_path(const app::CommandLine& line) {
  const app::Words& paths = line.operands();
  if (line.job_flags()) {
    throw Error("flags after `--` must be planned first: give them to `trainplan verify`");
  }
  if (paths.size() + (line.has("tensor") ? 1 : 0) > 1) {
    throw Error("give one plan, or --tensor, at a time");
  }
  if (line.has("tensor")) {
    return line.text("tensor");
  }
  for (const char* name : {"dtype", "fixed-ratio"}) {
    if (line.has(name)) {
      throw Error(fmt::format("--{} goes with --tensor; a plan has its own", name));
    }
  }
  if (paths.empty() && ::isatty(STDIN_FILENO) != 0) {
    throw Error("give a plan or --tensor FILE; see `trainplan verify --help`");
  }
  return paths.empty() ? "-" : paths.front();
}

}  // namespace

Request read_request(const app::Words& words) {
  const app::CommandLine line(verifier_usage(), words);
  if (line.has("help") || line.has("version")) {
    return {.answer = line.has("help") ? help_text(verifier_usage()) : fmt::format("trainplan-verify {}\n", version())};
  }
  Request request{.exit_status = line.integer("exit-status", 1, 3),
                  .is_json = line.text("format") == "json",
                  .is_strict = line.has("strict"),
                  .output_path = line.text("output")};
  Options& options = request.options;
  const std::string backend = line.text("backend");
  options.backend.kind = backend == "auto"  ? BackendKind::automatic
                         : backend == "cpu" ? BackendKind::cpu
                                            : BackendKind::ascend;
  options.backend.vector_cores = line.integer("vector-cores", 1, hans::k_most_cores);
  options.backend.timeout_seconds = positive(line, "timeout", 86'400).value_or(options.backend.timeout_seconds);
  options.is_full_size = line.has("full-size");
  options.is_tensor = line.has("tensor");
  options.dtype = given_dtype(line);
  options.fixed_ratio = positive(line, "fixed-ratio", 16);
  options.path = input_path(line);
  if (line.has("output") && is_same_file(request.output_path, options.path == "-" ? "/dev/stdin" : options.path)) {
    throw Error("--output would overwrite the input " + options.path);
  }
  const std::string source = line.has("source") ? line.text("source") : options.path;
  options.source = source == "-" ? "standard input" : source;
  return request;
}

}  // namespace trainplan::verify
