#include <doctest/doctest.h>

#include "input/form.hpp"
#include "input/reading.hpp"
#include "input/script_encoding.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("a flag file holds shell words and comments") {
  const std::pair<const char*, const char*> cases[] = {
    {"# model\n--tp-x 2 # why\n\n--bf16\n", "--tp-x 2 --bf16"},
    {"\xEF\xBB\xBF--tp-x 2 \\\r\n  --bf16\\  \r\n--seed=1 \\ # \xD6\xD0\n\\", "--tp-x 2 --bf16 --seed=1"},
    {R"(--save 'a b' --load "c\"d"e\ f --split '' --spec a#b)",
     R"(--save 'a b' --load 'c"de f' --split '' --spec a#b)"},
    {"--seed $SEED $MORE --save ${OUT}/x --load '$OUT' --lr $(cat lr)",
     "--seed 7 --tp-x 2 --save ?${OUT}/x --load $OUT --lr ?'$(cat lr)'"},
    {"--save \"x\n--load \"y\"\n", "1:8 config-syntax: this quote is never closed"},
    {"--save 'x", "1:8 config-syntax: this quote is never closed"},
    {"—seed 1", "—seed 1"},
  };
  for (const auto& [text, outcome] : cases) {
    CHECK(outcome_of("-", text, {.env = {{"SEED", "7"}, {"MORE", "--tp-x 2"}}}) == std::string(outcome));
  }
  CHECK(outcome_of("-", "--save /\xD6\xD0").starts_with("1:8 value-not-utf8"));
  CHECK(read_input_bytes("-", "--bf16 $MORE", {}).launches.at(0).argv.at(1).state == Word::State::unknown_block);
}

TEST_CASE("a flag file that only sets up inference is not for a training script") {
  const auto entry_of = [](const std::string& text) {
    const Input input = read_input_bytes("f.args", text, {});
    return input.launches.at(0).entry.value_or(Word()).text;
  };
  CHECK(entry_of("--bf16 --inference-max-seq-length 4096") == "gpt_inference.py");
  CHECK(entry_of("--bf16 --inference-max-seq-length 4096 --train-iters 10") == "");
  CHECK(entry_of("--bf16") == "");
}

TEST_CASE("a suppression comment in a flag file covers its line, or the next") {
  const Input input = read_input_bytes("f.args",
                                       "--seed 1 # trainplan: ignore a\n# trainplan: ignore b\n\n--lr 1\n--bf16", {});
  CHECK(input.launches.at(0).suppressions.at(0).statement.line() == 1);
  CHECK(input.launches.at(0).suppressions.at(1).statement.text() == "--lr 1");
}

TEST_CASE("the form is told from the ending and the first statement") {
  CHECK(form_of("a.sh", "key: value") == Form::script);
  CHECK(form_of("a.YML", "nonsense") == Form::document);
  CHECK(form_of("a.yaml", "--seed 1") == Form::flag_file);
  CHECK(form_of("-", "--seed: 1") == Form::document);
  CHECK(form_of("-", "# x\n---\na: 1") == Form::document);
  CHECK(form_of("-", "{\"a\": 1}") == Form::document);
  CHECK(form_of("-", "--split=a:b") == Form::flag_file);
  for (const char* script :
       {"#!/bin/bash\nx: 1", "PATH=a:b", ": ${A:=1}", "{ a; b; }", "torchrun x.py --seed 1", "[ -z $A ]"}) {
    CHECK(form_of("-", script) == Form::script);
  }
}

TEST_CASE("a script's encoding is an error only where the job breaks") {
  const auto severity_of = [](const char* text, Encoding encoding) {
    Sources sources;
    const auto fault = script_encoding_fault(sources.add("a.sh", text), encoding);
    return std::string(fault ? name_of(fault->severity) : "none");
  };
  CHECK(severity_of("TP=2\n", Encoding::plain) == "none");
  CHECK(severity_of("#!/bin/bash\n", Encoding::utf16) == "error");
  CHECK(severity_of("TP=2\n", Encoding::utf8_with_mark) == "error");
  CHECK(severity_of("#!/bin/bash\n#SBATCH -N 2\n", Encoding::utf8_with_mark) == "error");
  CHECK(severity_of("#!/bin/bash\nTP=2\n", Encoding::utf8_with_mark) == "warning");
}
