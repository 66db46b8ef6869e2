#include "support/program.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "base/file.hpp"
#include "base/text.hpp"

namespace trainplan::verify::testing {

std::string built(const std::string& path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
}

const std::string& scratch_folder() {
  static const struct Folder {
    Folder() { REQUIRE(::mkdtemp(path.data()) != nullptr); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::string path = std::filesystem::temp_directory_path() / "trainplan-verify-XXXXXX";
  } folder;
  return folder.path;
}

std::string scratch_file(const std::string& name, std::string_view content) {
  const std::string path = scratch_folder() + "/" + name;
  std::ofstream(path, std::ios::binary) << content;
  return shell_quote(path);
}

Json Run::report() const {
  using Adapter = valijson::adapters::NlohmannJsonAdapter;
  INFO(err);
  const Json schema_text = Json::parse(read_file("schemas/verify-report.schema.json"));
  valijson::Schema schema;
  valijson::SchemaParser().populateSchema(Adapter(schema_text), schema);
  Json document = Json::parse(out);
  valijson::ValidationResults results;
  valijson::Validator().validate(schema, Adapter(document), &results);
  std::string faults;
  for (const auto& fault : results) {
    faults += fmt::format("{}: {}\n", join(fault.context, ""), fault.description);
  }
  REQUIRE(faults == "");  // NOLINT(readability-container-size-empty): this prints them
  return document;
}

Run run_shell(const std::string& command) {
  const auto usage = [] {
    rusage children{};
    ::getrusage(RUSAGE_CHILDREN, &children);
    return children;
  };
  const auto seconds = [](const rusage& used) {
    return static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           (1e-6 * static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec));
  };
  const rusage before = usage();
  const std::string folder = shell_quote(scratch_folder());
  // NOLINTNEXTLINE(bugprone-command-processor): the shell sets the variables and redirects
  const int status = std::system(
    fmt::format("export TMPDIR={0}; ({1}) </dev/null >{0}/out 2>{0}/err", folder, command).c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(scratch_folder() + "/out"),
          read_file(scratch_folder() + "/err"), seconds(usage()) - seconds(before),
          1024.0 * static_cast<double>(usage().ru_maxrss)};
}

std::string front_end() {
  return shell_quote(built("bin/trainplan")) + " verify";
}

std::string on_cpu(const std::string& launcher) {
  return fmt::format("{} {} --backend cpu", launcher, shell_quote(built("bin/trainplan-verify")));
}

std::string on_double(const std::string& environment, const std::string& launcher, const std::string& layout) {
  return fmt::format("ASCEND_HOME_PATH={} {} {} {} --backend ascend", shell_quote(built("cann/" + layout)), environment,
                     launcher, shell_quote(built("bin/trainplan-verify")));
}

Run run_plan(const std::string& command, const Json& plan) {
  return run_shell(fmt::format("{} --format json {}", command, scratch_file("plan.json", plan.dump())));
}

Json plan_with(const std::string& args, int tp_x, int tp_y) {
  Json plan = Json::parse(R"({
    "schema_version": 1, "world_size": 2, "requires": [],
    "args": {"num_layers": 6, "hidden_size": 288, "ffn_hidden_size": 576, "num_attention_heads": 12, "kv_channels": 24,
             "group_query_attention": true, "num_query_groups": 6, "swiglu": true, "seq_length": 288,
             "micro_batch_size": 2, "params_dtype": "bf16", "norm_epsilon": 1e-5, "add_bias_linear": false,
             "adam_beta1": 0.9, "adam_beta2": 0.999, "adam_eps": 1e-8, "weight_decay": 0.1, "hccl_slice_size": 1000,
             "compress_activation": "", "compress_dense": "disable"},
    "parallel": {"cp": 1, "pp": 2, "dp": 3},
    "stages": [{"parameters": 7501, "chunks": [{"swap": [0, 1], "prefetch": [0, 1]}, {"swap": [4], "prefetch": [4]}]},
               {"parameters": null, "chunks": [{"swap": [2], "prefetch": [2]}, {"swap": [], "prefetch": []}]}]})");
  // Only HANS needs large tensors.
  if (!contains(args, "compress")) {
    plan["args"].update({{"hidden_size", 48}, {"ffn_hidden_size", 60}, {"kv_channels", 3}});
  }
  plan["args"].update(Json::parse("{" + args + "}"));
  plan["parallel"].update({{"tp", tp_x * tp_y}, {"tp_x", tp_x}, {"tp_y", tp_y}});
  return plan;
}

Json plan_with_everything() {
  Json plan = plan_with(R"("compress_activation": [1], "compress_dense": "level1", "compress_optimizer": true,
    "swap_attention": true, "disable_gloo_group": true, "tp_2d": true, "enable_overlap_ag_with_matmul": true,
    "enable_overlap_matmul_with_rs": true)");
  plan["features"] = {"swap-attention", "tp-2d"};
  plan["requires"] = {"torch_npu.npu_hans_encode", "torch_npu.empty_with_swapped_memory", "apex"};
  return plan;
}

Json check_named(const Json& report, const std::string& name) {
  const Json& checks = report.at("checks");
  const auto found = std::find_if(checks.begin(), checks.end(),
                                  [&](const Json& check) { return check.at("name") == name; });
  REQUIRE_MESSAGE(bool(found != checks.end()), "no check is named ", name);
  return *found;
}

Json require_verified(const Run& run) {
  INFO(run.err);
  Json report = run.report();
  for (const Json& check : report.at("checks")) {
    INFO(check.dump());
    REQUIRE(check.at("status") != "fail");
    REQUIRE((check.at("status") == "skipped" || check.at("max_error") <= check.at("tolerance")));
  }
  REQUIRE(run.err.empty());
  REQUIRE(run.status == 0);
  REQUIRE(report.at("status") == "pass");
  return report;
}

void require_refusal(const Run& run, const std::string& reason) {
  INFO(run.err, "should say: ", reason);
  CHECK(run.status == 2);
  CHECK(run.out.empty());
  CHECK(contains(run.err, reason));
  CHECK(!contains(run.err, "CANN double:"));
}

}  // namespace trainplan::verify::testing
