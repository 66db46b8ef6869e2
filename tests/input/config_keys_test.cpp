#include <doctest/doctest.h>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/keys.hpp"
#include "input/reading.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

/// The keys start on line 3, in column 3.
Input read_keys(std::string_view keys, const ReadOptions& options = {}) {
  return read_input_bytes("c.yaml", "stack: mindspeed\nargs:\n  " + replace_all(keys, "\n", "\n  ") + "\n", options);
}

}  // namespace

TEST_CASE("a key and its value become the flag's words") {
  const std::pair<const char*, const char*> cases[] = {
    {"num_layers: 8\nHidden-Size: '64'\n--seed: 1_000", "--num-layers 8 --hidden-size 64 --seed 1_000"},
    {"lr: 1e-4\nsplit: 100,0,0\nsave: :4096:8", "--lr 1e-4 --split 100,0,0 --save :4096:8"},
    {"lr: -1e-4\nseed: -1\nsave: --x", "--lr=-1e-4 --seed -1 --save=--x"},
    {"bf16: True\nswiglu: yes\nfp16: ON\nfinetune: 'true'", "--bf16 --swiglu --fp16 --finetune"},
    {"bf16: False\nswiglu: no\nfp16: off\nfinetune: 0\nsave: false\nload: null\nseed: ~", ""},
    {"wandb_exp_name: on\nsave: 'false'\nload: ''", "--wandb-exp-name on --save false --load ''"},
    {"onnx_safe: yes\nlazy_mpu_init: false\nenable_thinking: no", "--onnx-safe True --enable-thinking false"},
    {"override_opt_param_scheduler: true", "--override-opt_param-scheduler"},
    {"noop_layers: [0, 7]\ncompress_activation: [1-3, 5]\nnum_layer_list: []",
     "--noop-layers 0,7 --compress-activation 1-3,5"},
    {"hccl_group_buffer:\n- dp:200\n- tp:300", "--hccl-group-buffer dp:200;tp:300"},
    {"moe_layer_freq:\n- 0\n- '1'", "--moe-layer-freq [0,1]"},
    {"pipeline_num_transformer_layers: [[1, 2], [3,4]]", "--pipeline-num-transformer-layers '[[1, 2], [3,4]]'"},
    {"map_keys: {prompt: in, n: 1}", R"(--map-keys {"prompt":"in","n":1})"},
    {"rampup_batch_size: 8 8 100\nprofile_ranks: [0, -1]", "--rampup-batch-size 8 8 100 --profile-ranks 0 -1"},
    {"data_path: /my data/x\ntest_data_path: 0.5 a 0.5 b", "--data-path '/my data/x' --test-data-path 0.5 a 0.5 b"},
    {"data_path: >\n  1 a\n  1 b\nspec: true", "--data-path 1 a 1 b --spec"},
    {"optimizer:\n  optimizer: sgd\n  schedule: {lr: 1}", "--optimizer sgd --lr 1"},
    {"a: &a {lr: 1, seed: &s 2}\nb: {<<: *a, train_iters: *s}", "--lr 1 --seed 2 --train-iters 2"},
    {"<<: [{lr: 1, seed: 1}, {lr: 2, min_lr: 0}]\nseed: !!str 3", "--lr 1 --min-lr 0 --seed 3"},
    {"num_layer: 8\nswigl: false\nmy thing: [a, b]", "--num-layer 8 --swigl false --my-thing a b"},
    {"seq_length: 8\nmax_position_embeddings: ${seq-length}", "--seq-length 8 --max-position-embeddings 8"},
    {"save: ${OUT}/x\nload: $$OUT$$(y)$${OUT}$1$\nseed: ${SEED:-7}",
     "--save ?${OUT}/x --load $OUT$(y)${OUT}$1$ --seed 7"},
    {"save: $HOME/x\nload: ~/x~/y\nseed: ${oc.env:SEED,7}", "--save ?${HOME}/x --load ?${HOME}/x~/y --seed 7"},
    {"save: ${OUT:-~/x}\nload: ${oc.env:OUT}", "--save ?${HOME}/x --load ?${OUT}"},
    {"data_path: [0.5 /a, '0.5  /b', 1, /my data]", "--data-path 0.5 /a 0.5 /b 1 '/my data'"},
    {"data_path: 0.5 ~/a 0.5 $D/b\ntest_data_path: /a /b",
     "--data-path 0.5 ?${HOME}/a 0.5 ?${D}/b --test-data-path /a /b"},
    {"rampup_batch_size: [8 $STEP, 100]", "--rampup-batch-size 8 ?${STEP} 100"},
    {"map_keys: {a: True}", R"(--map-keys {"a":true})"},
    {"a: {bf16: True, lr: 1e-4, seed: 1_000, noop_layers: [0, 7], load: ~}\n"
     "b: {bf16: yes, lr: 0.0001, seed: '1000', noop_layers: '0,7', load: null}",
     "--bf16 --lr 0.0001 --seed 1000 --noop-layers 0,7"},
    {"g: {lr: 1, seed: 2}\ng: {seed: 2, lr: 1.0}", "--seed 2 --lr 1.0"},
    {"? seed\n: 1\n? bf16\n:\n  true\nmy_mode:\n  bf16\nmy_url:\n  http://a",
     "--seed 1 --bf16 --my-mode bf16 --my-url http://a"},
    {"save: /数据/模型（一）\nadd_eos_token: <｜User｜>", "--save /数据/模型（一） --add-eos-token <｜User｜>"},
  };
  for (const auto& [keys, words] : cases) {
    CHECK(outcome_of(read_keys(keys)) == std::string(words));
  }
}

TEST_CASE("a key whose meaning is unclear gets a finding") {
  const std::pair<const char*, const char*> cases[] = {
    {"swiglu:", "3:3 empty-value: `swiglu` has no value, so it passes no flag; write `true` or `false`"},
    {"swiglu: null", "3:3 empty-value: `swiglu` has no value, so it passes no flag; write `true` or `false`"},
    {"seed:\nnull_x: 1", "3:3 empty-value: `seed` has no value, so it passes no flag; give it a value, or remove it"},
    {"data_path:\n  0.5\n  - a",
     "4:5 wrong-value-shape: `data_path` takes a list whose every item starts with `- `, and the first does not"},
    {"save: /c/$(date +%F)",
     "3:9 command-in-value: no shell reads this value, so the job gets the command's text and not its output; run the "
     "command before the job, put its output in a variable, and write `${NAME}` here"},
    {"seed: 9007199254740993\nseed: 9007199254740992",
     "4:3 duplicate-key: `seed` is given twice, with different values; remove one of the two"},
    {"swiglu: ture", "3:11 wrong-value-shape: `swiglu` takes true or false"},
    {"seed: [1, 2]", "3:9 wrong-value-shape: `seed` takes an integer, not a list"},
    {"compress_activation: true", "3:24 wrong-value-shape: `compress_activation` takes one word; it is not a switch"},
    {"seed: 1\nseed: 2", "4:3 duplicate-key: `seed` is given twice, with different values; remove one of the two"},
    {"tp_x: 1\ng: {TP-X: 2}", "4:7 duplicate-key: `TP-X` is given twice, with different values; remove one of the two"},
    {"g: {lr: 1}\ng: {seed: 2}", "4:3 duplicate-key: `g` is given twice, with different values; remove one of the two"},
    {"enable_gloo_process_groups: false",
     "3:3 key-is-attribute: `enable_gloo_process_groups` is not a flag: it is the stack's name for the value that "
     "--disable-gloo-process-groups sets; write `disable_gloo_process_groups: true`"},
    {"world_size: 8", "3:3 invalid-setting: `world_size` is not a flag; move it under `cluster:`"},
    {"data_parallel_size: 8",
     "3:3 key-is-attribute: `data_parallel_size` is not a flag: the stack works this value out itself; remove it"},
    {"noop_layers: 0，7",
     "3:16 pasted-character: the value of `noop_layers` holds a full-width comma (U+FF0C); retype it as `0,7`"},
    {"tp–x: 2", "3:3 pasted-character: this key holds a typographic dash (U+2013); retype it as `tp-x`"},
  };
  for (const auto& [keys, findings] : cases) {
    CHECK(outcome_of(read_keys(keys)) == std::string(findings));
  }
  CHECK(words_of(read_keys("seed: 1\nseed: 2").launches.at(0)) == "--seed 2");
  CHECK(words_of(read_keys("enable_gloo_process_groups: false").launches.at(0)) == "--disable-gloo-process-groups");
}

TEST_CASE("a mistake in a key is reported once, by the reader or by the parser") {
  const FlagSet flags(stack_named("mindspeed"));
  for (const char* keys :
       {"swiglu: 2", "seed: [1, 2]", "seed: true", "seed: 1\nseed: 2", "seed: ８，", "sed: 1", "sed: null",
        "normalization: “RMSNorm”", "data_path: [a, --b]", "data_path: [[a]]", "fp8: e4m3", "'': 1", "seed: ''"}) {
    CAPTURE(std::string(keys));
    const Input input = read_keys(keys);
    const Launch& launch = input.launches.at(0);
    CHECK(launch.diagnostics.size() + parse_arguments(launch.argv, flags).diagnostics.size() == 1);
  }
}

TEST_CASE("words point at their key and their value") {
  const Input input = read_keys(
    "# 注释\r\n\"seed\": &s !!int  7 # x\nsave: 'it''s'\nnoop_layers: [0, 7, ]\nload: a\n  b\nlr: *s");
  std::vector<std::string> places;
  for (const Word& word : input.launches.at(0).argv) {
    places.emplace_back(word.where.text());
  }
  CHECK(join(places, "|") == "\"seed\"|7|save|'it''s'|noop_layers|[0, 7, ]|load|a\n    b|lr|7");
  CHECK(input.launches.at(0).spelling == Launch::Spelling::keys);
}

TEST_CASE("every flag can be written as a key") {
  std::string unreachable;
  for (const FlagSpec& spec : all_flag_specs()) {
    const auto flag = flag_for_key(key_for_spelling(spec.spelling), {}, spec.stacks);
    if (!flag || flag->spec->flag != spec.flag || flag->kind != spec.kind ||
        (stacks_spelling(flag->spelling) & spec.stacks) != spec.stacks) {
      unreachable.append(spec.spelling).append(" ");
    }
  }
  CHECK(unreachable == "");
  const ReadOptions fork{.extra_flags = {{"--my_size", Kind::Ints}, {"--my-switch", Kind::On}}};
  CHECK(outcome_of(read_keys("my-size: [1, 2]\nmy_switch: yes", fork)) == "--my_size 1 2 --my-switch");
}

TEST_CASE("a variable of env may build on another, or on the node's own") {
  const Input input = read_input_bytes(
    "c.yaml",
    "stack: megatron\nenv:\n  OUT: $ROOT/o\n  ROOT: /r\n  PYTHONPATH: ~/m:$PYTHONPATH\n"
    "  DB_PASSWORD: pa$sword\nsave: $OUT/x\n",
    {});
  const Launch& launch = input.launches.at(0);
  CHECK(outcome_of(input) == "--save /r/o/x");
  CHECK(launch.env.at(2).value.text == "${HOME}/m:${PYTHONPATH}");
  CHECK_FALSE(launch.env.at(2).value.is_known());
  CHECK(launch.env.at(3).value.is_known());
  CHECK(outcome_of("c.args", "--tp-x 1 --save ~/x --load '~/x'", {.env = {{"HOME", "/h"}}}) ==
        "--tp-x 1 --save /h/x --load ~/x");
}

TEST_CASE("variables come from the user, and a secret one stays unknown") {
  const ReadOptions options{.env = {{"OUT", "/o"}, {"HF_TOKEN", "hunter2"}}};
  CHECK(outcome_of(read_keys("save: ${OUT}/x\nload: ${HF_TOKEN}", options)) == "--save /o/x --load ?${HF_TOKEN}");
  CHECK(read_keys("seed: ${SEED}").launches.at(0).argv.at(1).needs == "--env SEED=VALUE");
}

TEST_CASE("a config's text is kept as it is, secrets and all") {
  const std::string text = "stack: megatron\nsave: x\nenv:\n  HF_TOKEN: hunter2\n";
  CHECK(read_input_bytes("c.yaml", text, {}).launches.at(0).where.file->text == text);
}
