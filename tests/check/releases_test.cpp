#include <doctest/doctest.h>

#include <algorithm>

#include "base/text.hpp"
#include "support/example.hpp"

namespace trainplan::releases_test {
namespace {

using namespace testing;

const std::string k_forked = "--zero-level 1 --site-queue a --use-mpi ";
const std::string k_seven_heads = "--tensor-model-parallel-size 2 --num-attention-heads 7 --kv-channels 64 ";

std::string possible_for(std::string_view stack, std::string_view example) {
  return names_of(check_example(stack, example).checked.releases);
}

std::string stack_of_script(const std::string& before, const std::string& flags = "") {
  const Example example = check_text("a.sh", before + "\ntorchrun pretrain_gpt.py --num-layers 2 " + flags);
  return names_of(example.checked.releases);
}

bool is_unchecked(const Example& example, std::string_view rule) {
  return !example.raises(rule) && std::ranges::count(example.checked.unchecked, rule, &Unchecked::name) > 0;
}

TEST_CASE("a bare name means its default release, unless the flags rule that out") {
  CHECK(possible_for("megatron", "") == "megatron 0.12.1");
  CHECK(possible_for("megatron", "--moe-router-fusion") == "megatron 0.14.0 to 0.19.0");
  CHECK(check_example("megatron", "--moe-router-fusion").checked.stack().version == "0.19.0");
  CHECK(possible_for("megatron@0.16", "") == "megatron 0.16.1");
  CHECK(possible_for("megatron@0.16.0", "") == "megatron 0.16.1");
}

TEST_CASE("an unknown flag names the releases that have it") {
  const Example example = check_example("megatron@0.12.1", "--moe-router-fusion");
  REQUIRE(example.rules(Severity::error) == "unknown-flag");
  CHECK(example.find("unknown-flag")->notes.front() == "it is a flag of Megatron-LM 0.14.0 to 0.19.0");
  CHECK_FALSE(example.find("unknown-flag")->help.starts_with("did you mean"));
}

TEST_CASE("the vendor is weighed from the script's habits and the flags") {
  CHECK(stack_of_script("") == "megatron, mindspeed and mindspeed-llm");
  CHECK(stack_of_script("export NCCL_DEBUG=INFO") == "megatron");
  CHECK(stack_of_script("#SBATCH --gres=gpu:8") == "megatron");
  CHECK(stack_of_script("# ported from NCCL_DEBUG=INFO") == "megatron, mindspeed and mindspeed-llm");
  CHECK(stack_of_script("export NCCL_DEBUG=INFO HCCL_CONNECT_TIMEOUT=60") == "mindspeed and mindspeed-llm");
  CHECK(stack_of_script("", "--use-fused-rmsnorm") == "mindspeed and mindspeed-llm");
  CHECK(stack_of_script("export NCCL_DEBUG=INFO", "--use-fused-rmsnorm") == "megatron");
  CHECK(stack_of_script("", "--use-fused-rmsnorm " + k_forked + "--site-user b") == "megatron");
}

TEST_CASE("flags that nothing in view has get one warning, or errors once the stack is stated") {
  const Example example = check_example("", k_forked);
  REQUIRE(example.checked.diagnostics.size() == 1);
  const Diagnostic& finding = example.checked.diagnostics.front();
  CHECK(finding.severity == Severity::warning);
  CHECK(finding.message == "Megatron-LM 0.12.1 lacks 3 of these flags");
  CHECK(finding.notes.front() == "it lacks --zero-level, --site-queue and --use-mpi");
  CHECK(contains(finding.help, "--source DIR"));
  CHECK(check_example("megatron", k_forked).rules(Severity::error) == "unknown-flag");
}

TEST_CASE("a misspelling stays an error beside a fork's flags") {
  const Example example = check_example("", k_forked + "--sead 1");
  REQUIRE(example.checked.diagnostics.size() == 2);
  CHECK(example.checked.diagnostics.back().severity == Severity::error);
  CHECK(example.checked.diagnostics.back().help == "did you mean --seed?");
  CHECK_FALSE(check_example("", k_forked + "--moe-loss-coeff 1 --patch-size 2").checked.has(Severity::error));
}

TEST_CASE("a trainer with a parser of its own may take an abbreviation") {
  CHECK_FALSE(check_example("", "train_ours.py " + k_forked + "--rotary-percen 1").checked.has(Severity::error));
  CHECK(check_example("", "train_ours.py --rotary-percen 1").checked.has(Severity::error));
  CHECK(check_example("", k_forked + "--rotary-percen 1").checked.has(Severity::error));
}

TEST_CASE("unknown flags hide no fault of arithmetic, unless they sound as if they allow it") {
  for (const std::string entry : {"", "train_ours.py "}) {
    INFO(entry);
    const std::string start = entry + k_forked;
    CHECK(check_example("", start + k_seven_heads).rules(Severity::error) == "heads-not-divisible-by-tp");
    CHECK(check_example("", start + k_seven_heads + "--hetero-moe").checked.has(Severity::error));
    CHECK(is_unchecked(check_example("", start + k_seven_heads + "--uneven-sizes"), "heads-not-divisible-by-tp"));

    const std::string nine_layers = start + "--pipeline-model-parallel-size 8 --num-layers 9 ";
    CHECK(check_example("", nine_layers + "--zero-stage 1").rules(Severity::error) == "layers-not-divisible-by-pp");
    CHECK(is_unchecked(check_example("", nine_layers + "--pp-partition even"), "layers-not-divisible-by-pp"));
  }
}

TEST_CASE("a trainer with a parser of its own may set and allow what the stack does not") {
  const std::string trainer = "train_ours.py " + k_forked;
  CHECK(check_example("", trainer + "--min-lr 1").rules(Severity::error) == "");
  CHECK(check_example("", trainer + "--min-lr 1").raises("min-lr-above-lr"));
  CHECK(check_example("megatron", trainer + "--min-lr 1").rules(Severity::error) == "min-lr-above-lr");
  CHECK(check_example("", "train_ours.py --use-mpi --min-lr 1").rules(Severity::error) == "min-lr-above-lr");
  CHECK(is_unchecked(check_example("", trainer + "without --seq-length"), "seq-length-missing"));
  CHECK(is_unchecked(check_example("", trainer + "--num-layers -1"), "layer-count-not-positive"));
}

TEST_CASE("a failure on other releases than the planned one is one note") {
  const Example example = check_example("", "--eval-iters 10 without --eval-interval");
  CHECK(example.rules(Severity::error) + example.rules(Severity::warning) == "");
  CHECK(example.rules(Severity::note) == "fails-on-other-releases");
}

TEST_CASE("a fault that several stacks put at different places is told once") {
  const Example example = check_example("", "--transformer-impl transformer_engine --position-embedding-type rope");
  CHECK(example.rules(Severity::warning) == "transformer-engine-without-flash-attention");
}

TEST_CASE("a part of a config gets one error for all that it lacks") {
  const Example example = check_text("part.yaml", "num_layers: 8\nswiglu: true\nuse_flash_attn: true\n");
  CHECK(example.rules(Severity::error) == "hidden-size-missing");
  CHECK(example.find("hidden-size-missing")->flags.size() >= 5);
  CHECK(example.find("hidden-size-missing")->help.find("--partial") != std::string::npos);
  CHECK(check_example("", "without --hidden-size --seq-length").raises("seq-length-missing"));
}

}  // namespace
}  // namespace trainplan::releases_test
