#include "verify/consistency/consistency.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "support/program.hpp"

namespace trainplan::verify::testing {
namespace {

TEST_SUITE_BEGIN("program");

struct Contradiction {
  /// New values by JSON pointer, as JSON without its braces. "removed" takes a value out.
  const char* changes;
  const char* reason;
};

void require_refused(const Json& whole, std::initializer_list<Contradiction> contradictions) {
  CHECK(run_plan(on_cpu() + " --strict", whole).status == 0);
  for (const auto& [changes, reason] : contradictions) {
    INFO(std::string(changes));
    Json plan = whole;
    const Json values = Json::parse(fmt::format("{{{}}}", changes));
    for (const auto& [place, value] : values.items()) {
      if (value == "removed") {
        plan = plan.patch({{{"op", "remove"}, {"path", place}}});
      } else {
        plan[Json::json_pointer(place)] = value;
      }
    }
    require_refusal(run_plan(on_cpu() + " --strict", plan), reason);
  }
}

/// Empty if it is accepted.
std::string refusal_of(const std::string& text) {
  try {
    require_consistent(Plan(text), text);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

/// Chunks hold the layers 0-1 and 4-5 on the first stage, and 2-3 and 6-7 on the second.
Json swapping_plan() {
  return planned(
    "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --swap-attention --use-flash-attn "
    "--num-layers-per-virtual-pipeline-stage 2 --noop-layers 7",
    "--stack mindspeed --world-size 8 --device-memory 64GiB");
}

TEST_CASE("a plan whose sizes disagree is refused") {
  require_refused(
    swapping_plan(),
    {{R"("/parallel/tp": 3)", "parallel.tp is 3, but should be 2, as args.tensor_model_parallel_size says"},
     {R"("/parallel/tp": 3, "/args/tensor_model_parallel_size": 3)", "world_size is 8, but should be 12"},
     {R"("/world_size": 16)", "world_size is 16, but should be 8"},
     {R"("/parallel/dp": 4)", "parallel.dp is 4"},
     {R"("/parallel/cp": 2)", "parallel.cp is 2"},
     {R"("/parallel/ep": 2)", "parallel.ep is 2"},
     {R"("/parallel/etp": 1)", "parallel.etp is 1"},
     {R"("/parallel/ep": 3, "/args/expert_model_parallel_size": 3)", "a multiple of 12"},
     {R"("/args/pipeline_model_parallel_size": 4)", "parallel.pp is 2"},
     {R"("/parallel/vpp": 1)", "parallel.vpp is 1"},
     {R"("/args/virtual_pipeline_model_parallel_size": null)", "no virtual pipeline"},
     {R"("/parallel/tp_x": 2)", "since args.tp_2d is off"},
     {R"("/parallel/num_microbatches": 3)", "args.global_batch_size is 32, but should be 6"},
     {R"("/args/micro_batch_size": 2)", "args.global_batch_size is 32, but should be 64"},
     {R"("/launch/nodes": 2)", "the nodes in `launch`"},
     {R"("/args/params_dtype": "fp16")", "args.bf16 is true"},
     {R"("/args/num_attention_heads": 7)", "args.num_attention_heads is 7, but should be 8, as launch.argv says"},
     {R"("/args/seq_length": 256)", "as launch.argv says"},
     {R"("/args/fp16": true)", "args.fp16 is true"},
     {R"("/parallel/dp": "removed")", "parallel.dp is missing"}});
}

TEST_CASE("a plan whose groups disagree with its sizes is refused") {
  require_refused(swapping_plan(), {{R"("/groups/tp/0/1": 8)", "groups.tp[0] has rank 8, but world_size is 8"},
                                    {R"("/groups/tp/1": [0, 1])", "groups.tp[1] has rank 0, which is listed before"},
                                    {R"("/groups/tp": [[0, 1, 2, 3], [4, 5, 6, 7]])", "groups.tp[0] has a size of 4"},
                                    {R"("/groups/dp": [[0, 1], [2, 3], [4, 5], [6, 7]])", "put its ranks 2 apart"},
                                    {R"("/groups/pp/3": "removed")", "groups.pp has no group for rank 3"},
                                    {R"("/groups/expert_dp": "removed")", "groups.expert_dp has no group"},
                                    {R"("/groups/cp/0/0": -1)", "lists of ranks"},
                                    {R"("/groups/cp": [0, 1])", "lists of ranks"},
                                    {R"("/groups/tp_x": [[0]])", "args.tp_2d is off"},
                                    {R"("/groups": 8)", "groups should be"}});
}

TEST_CASE("a plan whose stages disagree is refused") {
  require_refused(
    swapping_plan(),
    {{R"("/stages/1": "removed")", "stages is a list, but should be one of 2 items"},
     {R"("/stages": [])", "one of 2 items"},
     {R"("/stages/1/pp_rank": 0)", "stages[1].pp_rank is 0"},
     {R"("/stages/0/chunks/1": "removed")", "as parallel.vpp says"},
     {R"("/stages/0/chunks/1/vpp_rank": 5)", "vpp_rank is 5"},
     {R"("/stages/1/chunks/0/layers": [1, 3])", "layers[0] is 1, but should be 2"},
     {R"("/stages/0/chunks/0/layers": [1, 0])", "layers[0] is 1, but should be 0"},
     {R"("/stages/1/chunks/1/layers": [6])", "an even share"},
     {R"("/stages/0/chunks/0/layers": [0, 1, 2], "/stages/1/chunks/0/layers": [3])", "an even share"},
     {R"("/args/num_layers_per_virtual_pipeline_stage": 1)", "is 1, but should be 2, as `stages` says"},
     {R"("/args/decoder_first_pipeline_num_layers": 2)", "is 2, but should be 4, as `stages` says"},
     {R"("/args/num_layers": 16)", "one of 4 layers"},
     {R"("/args/num_layers": 9)", "args.num_layers is 9, but should be 8"},
     {R"("/stages/0/chunks/0/swap": [0, 2])", "swap[1] is 2, but should be one of the chunk's layers"},
     {R"("/stages/0/chunks/0/swap": [0, 0, 1])", "not listed before"},
     {R"("/stages/0/chunks/0/prefetch": [0])", "one with layer 1, as `swap` says"},
     {R"("/stages/1/chunks/1/swap": [6, 7])", "not a noop"},
     {R"("/stages/0/swap_policy/swap/0": ["0"])", "swap_policy says"},
     {R"("/stages/0/swap_policy/prefetch/1": [""])", "swap_policy says"},
     {R"("/args/noop_layers": [6])", "as args.noop_layers says"},
     {R"("/stages/0/chunks/0/compress": [0])", "does not list compress-activation"},
     {R"("/stages/0/chunks/0/recompute": [0], "/stages/0/chunks/0/recompute_scope": "layer")", "asks for"},
     {R"("/stages/0/chunks/0/recompute": [0])", "recompute_scope is null"},
     {R"("/stages/0/memory/breakdown/weights": 1)", "the sum of its breakdown"},
     {R"("/stages/0/memory/allocated_bytes": 1e15)", "at most peak_bytes"},
     {R"("/stages/1/memory/headroom_bytes": 0)", "headroom_bytes is 0"},
     {R"("/stages/1/memory/fit": "too_large")", "fits or tight"},
     {R"("/device/memory_bytes": 1000)", "device.usable_bytes"}});
}

TEST_CASE("a plan whose stages disagree with its list of layers is refused") {
  require_refused(planned("--pipeline-model-parallel-size 2 --num-layer-list 3,5 --swap-attention",
                          "--stack mindspeed-llm --world-size 8"),
                  {{R"("/args/num_layer_list": "4,4")", "the number of layers in each of `stages`"}});
}

TEST_CASE("a plan whose launch starts another job is refused") {
  require_refused(swapping_plan(),
                  {{R"("/launch/argv": ["--swap-attention", "--tensor-model-parallel-size", "4"])",
                    "args.tensor_model_parallel_size is 2, but should be 4"},
                   {R"("/launch/argv": [])", "one with --swap-attention"},
                   {R"("/launch/argv/-": "--compress-optimizer")", "args.compress_optimizer is false"}});
}

TEST_CASE("keys that a later release adds to a plan change nothing") {
  Json plan = swapping_plan();
  plan["launch"]["later"] = plan["later"] = plan["groups"]["later"] = plan["stages"][0]["later"] = {{"a", {1, "b"}}};
  require_verified(run_plan(on_cpu() + " --strict", plan));
}

TEST_CASE("a plan whose features disagree with their flags is refused") {
  require_refused(
    planned("--compress-activation 1-2 --compress-optimizer --tp-2d --tp-x 2 --tp-y 2 "
            "--tensor-model-parallel-size 4 --recompute-norm --seq-length 1024"),
    {{R"("/args/compress_optimizer": false)", "args.compress_optimizer is false, but should be on"},
     {R"("/args/compress_activation": "")", "since `features` lists compress-activation"},
     {R"("/args/recompute_norm": false)", "since `features` lists recompute-norm"},
     {R"("/args/optimization_level": 1)", "args.optimization_level is 1"},
     {R"("/args/swap_attention": true)", "does not list swap-attention"},
     {R"("/args/compress_dense": "level0")", "does not list compress-dense"},
     {R"("/features/-": "disable-gloo-group")", "args.disable_gloo_group is false"},
     {R"("/features/-": "tp-2d")", "not listed before"},
     {R"("/features": "removed")", "features is missing"},
     {R"("/patches/0/feature": "smart-swap")", "one of `features`"},
     {R"("/requires": [])", "npu_hans_encode"},
     {R"("/optimizer/class": "SGD")", "since optimizer.class is SGD"},
     {R"("/args/optimizer_selection": "fused_torch_adamw")", "since optimizer.class is AdamW"},
     {R"("/args/compress_activation": [1, 2, 3])", "one with layer 2"},
     {R"("/stages/0/chunks/0/swap": [0], "/stages/0/chunks/0/prefetch": [0])", "does not list swap-attention"},
     {R"("/args/recompute_granularity": "selective")", "as args.recompute_granularity says"},
     {R"("/parallel/tp_y": 4, "/args/tp_y": 4)", "the product of tp_x and tp_y"},
     {R"("/parallel/tp_x": 4, "/parallel/tp_y": 1)", "as args.tp_x says"},
     {R"("/groups/tp_y": [[0, 1], [2, 3], [4, 5], [6, 7]])", "groups.tp_y[0]"}});
}

TEST_CASE("the plans of unusual layouts agree with themselves") {
  const char* llm = "--stack mindspeed-llm --world-size 8";
  const char* mindspeed = "--stack mindspeed --world-size 8";
  for (const auto& [flags, options] : std::initializer_list<std::pair<const char*, const char*>>{
         {"--pipeline-model-parallel-size 2 --num-layer-list 3,5 --noop-layers 1", llm},
         {"--pipeline-model-parallel-size 4 --num-layer-list 1,3,2,2 --num-layers-per-virtual-pipeline-stage 1", llm},
         {"--pipeline-model-parallel-size 2 --schedules-method dualpipev --num-layers 10", mindspeed},
         {"--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers '[[3],[4]]'", mindspeed},
         {"--pipeline-model-parallel-size 4 --decoder-last-pipeline-num-layers 5", mindspeed},
         {"--pipeline-model-parallel-size 2 --num-layers 7 --account-for-loss-in-pipeline-split", mindspeed},
         {"--pipeline-model-parallel-size 2 --tensor-model-parallel-size 2 --use-tp-pp-dp-mapping", mindspeed},
         {"--pipeline-model-parallel-size 3 --encoder-pipeline-model-parallel-size 1",
          "--stack megatron --world-size 8"},
         {"--num-experts 8 --expert-model-parallel-size 4 --moe-layer-recompute --context-parallel-size 2", mindspeed},
         {"--hidden-size=512 --weight-decay 1e-1", mindspeed},
         {"--rampup-batch-size 8 8 1000", mindspeed},
         {"--pipeline-model-parallel-size 2", "--stack megatron --device-memory 1GiB"}}) {
    INFO(std::string(flags));
    CHECK(refusal_of(planned(flags, options).dump()) == "");  // NOLINT(readability-container-size-empty): it is printed
  }
}

TEST_CASE("the plans of forks agree with themselves") {
  for (const auto& [project, flags] : std::initializer_list<std::pair<const char*, const char*>>{
         {"{stack: megatron, extra_flags: {--tp-2d: switch, --tp-x: int}}", "--tp-2d --tp-x 2"},
         {"{stack: megatron, extra_flags: {--swap-attention: int, --optimization-level: str}}",
          "--swap-attention 2 --optimization-level O2"},
         {"{stack: megatron, with_features: [swap-attention]}", "--swap-attention"},
         {"{stack: mindspeed-llm, extra_flags: {--compress-activation: str}}", "--compress-activation 1-2"},
         {"{stack: mindspeed-llm, with_features: [compress-dense]}", "--compress-dense level0"}}) {
    const Run run = run_plan(on_cpu(), planned(flags, "--world-size 8 --config " + scratch_file("fork.yaml", project)));
    CHECK_MESSAGE(run.status == 0, std::string(project), run.err);
  }
}

TEST_CASE("the plans of recorded jobs agree with themselves, also with a value unknown") {
  std::istringstream lines(run_shell("tar -xJOf tests/data/conformance/cases.tar.xz core.jsonl rules.jsonl | "
                                     "grep '\"accept\"' | awk 'NR % 20 == 0'")
                             .out);
  std::size_t jobs = 0;
  std::size_t plans = 0;
  for (std::string line; std::getline(lines, line); ++jobs) {
    const Json job = Json::parse(line);
    std::string script = "torchrun pretrain_gpt.py";
    const std::size_t unknown = jobs % 2 == 0 ? jobs % job["argv"].size() : job["argv"].size();
    for (std::size_t index = 0; index < job["argv"].size(); ++index) {
      const std::string word = job["argv"][index];
      script += " " + (index == unknown && !word.starts_with("--") ? "\"$(cat value)\"" : shell_quote(word));
    }
    const Run run = run_shell(fmt::format("{} plan --ignore patch,validate,model,train --stack {} --world-size {} {}",
                                          shell_quote(built("bin/trainplan")), job["stack"].dump(),
                                          job["world_size"].dump(), scratch_file("job.sh", script)));
    if (run.status == 0) {
      INFO(script);
      CHECK(refusal_of(run.out) == "");  // NOLINT(readability-container-size-empty): it is printed
      ++plans;
    }
  }
  CHECK(plans > 50);
}

TEST_SUITE_END();

}  // namespace
}  // namespace trainplan::verify::testing
