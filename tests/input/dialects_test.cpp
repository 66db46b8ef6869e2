#include <doctest/doctest.h>

#include "base/text.hpp"
#include "input/reading.hpp"
#include "support/text.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("MODEL_ARGS is read as Megatron's test runner reads it") {
  const Input input = read_input_bytes("test_cases/t5/x/model_config.yaml",
                                       "ENV_VARS: {MODE: :4096:8}\n"
                                       "MODEL_ARGS:\n  --bf16: true\n  --fp16: false\n  --rampup-batch-size: 8 8 100\n"
                                       "  --save: ${OUT}/x\n  --data-path: $BLEND\n  --load: ${MODE}\n"
                                       "MODEL_ARGS_2:\n  --lr: 1e-4\nBEFORE_SCRIPT: exit 1\n",
                                       {.env = {{"BLEND", "1 a"}}});
  CHECK(outcome_of(input) ==
        "--bf16 --fp16 false --rampup-batch-size 8 8 100 --save ?${OUT}/x --data-path 1 a --load ?${MODE} | --lr 1e-4");
  CHECK(input.launches.at(1).env.at(0).value.text == ":4096:8");
  CHECK(input.launches.at(0).entry->text == "pretrain_t5.py");
  CHECK(input.launches.at(0).spelling == Launch::Spelling::flags);
  CHECK_FALSE(input.launches.at(0).cluster.world_size);
}

TEST_CASE("MODEL_ARGS of later and other runners") {
  CHECK(outcome_of("zoo/m.yaml", "MODEL_ARGS:\n  --fp16: false\n  --bf16: true\n") == "--bf16");
  CHECK(outcome_of("m.yaml",
                   "MODEL_ARGS:\n  --rampup-batch-size: '[8 8 100]'\n  --moe-layer-freq: '[0,1]'\n"
                   "MODEL_ARGS_3:\n  --seed: 3\n") == "--rampup-batch-size 8 8 100 --moe-layer-freq [0,1] | --seed 3");
  const auto last_word = [](std::string_view entry, std::string stack) {
    const Input input = read_input_bytes("m.yaml", "MODEL_ARGS:\n  " + std::string(entry), {.stack = std::move(stack)});
    return input.launches.at(0).argv.back().text;
  };
  CHECK(last_word("--step-batch-size-schedule: 0:8 1B:16", "") == "0:8 1B:16");
  CHECK(last_word(R"(--pipeline-model-parallel-layout: Et\\|tL)", "") == "Et|tL");
  CHECK(last_word("--own-list: '[1.0 0.5]'", "megatron@0.19.0") == "0.5");
  CHECK(last_word("--split: 9 1", "megatron@0.13.1") == "9 1");
  CHECK(last_word("--split: 9 1", "megatron@0.12.1") == "1");
  const Input served = read_input_bytes("m.yaml", "MODE: inference\nMODEL_ARGS:\n  --bf16: true\n", {});
  CHECK(served.launches.at(0).entry->text == "gpt_inference.py");
}

TEST_CASE("a FlagScale task file on its own is for FlagScale's entry") {
  const Input input = read_input_bytes("conf/train/7b.yaml", "system:\n  tp_x: 2\nmodel:\n  swiglu: true\n", {});
  CHECK(outcome_of(input) == "--tp-x 2 --swiglu");
  CHECK(input.launches.at(0).entry->text == "flagscale/train/train_gpt.py");
}

TEST_CASE("a FlagScale experiment pulls in its task file") {
  const ScratchFolder folder;
  const std::string task = folder.write("train/small.yaml",
                                        "data: {split: 1}\nsystem:\n  tp_x: 2\n  precision: {bf16: true}\n"
                                        "model:\n  save: ${experiment.exp_dir}/ckpt\n  load: null\n");
  const Input input = read_input(folder.write("run.yaml",
                                              "defaults:\n  - train: small\n  - _self_\nexperiment:\n  exp_dir: /out\n"
                                              "  task: {type: train, backend: megatron, entrypoint: train_gpt.py}\n"
                                              "  runner: {nnodes: 2, nproc_per_node: 8}\n  envs: {A: 1}\n"
                                              "train: {system: {tp_x: 4}}\n"),
                                 {});
  CHECK(outcome_of(input) == "--bf16 --save /out/ckpt --load None --split 1 --tp-x 4");
  CHECK(input.launches.at(0).cluster.world_size == 16);
  CHECK(input.launches.at(0).env.size() == 1);
  CHECK(outcome_of(read_input(task, {})) == "--split 1 --tp-x 2 --bf16 --save ?${experiment.exp_dir}/ckpt");
}

TEST_CASE("a short config is recognised in spite of a mistake") {
  CHECK(outcome_of("c.yaml", "num_layers: 8\nhiden_size: 8\n") == "--num-layers 8 --hiden-size 8");
  CHECK(outcome_of("c.yaml", "args:\n  seed: 1\n") == "--seed 1");
  CHECK(outcome_of("-", "seed: 1\nepochs: 2\n") == "--seed 1 --epochs 2");
  CHECK(outcome_of("model/c.yaml", "run:\n  micro-batch-size: 1\n") == "--micro-batch-size 1");
}

TEST_CASE("a config is recognised however its keys are laid out") {
  CHECK(outcome_of("c.yaml", "? tp_x\n: 2\n? 'tp_y'\n: 4\n") == "--tp-x 2 --tp-y 4");
  CHECK(outcome_of("c.yaml", "!!str tp_x: 2\n&a tp_y: 4\n") == "--tp-x 2 --tp-y 4");
  CHECK(outcome_of("c.yaml", "stack: # ours\n\n  megatron\nseed:\n  1\nepochs: 2\n") == "--seed 1 --epochs 2");
}

TEST_CASE("a config is recognised however much stands before its flags") {
  CHECK(outcome_of("c.flags", repeated("# a long remark\n", 5000) + "--tp-x 2") == "--tp-x 2");
  std::string config = "env:\n";
  for (int i = 0; i < 6000; ++i) {
    config += "  name_" + std::to_string(i) + ": 1\n";
  }
  CHECK(outcome_of("c.yaml", config + "tp_x: 2") == "--tp-x 2");
}

TEST_CASE("a config that changes only the job's settings is recognised") {
  const ScratchFolder folder;
  folder.write("base.yaml", "tp_x: 2");
  for (const auto& [name, text] :
       {std::pair{"a.yaml", "extends: base.yaml\nenv:\n  http_proxy: x"},
        {"b.yaml", "env: {a: 1, b: 2}\nextends: base.yaml"},
        {"c.json", R"({"$schema": "s", "extends": "base.yaml", "cluster": {"master_addr": "a"}})"}}) {
    CHECK(outcome_of(read_input(folder.write(name, text), {})) == "--tp-x 2");
  }
  folder.write("fork.yaml", "extends: base.yaml\nmy_size: 1");
  CHECK(outcome_of(read_input(folder.write("d.yaml", "extends: ['fork.yaml']\nmine: 2"), {})) ==
        "--tp-x 2 --my-size 1 --mine 2");
  CHECK(outcome_of(read_input(folder.write("e.yaml", "extends: e.yaml\nmine: 2"), {})).starts_with("declined"));
}

TEST_CASE("what is no training launch is declined by name") {
  const std::array<const char*, 3> cases[] = {
    {"ds.json", R"({"bf16": {"enabled": true}, "zero_optimization": {"stage": 1}})", "DeepSpeed"},
    {"ppo.yaml", "actor_rollout_ref:\n  actor:\n    micro_batch_size: 1\n", "verl"},
    {"grpo.yaml", "megatron_training:\n  micro_batch_size: 1\n", "MindSpeed-RL"},
    {"actor.yaml", "defaults: [actor]\nstrategy: megatron\nuse_distributed_optimizer: true\nswiglu: true\n", "verl"},
    {"e.yaml", "_target_: a.B\nnum_layers: 8\nmicro_batch_size: 1\nswiglu: true\n", "Hydra"},
    {"e.yaml", "sequence_parallel: true\ncontext_parallel_size: 1\nswiglu: true\nbridge: x\noffload: 1\n", "too few"},
    {"vl.yaml", "gpt_args:\n  micro_batch_size: 1\n  swiglu: true\nmodel:\n  model_id: vl\n", "MindSpeed-MM"},
    {"q.yaml", "use_flash_attn: true\nsequence_parallel: true\ndevice_map: auto\n", "Hugging Face"},
    {"prep.yaml", "input: x\noutput-prefix: y\ntokenizer-type: a\nprompt-type: b\n", "data preprocessing"},
    {"model/7b.yaml", "qwen:\n  num_layers: 1\n  swiglu: true\n", "Hydra"},
    {"f.yaml", "model:\n  model_name_or_path: x\nparallel:\n  tp_size: 1\ntraining:\n  lr: 1\n", "FSDP2"},
    {"n.yaml", "MODEL_ARGS:\n  trainer.num_nodes: 1\n", "NeMo"},
    {"y.yaml", "language_model:\n  activation_func: swiglu\nmodel_parallel:\n  bf16: true\n", "--yaml-cfg"},
    {"config.json", R"({"architectures": ["L"], "hidden_size": 8, "vocab_size": 8})", "Hugging Face"},
    {"p.json", R"({"stack": "megatron", "starts_on_stock": true, "args": {"tp_x": 1}})", "trainplan plan"},
    {"a/.trainplan.yaml", "stack: megatron\n", "project file"},
    {"team.yaml", "stack: megatron\nignore: [parse]\n", "project file"},
    {"t.json", R"({"test_a": [{"param": {"swiglu": null}}]})", "tests"},
    {"d.yaml", "input: */x\noutput_prefix: y\nhandler_name: z\n", "data preprocessing"},
    {"lstm.yaml", "num_layers: 2\nhidden_size: 8\nlr: 1\nepochs: 3\ndropout: 0\n", "too few of its keys"},
    {"ci.yml", "build:\n  extends: .base\n  stage: [\n  script: make\n", "too few of its keys"},
    {"tsconfig.json", R"({"extends": "./base.json", "include": ["src"]})", "too few of its keys"},
    {"tsconfig.json", R"({"extends": "@tsconfig/node20/tsconfig.json"})", "too few of its keys"},
    {".eslintrc.yml", "env:\n  browser: true\nextends: airbnb\n", "too few of its keys"},
    {"package.json", R"({"name": "x"})", "none of its keys"},
    {"requirements.txt", "--index-url x\nnumpy\n", "none of its words"},
    {"e.yaml", "# nothing yet\n", "empty"},
    {"train.py", "import os\n", "not a shell script"},
    {"run", "#!/usr/bin/env python3\nimport os\n", "not a shell script"},
    {"b.yaml", "\x7F\x01\x02\x03\x01\x02\x03\x01", "binary"},
  };
  for (const auto& [path, text, reason] : cases) {
    const std::string outcome = outcome_of(path, text);
    CAPTURE(outcome);
    CHECK((outcome.starts_with("declined: ") && contains(outcome, reason)));
  }
}
