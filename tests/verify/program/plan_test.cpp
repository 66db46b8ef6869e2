#include <doctest/doctest.h>
#include <fmt/core.h>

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
    CHECK(check_named(report, "hans/fp16/spill")["ranks"] == 2);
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
    Json plan = plan_with(
      R"("tp_2d": true, "enable_overlap_ag_with_matmul": true, "enable_overlap_matmul_with_rs": true)", each.x, each.y);
    plan["args"]["params_dtype"] = each.dtype;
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
  Json unfetched = plan_with(R"("swap_attention": true)");
  unfetched["stages"][0]["chunks"][0]["prefetch"] = {0};
  for (const Json& plan :
       {plan_with(R"("tp_2d": true, "seq_length": 287)"), plan_with(R"("tp_2d": true)", 7, 1),
        plan_with(R"("tp_2d": true, "seq_length": 6, "enable_overlap_matmul_with_rs": true)"), unfetched}) {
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
  std::string groups;
  for (int rank = 0; rank < 600'000; ++rank) {
    groups += "[131071],";
  }
  const std::string text = R"({"groups": {"tp": [)" + groups + "[]]}, " +
                           plan_with(R"("swap_attention": true)").dump().substr(1);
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
         {changed(R"("tp_2d":true)", R"("tp_2":true)"), "args.tp_2d is missing"},
         {changed(R"("stages")", R"("stage")"), "stages is missing"},
         {changed(R"("pp":2)", R"("pp":3)"), "stages is a list, but should be one of 3 items"},
         {changed(R"("hidden_size":288)", R"("hidden_size":"288")"),
          R"(args.hidden_size is "288", but should be a whole)"},
         {changed(R"("hidden_size":288)", R"("hidden_size":1e30)"), "from 1 to 4194304"},
         {changed(R"("hidden_size":288)", R"("hidden_size":1e999)"), "not valid JSON"},
         {changed(R"("seq_length":288)", R"("seq_length":1073741824)"), "tokens in a microbatch"},
         {changed(R"("tp_x":2)", R"("tp_x":0)"), "parallel.tp_x is 0"},
         {changed(R"("tp_x":2)", R"("tp_x":65536)"), "131072 ranks, and the limit is 256"},
         {changed(R"("tp_2d":true)", R"("tp_2d":"no")"), "true or false"},
         {changed(R"("bf16")", R"("int4")"), "bf16, fp16 or fp32"},
         {changed("0.999", "0.99999999999"), "adam_beta2"},
         {changed(R"("swap":[2])", R"("swap":[0])"), "stages[1].chunks[0].swap[0] is 0"},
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
