#include <doctest/doctest.h>

#include <algorithm>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

/// Three flags of some fork, and a split that no stock stack takes.
const std::string k_forked = "--zero-stage 1 --site-queue a --use-mpi --pipeline-model-parallel-size 8 --num-layers 9";

}  // namespace

TEST_CASE("a fork's launch gets one error, which counts what it holds back") {
  const Example example = check_example("", k_forked);
  REQUIRE(example.checked.diagnostics.size() == 1);
  const Diagnostic& finding = example.checked.diagnostics.front();
  CHECK(finding.severity == Severity::error);
  CHECK(finding.message ==
        "MindSpeed 26.0.0 lacks 3 of these flags: the launch is written for another release or a fork");
  CHECK(finding.notes.front() == "it lacks --zero-stage, --site-queue and --use-mpi");
  CHECK(finding.notes.back().ends_with("may not hold for that code, and --stack mindspeed shows it"));
  CHECK(std::ranges::count(example.checked.unchecked, "layers-not-divisible-by-pp", &Unchecked::name) == 1);
}

TEST_CASE("each way on from a fork's launch shows the rest") {
  CHECK(check_example("mindspeed", k_forked).raises("layers-not-divisible-by-pp"));
  CHECK(check_example("", k_forked, {.ignored = {"unknown-flag"}}).raises("layers-not-divisible-by-pp"));
  CHECK(check_example("", k_forked, {.may_hold_back = false}).raises("layers-not-divisible-by-pp"));
}

TEST_CASE("a misspelling is no sign of a fork, and stays a finding of its own") {
  CHECK(check_example("", "--sead 1 --swigl --bf166 --pipeline-model-parallel-size 8 --num-layers 9")
          .raises("layers-not-divisible-by-pp"));
  CHECK(check_example("", k_forked + " --moe-loss-coeff 1 --patch-size 2").checked.diagnostics.size() == 1);
  const Example example = check_example("", k_forked + " --sead 1");
  REQUIRE(example.checked.diagnostics.size() == 2);
  CHECK(example.checked.diagnostics.back().help == "did you mean --seed?");
}

TEST_CASE("a flag of another release names that release, and steers the choice of stack") {
  const Example later = check_example("", "--moe-router-fusion");
  CHECK(later.checked.stack().name == "megatron");
  REQUIRE(later.raises("unknown-flag"));
  CHECK(later.find("unknown-flag")->notes.front() == "it is a flag of Megatron-LM 0.14.0, a later release");
  CHECK_FALSE(later.find("unknown-flag")->help.starts_with("did you mean"));

  const Example earlier = check_example("", "--data-impl mmap --pipeline-model-parallel-size 8 --num-layers 9");
  CHECK(earlier.find("unknown-flag")->notes.front() == "it is a flag of Megatron-LM 23.06, an earlier release");
  CHECK(earlier.raises("layers-not-divisible-by-pp"));
}

TEST_CASE("a trainer with a parser of its own may set and allow what the stack does not") {
  const std::string flags = "train_ours.py --use-precision-aware-optimizer " + k_forked;
  const Example inferred = check_example("", flags);
  CHECK(inferred.rules(Severity::error) == "");
  CHECK_FALSE(inferred.raises("precision-aware-optimizer-unsupported"));
  CHECK(inferred.raises("layers-not-divisible-by-pp"));
  CHECK(check_example("megatron", flags).checked.has(Severity::error));
  CHECK(check_example("", "train_ours.py --use-mpi --pipeline-model-parallel-size 8 --num-layers 9")
          .checked.has(Severity::error));
}

TEST_CASE("a part of a config gets one error for all that it lacks") {
  const Example example = check_text("part.yaml", "num_layers: 8\nswiglu: true\nuse_flash_attn: true\n");
  CHECK(example.rules(Severity::error) == "hidden-size-missing");
  CHECK(example.find("hidden-size-missing")->flags.size() >= 5);
  CHECK(example.find("hidden-size-missing")->help.find("--partial") != std::string::npos);
  CHECK(check_example("", "without --hidden-size --seq-length").raises("seq-length-missing"));
}
