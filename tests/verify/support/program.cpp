#include "support/program.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "base/file.hpp"
#include "base/limits.hpp"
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
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(scratch_folder() + "/out", limits::k_plan_bytes),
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

Json planned(const std::string& flags, const std::string& options) {
  const Run run = run_shell(fmt::format(
    "{} plan --ignore patch,validate,model,train {} -- --num-layers 8 --hidden-size 256 --num-attention-heads 8 "
    "--seq-length 512 --max-position-embeddings 512 --micro-batch-size 1 --global-batch-size 32 --train-iters 100 "
    "--lr 1e-4 --bf16 --mock-data --tokenizer-type NullTokenizer --vocab-size 1000 --transformer-impl local {}",
    shell_quote(built("bin/trainplan")), options, flags));
  REQUIRE_MESSAGE(run.status == 0, run.err);
  return Json::parse(run.out);
}

namespace {

/// Lists the features that the arguments turn on, and gives their layers to two stages of two chunks.
void add_features(Json& plan) {
  const Json& args = plan["args"];
  const auto is_on = [&](const std::string& name) {
    return args.contains(name) && args[name] != false && args[name] != nlohmann::json("") && args[name] != "disable";
  };
  for (const char* name : {"compress_activation", "compress_dense", "compress_optimizer", "swap_attention", "tp_2d",
                           "disable_gloo_group"}) {
    if (is_on(name)) {
      plan["features"].push_back(replace_all(name, "_", "-"));
    }
  }
  if (contains(plan["features"].dump(), "compress")) {
    plan["requires"] = {"torch_npu.npu_hans_encode", "torch_npu.npu_hans_decode"};
  }
  const Json none = Json::array();
  const std::array<Json, 4> swapped = {Json{0, 1}, Json::array({2}), Json::array({4}), none};
  for (int slice = 0; slice < 4; ++slice) {
    const Json& swap = is_on("swap_attention") ? swapped[slice] : none;
    const Json compress = is_on("compress_activation") && slice == 0 ? Json::array({0}) : none;
    plan["stages"][slice % 2]["chunks"].push_back({{"vpp_rank", slice / 2},
                                                   {"layers", {2 * slice, (2 * slice) + 1}},
                                                   {"noop", none},
                                                   {"swap", swap},
                                                   {"prefetch", swap},
                                                   {"recompute", none},
                                                   {"recompute_scope", nullptr},
                                                   {"compress", compress}});
  }
}

}  // namespace

Json plan_with(const std::string& args, int tp_x, int tp_y) {
  Json plan = Json::parse(R"({
    "schema_version": 1, "stack": "mindspeed", "features": [], "requires": [], "patches": [], "groups": null,
    "optimizer": {"class": "AdamW"},
    "args": {"num_layers": 8, "hidden_size": 288, "ffn_hidden_size": 576, "num_attention_heads": 12, "kv_channels": 24,
             "group_query_attention": true, "num_query_groups": 6, "swiglu": true, "seq_length": 288,
             "micro_batch_size": 2, "global_batch_size": 12, "params_dtype": "bf16", "norm_epsilon": 1e-5,
             "add_bias_linear": false, "adam_beta1": 0.9, "adam_beta2": 0.999, "adam_eps": 1e-8, "weight_decay": 0.1,
             "hccl_slice_size": 1000, "compress_activation": "", "compress_dense": "disable", "optimization_level": 2,
             "use_distributed_optimizer": true, "context_parallel_size": 1, "pipeline_model_parallel_size": 2,
             "virtual_pipeline_model_parallel_size": 2, "data_parallel_size": 3, "expert_model_parallel_size": 1,
             "expert_tensor_parallel_size": 1},
    "parallel": {"cp": 1, "pp": 2, "vpp": 2, "dp": 3, "ep": 1, "etp": 1, "tp_x": 1, "tp_y": 1, "num_microbatches": 2},
    "stages": [{"pp_rank": 0, "parameters": 7501}, {"pp_rank": 1, "parameters": null}]})");
  Json& values = plan["args"];
  // Only HANS needs large tensors.
  if (!contains(args, "compress")) {
    values.update({{"hidden_size", 48}, {"ffn_hidden_size", 60}, {"kv_channels", 3}});
  }
  values.update(Json::parse("{" + args + "}"));
  values.update({{"bf16", values["params_dtype"] == "bf16"}, {"fp16", values["params_dtype"] == "fp16"}});
  values["tensor_model_parallel_size"] = plan["parallel"]["tp"] = tp_x * tp_y;
  plan["world_size"] = tp_x * tp_y * 2 * 3;
  if (values.contains("tp_2d")) {
    values["tp_x"] = plan["parallel"]["tp_x"] = tp_x;
    values["tp_y"] = plan["parallel"]["tp_y"] = tp_y;
  }
  add_features(plan);
  return plan;
}

Json plan_with_everything() {
  Json plan = plan_with(R"("compress_activation": [1], "compress_dense": "level1", "compress_optimizer": true,
    "swap_attention": true, "disable_gloo_group": true, "tp_2d": true, "enable_overlap_ag_with_matmul": true,
    "enable_overlap_matmul_with_rs": true)");
  plan["requires"].push_back("apex");
  plan["requires"].push_back("torch_npu.npu_apply_adam_w");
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
