#include <doctest/doctest.h>
#include <fmt/core.h>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/reading.hpp"
#include "support/text.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("a config reads the same however it was saved") {
  using namespace std::string_literals;
  const std::string texts[] = {
    "tp_x: 2\nbf16: true",
    "\xEF\xBB\xBFtp_x: 2\r\nbf16: true\r\n",
    "# note\rtp_x: 2\rbf16: true\r",
    "# \xD6\xD0\xCE\xC4\x95\x5C\ntp_x: 2 # \xB2\xE3\nbf16: true\n",
    "tp_x:\t2\t\n\t\n\t# note\nbf16: true\t# note\n",
    "%YAML 1.2\n---\ntp_x: 2\nbf16: true\n...\n---\n",
    "---\n---\n  tp_x : 2\n  bf16: true\n",
    "{\n\t\"tp_x\":2,\n\t\"bf16\":\ttrue\n}\n",
    "{\"args\": {\"tp-x\": \"2\", \"bf16\": true}, \"$schema\": \"x\"}",
    "\xFF\xFEt\0p\0_\0x\0:\0 \0\x32\0\n\0b\0f\0\x31\0\x36\0:\0 \0y\0"s,
  };
  for (const std::string& text : texts) {
    CAPTURE(text);
    CHECK(outcome_of("c.yaml", text) == "--tp-x 2 --bf16");
    CHECK(outcome_of("-", text) == "--tp-x 2 --bf16");
  }
}

TEST_CASE("lines that look like keys inside a scalar stay text") {
  CHECK(contains(outcome_of("c.yaml", "tp_x: 2\nwandb_exp_name: >\n  a: b\n  c: d\nseed: 1\n"), "a: b c: d"));
  CHECK(contains(outcome_of("c.yaml", "tp_x: 2\nwandb_exp_name: 'x\n  a: b\n  c: d\n  y'\n"), "x a: b c: d y"));
  CHECK(outcome_of("c.yaml", "{\n  num_layers: 2,\n  tp_x: 2,\n  seed: 4\n}") == "--num-layers 2 --tp-x 2 --seed 4");
}

TEST_CASE("malformed YAML is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {
    {"save: \"x\nseed: 1\n", "2:7 config-syntax: this quote is never closed"},
    {"save: 'x\nload: y'\n", "2:7 config-syntax: this quote is never closed"},
    {"save: \"x\nload: \"y\"\n", "2:7 config-syntax: this quote is never closed"},
    {"save: \"x", "2:7 config-syntax: this quote is never closed"},
    {"g:\n\tseed: 1\n", "3:1 config-syntax: this line is indented with a tab"},
    {"g:\n  lr: 1\n\tseed: 1\n", "4:1 config-syntax: this line is indented with a tab"},
    {"g:\n  \tseed: 1\n", "3:3 config-syntax: this line is indented with a tab"},
    {"seed:1\n", "2:1 config-syntax: the colon after a key needs a space"},
    {"seed:1", "2:1 config-syntax: the colon after a key needs a space"},
    {"seed:1\nlr: 1\n", "2:1 config-syntax: the colon after a key needs a space"},
    {"seed=1\nlr: 1\n", "2:1 config-syntax: this line has no colon"},
    {"swiglu\n", "2:1 config-syntax:"},
    {"seed：1\nlr: 1\n", "2:1 pasted-character: this line holds a full-width colon"},
    {"seed:\u00A01\n", "2:1 pasted-character: this line holds a no-break space"},
    {"g:\n  seed：1\n", "3:3 pasted-character: this line holds a full-width colon"},
    {"g:\n\u3000seed: 1\n\u3000lr: 1\n", "3:1 pasted-character: this line is indented with a full-width space"},
    {"g:\n  seed:1\n  lr:2\n", "3:3 config-syntax: the colon after a key needs a space"},
    {"seed\xA3\xBA"
     "1\n",
     "2:1 pasted-character: this line holds a full-width colon (U+FF1A, saved as GBK)"},
    {"\xD6\xD0\n", "2:1 config-syntax: this line holds text that is not UTF-8"},
    {"  seed: 1\n", "2:7 config-syntax: a key cannot start here"},
    {"noop_layers: [0, 1\nseed: 1\n", "config-syntax: a `,` or the `]` that closes the list is missing"},
    {"moe_layer_freq: [0]+[1]*3\n", "2:1 config-syntax: YAML reads the start of this expression as a list"},
    {"save: {{ path }}\n", "2:1 config-syntax: this is a template's placeholder"},
    {"save: \"C:\\data\"\n", "config-syntax: this backslash starts no escape"},
    {"g: !include x.yaml\n", "2:4 config-syntax: this tag"},
    {"```\n", "2:1 config-syntax: this is a Markdown fence"},
    {"cluster: {nodes:2}\n", "2:11 config-syntax: the colon after a key needs a space"},
    {"seed: *s\n", "2:7 config-syntax: no anchor above"},
    {"<<: 1\n", "2:1 config-syntax: `<<` merges groups"},
    {"\x04seed: 1\n", "2:1 config-syntax: this line holds the control character U+0004"},
    {",\n", "config-syntax:"},
    {"---\nseed: 1\n", "2:1 several-documents:"},
    {"...\nseed: 1\n", "3:1 config-syntax: this text belongs to no key"},
    {"g: {split: 9,1,0}\n", "2:14 config-syntax: a key, a colon and a value were expected"},
    {"g: &g [*g]\n", "2:8 config-too-large: this alias stands inside its own anchor"},
  };
  for (const auto& [text, cause] : cases) {
    const Input input = read_input_bytes("c.yaml", "micro_batch_size: 1\n" + std::string(text), {});
    CAPTURE(std::string(text));
    CAPTURE(outcome_of(input));
    CHECK(contains(outcome_of(input), cause));
    CHECK((input.launches.size() == 1 && input.launches[0].is_unreadable));
  }
}

TEST_CASE("malformed JSON is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {
    {"{\"tp_x\": 1\n \"tp_y\": 2}", "config-syntax: a `,`"},
    {"{\"tp_x\": 1,\n \"tp_y\": 2", "config-syntax: a `,` or the closing `}` is missing"},
    {"{\"tp_x\": 1,\n // note\n \"tp_y\": 2}", "config-syntax: JSON has no comments"},
    {"{\"tp_x\": 1}\n{\"tp_y\": 2}", "2:1 config-syntax:"},
    {"{\"tp_x\": 1},", "config-syntax:"},
    {"[{\"tp_x\": 1}]", "1:1 config-syntax: a config holds keys with values"},
    {"{“tp_x”: 1, “tp_y”: 2}", "pasted-character:"},
  };
  for (const auto& [text, cause] : cases) {
    CAPTURE(outcome_of("c.json", text));
    CHECK(contains(outcome_of("c.json", text), cause));
  }
}

TEST_CASE("JSON may write a character as two escapes, as Python does") {
  const Input input = read_input_bytes("c.json", R"({"wandb_exp_name": "a \"\ud83d\ude80", "tp_x": 2})", {});
  CHECK(outcome_of(input) == "--wandb-exp-name 'a \"\U0001F680' --tp-x 2");
  CHECK(input.launches.at(0).argv.back().where.text() == "2");
}

TEST_CASE("what was copied along with a config is named on standard input too") {
  CHECK(contains(outcome_of("-", "```yaml\ntp_x: 2\n```\n"), "Markdown fence"));
  CHECK(contains(outcome_of("-", "// mine\n{\"tp_x\": 2}\n"), "config-syntax"));
}

TEST_CASE("a pasted character is named in every kind of value") {
  const std::pair<const char*, const char*> cases[] = {
    {"entry: “inference.py”", R"(retype it as `"inference.py"`)"},
    {"cluster: {master_addr: 10。0。0。1}", "retype it as `10.0.0.1`"},
    {"env: {DEVICES: 0，1}", "retype it as `0,1`"},
    {"env: {HF_TOKEN: hunter\u00A02}", "(U+00A0); retype it"},
    {"save: out\u3000# 日志", "retype it as `out`"},
    {"split: 90，5，5", "retype it as `90,5,5`"},
  };
  for (const auto& [line, help] : cases) {
    const Input input = read_input_bytes("c.yaml", "stack: mindspeed\ntp_x: 1\n" + std::string(line), {});
    CAPTURE(outcome_of(input));
    CHECK(trim(outcome_of(input)).ends_with(help));
    CHECK(input.launches.at(0).diagnostics.at(0).severity == Severity::warning);
  }
  CHECK(outcome_of("c.yaml", "tp_x: 1\nenv: {NOTE: 你好，世界}") == "--tp-x 1");
}

TEST_CASE("a config past a limit is refused") {
  std::string laughs = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
  std::string chain = "a0: &a0 [x]\n";
  std::string keys;
  for (int i = 1; i < 120; ++i) {
    laughs += fmt::format("a{0}: &a{0} [{1}]\n", i, repeated(fmt::format("*a{}, ", i - 1), 9));
    chain += fmt::format("a{0}: &a{0} [*a{1}]\n", i, i - 1);
  }
  for (std::size_t i = 0; i <= limits::k_config_keys; ++i) {
    keys += fmt::format("k{}: 1\n", i);
  }
  const std::pair<std::string, const char*> cases[] = {
    {laughs, "200000 values"},
    {chain, "deeper than the limit of 100"},
    {"a: " + repeated("[", 3000), "deeper than the limit of 100"},
    {"a: &a " + repeated("x", 100'000) + "\nb: [" + repeated("*a,", 50) + "]", "4.0 MiB"},
    {"save: " + repeated("x", 100'000) + "\nload: " + repeated("${save}", 50), "variables expand"},
    {keys, "5000 keys"},
    {"profile_ranks: " + repeated("1 ", limits::k_words), "200000 words"},
    {"#" + std::string(limits::k_config_bytes, ' '), "512.0 KiB"},
  };
  for (const auto& [text, limit] : cases) {
    const std::string outcome = outcome_of("c.yaml", "stack: megatron\ntp_x: 1\n" + text);
    CAPTURE(abridged(outcome, 200));
    CHECK((contains(outcome, "config-too-large") && contains(outcome, limit)));
  }
}

TEST_CASE("a suppression comment covers its key, or the next") {
  const Input input = read_input_bytes("c.yaml",
                                       "# trainplan: ignore-file parse\n"
                                       "tp_x: 1  # trainplan：ignore a，b\n"
                                       "save: 'x # trainplan: ignore c'\n"
                                       "# trainplan: ignore d -- reason\n"
                                       "group:\n"
                                       "  profile_ranks:\n"
                                       "    - 1 # trainplan: ignore e\n"
                                       "tp_y: 1\n",
                                       {});
  std::vector<std::string> seen;
  for (const Suppression& suppression : input.launches.at(0).suppressions) {
    seen.push_back(
      fmt::format("{}={}", join(suppression.names, ","), suppression.statement ? suppression.statement.text() : "all"));
  }
  CHECK(join(seen, "|") == "parse=all|a,b=tp_x: 1|d=group:\n  profile_ranks:\n    - 1|e=profile_ranks:\n    - 1");
}
