#include <doctest/doctest.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/text.hpp"
#include "support/program.hpp"
#include "support/sanitizers.hpp"

namespace trainplan::verify::testing {
namespace {

TEST_SUITE_BEGIN("examples");

TEST_CASE("every example that plans also verifies, on the CPU and on the double" * doctest::skip(k_is_sanitized)) {
  const std::string trainplan = shell_quote(built("bin/trainplan"));
  int verified = 0;
  for (const auto& entry : std::filesystem::directory_iterator("configs")) {
    const std::string config = shell_quote(entry.path().string());
    const Run planned = run_shell(fmt::format("{} plan {}", trainplan, config));
    if (planned.status != 0) {
      continue;
    }
    const Json plan = Json::parse(planned.out);
    const int devices = plan["args"].value("tp_2d", false)                ? plan["parallel"]["tp"].get<int>()
                        : plan["args"].value("disable_gloo_group", false) ? 2
                                                                          : 1;
    for (const char* backend : {"cpu", "ascend"}) {
      const Run run = run_shell(
        fmt::format("ASCEND_HOME_PATH={} CANN_DOUBLE_DEVICES={} {} verify {} --backend {} --format json",
                    shell_quote(built("cann/split")), devices, trainplan, config, backend));
      INFO(config, " on ", std::string(backend), ": ", run.err);
      CHECK(run.status == 0);
      CHECK(!contains(run.err, "CANN double:"));
      const Json report = run.report();
      CHECK(report["backend"] == backend);
      CHECK((report["status"] == "pass" || report["checks"].empty()));
      for (const Json& check : report["checks"]) {
        CHECK_MESSAGE((check["status"] == "pass" || contains(check["name"].get<std::string>(), "fused")), check.dump());
      }
      if (report["backend"] == "cpu") {
        CHECK(run.cpu_seconds < 10);
        CHECK(run.peak_bytes < 2e9);
      }
      verified += report["status"] == "pass" ? 1 : 0;
    }
  }
  // Swap-attention, TP-2D and compression, on both.
  CHECK(verified >= 6);
}

TEST_CASE("plans that the first release wrote still verify") {
  const auto run = [](const char* name) {
    return run_shell(fmt::format("{} --backend cpu --format json --strict tests/data/version-1/{}", front_end(), name));
  };
  const Json report = require_verified(run("swap.plan.json"));
  for (const char* name : {"compress-optimizer/steps", "swap-attention/stage-1", "disable-gloo-group/gather"}) {
    CHECK(check_named(report, name)["status"] == "pass");
  }
  CHECK(check_named(require_verified(run("grid.plan.json")), "tp-2d/qkv/forward")["status"] == "pass");
  CHECK(check_named(run("unknown.plan.json").report(), "compress-dense/level0")["status"] == "pass");
}

TEST_CASE("trainplan hands a plan or a tensor over, and refuses what does not go with it") {
  const std::string good = plan_with(R"("swap_attention": true, "data_path": ["configs"])").dump();
  const std::string plan = scratch_file("handed.json", good);
  const std::string tensor = scratch_file("handed.bin", std::string(65536, '\0'));
  const auto run = [](const std::string& words) {
    return run_shell(fmt::format("{} --backend cpu --format json {}", front_end(), words));
  };
  CHECK(require_verified(run("- <" + plan))["source"] == "standard input");
  require_verified(run(scratch_file("marked.json", "\xef\xbb\xbf" + good)));
  CHECK(require_verified(run("--dtype bf16 --tensor " + tensor))["packed_bytes"] == 9472);
  require_refusal(run(scratch_file("newer.json", R"({"schema_version": 2, "stack_version": "27"})")),
                  "upgrade trainplan");
  require_refusal(run(scratch_file("cut.json", R"({"stack_version": "26.0.0", "sta)")), "JSON");
  require_refusal(run("--world-size 8 " + plan), "a finished plan");
  require_refusal(run("--world-size 8 --tensor " + tensor), "does not go with --tensor");
  require_refusal(run(fmt::format("--dtype bf16 --tensor {0} -o {0}", tensor)), "would overwrite the input");
}

TEST_SUITE_END();

}  // namespace
}  // namespace trainplan::verify::testing
