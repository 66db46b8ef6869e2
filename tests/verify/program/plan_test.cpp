#include <doctest/doctest.h>
#include <fmt/core.h>

#include <set>

#include "base/file.hpp"
#include "base/text.hpp"
#include "support/program.hpp"
#include "support/sanitizers.hpp"

namespace trainplan::verify::testing {
namespace {

TEST_SUITE_BEGIN("program");

TEST_CASE("every check passes on the CPU and on both layouts of CANN's libraries") {
  const Json on_host = require_verified(run_plan(on_cpu() + " --strict", plan_with_everything()));
  CHECK(on_host["backend"] == "cpu");
  CHECK(on_host["summary"]["passed"] == 35);
  CHECK(on_host["requires"][0]["status"] == "emulated");
  for (const char* layout : {"split", "single"}) {
    CAPTURE(layout);
    const Json report = require_verified(run_plan(on_double("", "", layout) + " --strict", plan_with_everything()));
    CHECK(report["backend"] == "ascend");
    CHECK(report["device"] == "CANN test double");
    CHECK(report["summary"]["passed"] == 38);
    CHECK(report["requires"][1]["status"] == "found");
    CHECK(report["requires"][2]["status"] == "unprobed");
    CHECK(check_named(report, "hans/fp16/spill")["ranks"] == 4);
    CHECK(check_named(report, "hans/fp16/spill")["figures"]["spilled_bytes"] > 0);
    CHECK(check_named(report, "compress-optimizer/steps")["figures"] ==
          check_named(on_host, "compress-optimizer/steps")["figures"]);
  }
}

TEST_CASE("TP-2D holds for each data type and shape of grid") {
  struct Case {
    const char* dtype;
    int x;
    int y;
    bool is_on_double;
  };
  for (const Case& each : {Case{"fp16", 4, 2, false}, Case{"fp32", 2, 4, false}, Case{"bf16", 1, 4, false},
                           Case{"bf16", 3, 1, false}, Case{"fp32", 1, 1, true}, Case{"fp16", 2, 3, true}}) {
    INFO(each.dtype, " ", each.x, "x", each.y);
    const Json plan = plan_with(fmt::format(R"("tp_2d": true, "enable_overlap_ag_with_matmul": true,
      "enable_overlap_matmul_with_rs": true, "params_dtype": "{}")",
                                            each.dtype),
                                each.x, each.y);
    const Json report = require_verified(
      run_plan(each.is_on_double ? on_double("CANN_DOUBLE_DEVICES=6") : on_cpu(), plan));
    CHECK(report["summary"]["passed"] == 14);
    CHECK(check_named(report, "tp-2d/fc2/forward-ag-with-matmul")["notes"].size() == (each.y == 3 ? 1 : 0));
    CHECK(check_named(report, "tp-2d/fc1/forward-matmul-with-rs")["notes"].size() == 1);
  }
}

TEST_CASE("the first MLP linear is twice as wide only if it has a gate") {
  for (const auto& [args, width] : {std::pair{R"("swiglu": false, "gelu_tanh": true)", "120 outputs"},
                                    {R"("swiglu": true, "fc_type": "up_down")", "60 outputs"}}) {
    const Json report = require_verified(run_plan(on_cpu(), plan_with(R"("tp_2d": true, )" + std::string(args))));
    CHECK(contains(check_named(report, "tp-2d/fc1/forward").dump(), width));
  }
}

TEST_CASE("the bytes that a scaled run gives for the plan are those of a run at full size" *
          doctest::skip(k_is_sanitized)) {
  const Json scaled = require_verified(run_plan(on_cpu(), plan_with_everything()));
  const Json full = require_verified(run_plan(on_cpu() + " --full-size", plan_with_everything()));
  // 576 tokens of 288 / 2 features, then of 576 / 2, in bf16.
  const Json qkv = check_named(full, "tp-2d/qkv/forward")["collectives"];
  CHECK(qkv[0]["collective"] == "all-gather");
  CHECK(qkv[0]["bytes"] == 576 * 144 * 2);
  CHECK(qkv[1]["group"] == "Y");
  CHECK(qkv[1]["bytes"] == 576 * 288 * 2);
  CHECK(check_named(scaled, "tp-2d/qkv/forward")["collectives"][0]["bytes"] < qkv[0]["bytes"]);
  CHECK(check_named(full, "disable-gloo-group/gather")["collectives"][0]["calls"] == 3);
  for (const Json& check : full["checks"]) {
    const Json estimates = check_named(scaled, check["name"])["collectives"];
    for (std::size_t at = 0; at < estimates.size(); ++at) {
      CHECK(estimates[at]["plan_bytes"] == check["collectives"].at(at)["bytes"]);
    }
  }
}

TEST_CASE("what cannot run is skipped with its reason, and fails only with --strict") {
  struct Case {
    const char* args;
    const char* check;
    const char* reason;
  };
  for (const Case& each : std::initializer_list<Case>{
         {R"("tp_2d": true, "coc_fused_kernel": true)", "tp-2d/coc-fused-kernel", "ATB"},
         {R"("tp_2d": true, "enable_backward_overlap_ag_with_matmul": true)", "tp-2d/backward-overlap-fused-kernel",
          "unfused"},
         {R"("tp_2d": true, "hidden_size": null)", "tp-2d", "does not know args.hidden_size"},
         {R"("compress_activation": [1], "params_dtype": "fp32")", "compress-activation/residual", "fp32"},
         {R"("compress_activation": [1], "seq_length": 8)", "compress-activation/fc1-output", "32768"},
         {R"("compress_optimizer": true, "hidden_size": 8)", "compress-optimizer/steps", "32768"}}) {
    CAPTURE(each.args);
    const Run run = run_plan(on_cpu() + " --strict", plan_with(each.args));
    const Json check = check_named(run.report(), each.check);
    CHECK(run.status == 1);
    CHECK(run.report()["summary"]["failed"] == 0);
    CHECK(check["status"] == "skipped");
    CHECK(contains(check["reason"].get<std::string>(), each.reason));
  }
  CHECK(run_plan(on_cpu(), plan_with(R"("tp_2d": true, "coc_fused_kernel": true)")).status == 0);
}

TEST_CASE("nothing passes for a feature that is inactive") {
  for (const auto& [flags, reason] : std::initializer_list<std::pair<const char*, const char*>>{
         {"--swap-attention --optimization-level 1", "--optimization-level 2"},
         {"--compress-activation 0 --optimization-level 1", "--optimization-level 2"},
         {"--compress-dense level0 --optimization-level 0", "--optimization-level 2"},
         {"--compress-optimizer --optimization-level 1", "--optimization-level 2"},
         {"--tp-2d --tp-x 2 --tp-y 2 --tensor-model-parallel-size 4 --optimization-level 1", "--optimization-level 2"},
         {"--disable-gloo-group --use-distributed-optimizer --optimization-level 1", "--optimization-level 2"},
         {"--disable-gloo-group", "only the distributed optimizer"},
         {"--compress-optimizer --optimizer-selection fused_torch_adamw", "FusedTorchAdamW"},
         {"--compress-optimizer --optimizer-selection fused_ema_adamw", "FusedEmaAdamW"},
         {"--compress-optimizer --optimizer sgd", "SGD"},
         {"--compress-optimizer --quant-states fp8", "quant_adamw"},
         {"--compress-optimizer --skip-train", "--skip-train"},
         {"--compress-activation 9", "no layer"},
         {"--compress-activation 1 --noop-layers 0", "no layer"},
         {"--compress-dense level0 --num-experts 8 --moe-grouped-gemm --disable-bias-linear", "no dense MLP"}}) {
    INFO(std::string(flags));
    const Run run = run_plan(on_cpu() + " --strict", planned(flags));
    const Json checks = run.report()["checks"];
    CHECK(run.status == 1);
    REQUIRE(checks.size() == 1);
    CHECK(checks[0]["status"] == "skipped");
    CHECK(contains(checks[0]["reason"].get<std::string>(), "inactive"));
    CHECK(contains(checks[0]["reason"].get<std::string>(), reason));
  }
}

TEST_CASE("AdamW runs as torch_npu runs it on each chip") {
  const Json plan = plan_with_everything();
  for (const auto& [chip, kernel] : {std::pair{"Ascend910B3", "the ApplyAdamW operator"},
                                     {"Ascend910_9392", "the ApplyAdamW operator"},
                                     {"Ascend950PR_9599", "aclnnApplyAdamW"}}) {
    const Json report = require_verified(run_plan(on_double(fmt::format("CANN_DOUBLE_CHIP={}", chip)), plan));
    CHECK(contains(check_named(report, "compress-optimizer/adamw").dump(), kernel));
    CHECK(contains(report["requires"][3].dump(), kernel));
  }
}

TEST_CASE("a plan with nothing to verify says so") {
  const std::string plan = scratch_file("plain.json", plan_with("").dump());
  const Run run = run_shell(on_cpu() + " --source job.sh - <" + plan);
  CHECK(run.status == 0);
  CHECK(run.out.starts_with("source:   job.sh\nbackend:  cpu ("));
  CHECK(contains(run.out, "\nnothing to verify"));
  const Run strict = run_plan(on_cpu() + " --strict", plan_with(""));
  CHECK(strict.status == 1);
  CHECK(strict.report()["status"] == "skipped");
}

TEST_CASE("a plan that the job could not run fails") {
  for (const Json& plan : {plan_with(R"("tp_2d": true, "seq_length": 287)"), plan_with(R"("tp_2d": true)", 7, 1),
                           plan_with(R"("tp_2d": true, "seq_length": 6, "enable_overlap_matmul_with_rs": true)")}) {
    const Run run = run_plan(on_cpu(), plan);
    CHECK(run.status == 1);
    CHECK(run.report()["summary"]["failed"] == 1);
  }
}

TEST_CASE("the text report has a line for each check") {
  const std::string plan = scratch_file("gloo.json", plan_with(R"("disable_gloo_group": true)").dump());
  const Run run = run_shell(fmt::format("{} --source job.sh {} -o \"$TMPDIR/report\"", on_double(), plan));
  CHECK(run.out.empty());
  CHECK(read_file(scratch_folder() + "/report") == R"(source:   job.sh
backend:  ascend (CANN test double)
shapes:   scaled down (--full-size runs the plan's own)

pass     disable-gloo-group/gather   bit-exact
           fp32, 3 ranks, shards of 2501 elements, slices of 1000
           all-gather of optimizer state over DP: 29.3 KiB in 3 calls
pass     disable-gloo-group/scatter  bit-exact
           fp32, 3 ranks, shards of 2501 elements, slices of 1000
           scatter of optimizer state over DP: 29.3 KiB in 3 calls

verified on ascend: 2 passed, 0 failed, 0 skipped
)");
}

TEST_CASE("the groups of a huge plan are not held in memory" * doctest::skip(k_is_sanitized)) {
  const std::string text =
    planned("--swap-attention --global-batch-size 131072", "--stack mindspeed --world-size 131072").dump();
  require_verified(run_shell(on_cpu() + " --format json " + scratch_file("huge.json", text)));
  require_refusal(run_shell(on_cpu() + " " + scratch_file("huge.json", replace_all(text, "\"groups\"", "\"other\""))),
                  "more than the limit of 500000 values");
}

TEST_CASE("a damaged plan is refused with the reason") {
  const std::string good = plan_with_everything().dump();
  const auto changed = [&](std::string_view from, std::string_view to) { return replace_all(good, from, to); };
  for (const auto& [text, reason] : std::initializer_list<std::pair<std::string, std::string>>{
         {"", "it is empty"},
         {"#!/bin/bash\n", "not valid JSON at byte 1"},
         {good.substr(0, good.find(',') + 1), "ends too early"},
         {good + std::string("\0x", 2), "not valid JSON"},
         {"[1]", "no schema_version"},
         {std::string(5000, '['), "nested more than 100 deep"},
         {R"({"schema_version": null})", "schema_version is null"},
         {R"({"schema_version": 1, "configs": []})", "args is missing"},
         {changed(R"("schema_version":1)", R"("schema_version":2)"), "upgrade trainplan"},
         {changed(R"("tp_2d":true)", R"("tp_2":true)"), "args.tp_2d is off"},
         {changed(R"("stages")", R"("stage")"), "stages is missing"},
         {changed(R"("hidden_size":288)", R"("hidden_size":"288")"),
          R"(args.hidden_size is "288", but should be a whole)"},
         {changed(R"("hidden_size":288)", R"("hidden_size":1e30)"), "from 1 to 4194304"},
         {changed(R"("hidden_size":288)", R"("hidden_size":1e999)"), "not valid JSON"},
         {changed(R"("seq_length":288)", R"("seq_length":1073741824)"), "tokens in a microbatch"},
         {changed(R"("tp_x":2)", R"("tp_x":0)"), "parallel.tp_x is 0"},
         {plan_with(R"("tp_2d": true)", 512, 2).dump(), "1024 ranks, and the limit is 256"},
         {changed(R"("tp_2d":true)", R"("tp_2d":"no")"), "true or false"},
         {changed(R"(:"bf16")", R"(:"int4")"), "bf16, fp16 or fp32"},
         {changed("0.999", "0.99999999999"), "adam_beta2"},
         {changed(R"("apex")", "null"), "requires[2] is null"}}) {
    require_refusal(run_shell(on_cpu() + " " + scratch_file("damaged.json", text)), reason);
  }
}

TEST_CASE("--full-size first sees that the shapes fit") {
  const Json vast = plan_with(R"("tp_2d": true, "hidden_size": 4194304, "seq_length": 16777216)");
  require_verified(run_plan(on_cpu(), vast));
  require_refusal(run_plan(on_cpu() + " --full-size", vast), "of host memory for 4 ranks");
  require_refusal(run_plan(on_double() + " --full-size", vast), "of memory on each device, and 60.0 GiB is available");
  require_refusal(
    run_plan(on_cpu() + " --full-size", plan_with(R"("compress_activation": [1], "seq_length": 16777216)")), "2^31");
}

TEST_CASE("too little address space is status 2, and never a stall" * doctest::skip(k_is_sanitized)) {
  const std::string plan = scratch_file("grid.json", plan_with(R"("tp_2d": true)").dump());
  std::set<int> statuses;
  for (const int mebibytes : {150, 200, 300, 400, 600, 4000}) {
    const Run run = run_shell(
      fmt::format("ulimit -v {}; {} --backend cpu --timeout 20 {}", mebibytes * 1024, front_end(), plan));
    INFO(mebibytes, " MiB: ", run.out, run.err);
    CHECK((run.status == 0 || run.status == 2));
    statuses.insert(run.status);
  }
  CHECK(statuses == std::set{0, 2});
}

TEST_CASE("a mistake in usage is named") {
  for (const auto& [options, reason] : std::initializer_list<std::pair<const char*, const char*>>{
         {"--ful-size", "did you mean --full-size?"},
         {"--format xml", "--format takes text or json"},
         {"--vector-cores 57", "from 1 to 56"},
         {"--timeout nan", "above 0"},
         {"--tensor", "missing"},
         {"--dtype bf16 plan.json", "goes with --tensor"},
         {"--tensor a.bin --dtype int8", "--dtype takes bf16, fp16 or fp32"},
         {"-- --num-layers 8", "planned first"},
         {"a.json b.json", "one plan"},
         {"no-such-plan.json", "cannot read no-such-plan.json"},
         {".", "it is a folder"}}) {
    require_refusal(run_shell(on_cpu() + " " + options), reason);
  }
  CHECK(contains(run_shell(on_cpu() + " --help").out, "Examples:"));
}

TEST_SUITE_END();

}  // namespace
}  // namespace trainplan::verify::testing
