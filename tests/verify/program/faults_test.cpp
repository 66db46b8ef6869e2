#include <doctest/doctest.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/text.hpp"
#include "support/program.hpp"

namespace trainplan::verify::testing {
namespace {

TEST_SUITE_BEGIN("faults");

struct Fault {
  /// As CANN_DOUBLE_FAULT takes it.
  const char* injected;
  const char* args;
  /// The first check that must fail, the only rank that it may name, and part of the reason.
  const char* check;
  int rank;
  const char* reason;
};

constexpr const char* k_grid = R"("tp_2d": true, "enable_overlap_ag_with_matmul": true)";

Json require_caught(const Fault& fault, const std::string& options = "") {
  INFO(std::string(fault.injected));
  const Run run = run_plan(on_double(fmt::format("CANN_DOUBLE_FAULT={}", fault.injected)) + options,
                           plan_with(fault.args));
  Json report = run.report();
  CHECK(run.status == 1);
  CHECK_MESSAGE(run.err.empty(), run.err);
  const auto first = std::find_if(report["checks"].begin(), report["checks"].end(),
                                  [](const Json& check) { return check["status"] == "fail"; });
  REQUIRE(bool(first != report["checks"].end()));
  INFO(first->dump());
  CHECK(first->at("name") == fault.check);
  CHECK(first->at("failed_ranks") == Json{fault.rank});
  const std::string reason = first->at("reason");
  CHECK(reason.starts_with(fmt::format("rank {}: ", fault.rank)));
  CHECK(contains(reason, fault.reason));
  return report;
}

TEST_CASE("a wrong result fails the check and names the rank") {
  const char* activations = R"("compress_activation": [1])";
  const char* optimizer = R"("compress_optimizer": true)";
  const char* gloo = R"("disable_gloo_group": true)";
  for (const Fault& fault : std::initializer_list<Fault>{
         {"flip:aclnnHansEncode:1:1", activations, "compress-activation/residual", 1, "differs in 1 of"},
         {"flip:aclnnHansDecode:0:3", activations, "compress-activation/fc1-output", 0, "differs in 1 of"},
         {"flip:aclnnHansDecode:1:7", optimizer, "compress-optimizer/steps", 1, "after step 4"},
         {"flip:aclopCompileAndExecute:0", optimizer, "compress-optimizer/adamw", 0, "the parameter"},
         {"flip:aclrtMemcpyAsync:1:2", R"("swap_attention": true)", "swap-attention/stage-0", 1, "layer 0"},
         {"flip:HcclAllGather:2:3", gloo, "disable-gloo-group/gather", 2, "differs in 1 of"},
         {"flip:HcclScatter:1:2", gloo, "disable-gloo-group/scatter", 1, "differs in 1 of"},
         {"flip:aclnnMatmul:3:3", k_grid, "tp-2d/qkv/backward", 3, "the weight gradient"},
         {"drop:HcclReduceScatter:2", k_grid, "tp-2d/qkv/forward", 2, "the output"},
         {"drop:HcclAllReduce:1:1", k_grid, "tp-2d/rms-norm/forward", 1, "the output"},
         {"drop:HcclAllReduce:1:3", k_grid, "tp-2d/rms-norm/backward", 1, "the input gradient"},
         {"drop:HcclAllReduce:3:5", k_grid, "tp-2d/layer-norm/forward", 3, "the output"},
         {"drop:HcclAllReduce:0:9", k_grid, "tp-2d/layer-norm/backward", 0, "the input gradient"},
         {"drop:HcclAllReduce:2:11", k_grid, "tp-2d/layer-norm/backward", 2, "the parameter gradients"},
         {"coarse:aclnnMatmul:1:3", R"("tp_2d": true, "params_dtype": "fp32")", "tp-2d/qkv/backward", 1,
          "the weight gradient"}}) {
    CHECK(require_caught(fault)["summary"]["skipped"] == 0);
  }
}

TEST_CASE("an error code fails its own suite, and the next one runs") {
  const Json report = require_caught({"error:aclnnHansEncode:1:1", R"("compress_activation": [1])",
                                      "compress-activation/residual", 1,
                                      "aclnnHansEncode returned 500000: injected error"});
  CHECK(report["summary"]["failed"] == 1);
  CHECK(report["summary"]["skipped"] == 0);
  require_caught(
    {"error:aclrtDestroyStream:1", R"("swap_attention": true)", "swap-attention/stage-1", 1, "aclrtDestroyStream"});
}

TEST_CASE("one rank that fails or stalls does not hang the others") {
  for (const Fault& fault : std::initializer_list<Fault>{
         {"error:HcclReduceScatter:3:2", k_grid, "tp-2d/qkv/backward", 3, "HcclReduceScatter returned 500000"},
         {"11:HcclGetRootInfo:2", k_grid, "tp-2d/qkv/forward", 2, "HcclGetRootInfo returned 11 (HCCL_E_TCP_CONNECT"},
         {"trap:aclnnMatmul:0:4", k_grid, "tp-2d/proj/forward", 0, "a vector core faulted"},
         {"stall:aclnnMatmul:2:4", k_grid, "tp-2d/proj/forward", 2,
          "the product with the weight did not finish within 2 s"},
         {"hang:aclnnMatmulGetWorkspaceSize:1:4", k_grid, "tp-2d/proj/forward", 1, "stalled"}}) {
    const Json report = require_caught(fault, " --timeout 2");
    CHECK(report["summary"]["failed"] == 1);
    CHECK(check_named(report, "tp-2d/layer-norm/backward")["status"] == "skipped");
  }
}

TEST_CASE("a device with another HANS format is reported, and does not fail") {
  const Json report = require_verified(
    run_plan(on_double("CANN_DOUBLE_FAULT=dialect") + " --strict", plan_with(R"("compress_activation": [1])")));
  const Json check = check_named(report, "hans/bf16/cross-decode");
  CHECK(check["status"] == "skipped");
  CHECK(contains(check["reason"].get<std::string>(), "the CPU decodes the device's output to other values"));
}

TEST_CASE("host memory is taken the older way whenever the newer fails") {
  for (const char* code : {"207000", "207001", "507899"}) {
    require_verified(
      run_plan(on_double(fmt::format("CANN_DOUBLE_DEVICES=1 CANN_DOUBLE_FAULT={}:aclrtMallocHostWithCfg:0", code)),
               plan_with(R"("compress_dense": "level1", "swap_attention": true)")));
  }
}

TEST_CASE("a device that runs out of memory is status 2") {
  for (const auto& [fault, reason] : {std::pair{"207001:aclrtMalloc:1:3", "rank 1 has too little memory for tp-2d"},
                                      {"24:HcclAllGather:2", "HCCL_E_OOM"}}) {
    require_refusal(run_plan(on_double(fmt::format("CANN_DOUBLE_FAULT={}", fault)) + " --timeout 2", plan_with(k_grid)),
                    reason);
  }
}

TEST_CASE("a wrong AdamW step is caught on a 950 too") {
  const Run run = run_plan(on_double("CANN_DOUBLE_CHIP=Ascend950DT CANN_DOUBLE_FAULT=flip:aclnnApplyAdamW:0"),
                           plan_with(R"("compress_optimizer": true)"));
  CHECK(run.status == 1);
  CHECK(check_named(run.report(), "compress-optimizer/adamw")["failed_ranks"] == Json{0});
}

TEST_CASE("a missing library, function or device is refused with the remedy") {
  const Json grid = plan_with(k_grid);
  require_refusal(run_plan(on_double("", "", "absent"), grid), "no libacl_rt.so or libascendcl.so in");
  require_refusal(run_plan(on_double("", "", "old"), grid), "no libhccl.so");
  require_refusal(run_plan(on_double("", "", "old") + " --backend auto", plan_with_everything()),
                  "has no aclnnHansEncodeGetWorkspaceSize: install CANN");
  Json needs_adamw = plan_with("");
  needs_adamw["requires"] = {"torch_npu.npu_apply_adam_w"};
  require_refusal(run_plan(on_double("", "", "old"), needs_adamw), "no libacl_op_compiler.so");
  require_refusal(run_plan(on_double("CANN_DOUBLE_DEVICES=0"), grid), "install the Ascend driver");
  require_refusal(run_plan(on_double("CANN_DOUBLE_DEVICES=3"), grid),
                  "tp-2d needs 4 ranks, and this machine has 3 devices");
  require_verified(run_plan(on_double("", "", "old"), plan_with(R"("swap_attention": true)")));

  std::filesystem::create_directories(scratch_folder() + "/lib64");
  scratch_file("lib64/libacl_rt.so", "damaged");
  require_refusal(run_plan(on_double("ASCEND_HOME_PATH=\"$TMPDIR\""), grid), "libacl_rt.so cannot be loaded");
}

TEST_CASE("auto takes the NPU if there is one, and says why if it does not") {
  const Json plan = plan_with(R"("swap_attention": true)");
  CHECK(require_verified(run_plan(on_double() + " --backend auto", plan))["backend"] == "ascend");
  const std::string by_path = "ASCEND_HOME_PATH= ASCEND_TOOLKIT_HOME= LD_LIBRARY_PATH=" +
                              shell_quote(built("cann/split/lib64"));
  CHECK(require_verified(run_plan(on_double(by_path) + " --backend auto", plan))["backend"] == "ascend");
  if (!std::filesystem::exists("/dev/davinci_manager")) {
    const Json report = require_verified(run_plan(on_double("CANN_DOUBLE_DEVICES=0") + " --backend auto", plan));
    CHECK(report["backend"] == "cpu");
    CHECK(report["backend_reason"] == "CANN finds no device");
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace trainplan::verify::testing
