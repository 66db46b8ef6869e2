#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/reading.hpp"
#include "input/shell/script_cases.hpp"
#include "support/example.hpp"
#include "support/text.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("a word points at the text to edit") {
  const ScriptCase cases[] = {
    {"TP=3\nRUN --seed ${TP}", "2:52 '${TP}', TP at 1:4 '3'"},
    {"A='3'\nB=$A\nF=\"\n --seed $B\"\nRUN $F", "4:9 '$B', A at 1:4 '3'"},
    {"A=2\nB=$((A * 2))\nRUN --seed=$B", "3:45 '--seed=$B', B at 2:3 '$((A * 2))'"},
    {"((B = 4 * 2))\nRUN --seed $B", "2:52 '$B', B at 1:7 '4 * 2'"},
    {"B=${B:-5}\nRUN --seed $B", "2:52 '$B', B at 1:8 '5'"},
    {"F=(--seed\n 7)\nRUN \"${F[@]}\"", "2:2 '7'"},
    {"S=7\nC=\"RUN --seed $S\"\neval $C", "2:55 '$S', S at 1:3 '7'"},
    {"f() { RUN --seed $1; }\nf 9", "1:58 '$1',  at 2:3 '9'"},
    {"D=/d\nRUN --save $D/x", "2:52 '$D/x'"},
  };
  const auto place = [](Location where) {
    return fmt::format("{}:{} '{}'", where.line(), where.column(), where.text());
  };
  for (const auto& [script, origin] : cases) {
    const Input input = read_script_text(script);
    const Word& word = input.launches.at(0).argv.back();
    CHECK(place(word.where) + (word.defined ? ", " + word.variable + " at " + place(word.defined) : "") ==
          std::string(origin));
  }
}

TEST_CASE("an unknown stays local") {
  const ScriptCase cases[] = {
    {"RUN --save log_$(date +%s) --seed 1", "--save ?log_$(date) --seed 1"},
    {"N=$(nproc); RUN --seed $((N * 2)) $(cat flags) --load $HOME/x", "--seed ?$(nproc) ?$(cat) --load ?$HOME/x"},
    {"RUN --seed $1 --lr ${2:-3} \"$@\" $EXTRA_ARGS", "--seed ?$1 --lr 3"},
    {"RUN --data-path d/*.bin --moe-layer-freq [1]*4", "--data-path ?'a file pattern' --moe-layer-freq [1]*4"},
    {"S=1 T=2; if [ -f x ]; then S=5 T=2; fi; RUN --seed $S --lr $T", "--seed ?$S --lr 2"},
    {"A='--seed 1'; [ -d c ] && A+=' --load c'; A+=' --bf16'; RUN $A", "--seed 1 ?$A --bf16"},
    {"A=(--seed 1 --lr 2); [ -d c ] && A+=(--seed 3); RUN ${A[@]}", "--seed ?1 --lr 2 ?$A"},
    {"if grep -q a b; then A='--seed 1 --bf16'; else A='--seed 2 --bf16'; fi; RUN $A", "--seed ?$A --bf16"},
    {"S=1; [ -f x ] || { S=2; exit 1; }; mkdir d && prepare && RUN --seed $S", "--seed 1"},
    {"S=1; [ -f x ] && S+=' 2'; RUN --seed ${S}0 --lr $S", "--seed ?1$S0 --lr 1 ?$S"},
    {"S=1; [ -f x ] && S+=' 2'; [ -f y ] && S+=0; RUN --seed $S", "--seed ?$S"},
    {"S=1; [ -f x ] && S+=' 2'; [ -f y ] && S+=' 3'; RUN --seed ${S}0", "--seed ?1$S$S0"},
    {"f() { S=1; [ -f x ] && return; S=2; }; f; RUN --seed $S", "--seed ?$S"},
    {"if [ -f x ]; then RUN --seed 1; else RUN --seed 2; fi", "maybe --seed 1 | maybe --seed 2"},
    {"n=0 S=1; while read h; do [ $n = 1 ] && S=2; n=1; done < hosts; RUN --seed $S", "--seed ?$S"},
    {"while true; do RUN --seed 1 && break; sleep 5; done", "--seed 1"},
    {"until ping -c1 h; do sleep 1; done; for s in 1 2; do RUN --seed $s || break; done", "--seed 1 | --seed 2"},
    {"source /usr/local/Ascend/ascend-toolkit/set_env.sh; RUN --bf16 $MOE_ARGS", "--bf16"},
    {"torchrun --nproc_per_node 8 --nnodes 1 -m my.train --num-layers 2 --seq-length 8 --micro-batch-size 1",
     "--num-layers 2 --seq-length 8 --micro-batch-size 1"},
    {"source site.sh; A+=(--seed 1); A+=(--bf16); RUN ${A[@]}", "?$A --seed 1 --bf16"},
    {"source site.sh; A+=' --seed 1'; RUN $A", "?$A --seed 1"},
    {"source site.sh; A=(); A+=(--seed 1); RUN ${A[@]}", "--seed 1"},
    {"source site.sh; RUN --seed $SEED $MOE_ARGS $EXTRA_ARGS", "--seed ?$SEED ?$MOE_ARGS"},
    {"[ -z \"$DATA\" ] && exit 1; RUN --data-path $DATA ${V:+--fp16}", "--data-path ?$DATA"},
    {"[ $# -ge 1 ] || exit 1; if [ $1 = 7B ]; then L=32; fi; RUN --num-layers $L --seed ${2:-4}",
     "--num-layers ?$L --seed 4"},
    {"f() { S=1; }; if [ -f x ]; then f() { S=2; }; f; RUN --seed $S; fi; f; RUN --lr $S", "maybe --seed 2 | --lr ?$S"},
    {"for h in $(cat hosts); do ssh $h \"cd /w && RUN --seed 1\"; done", "--seed 1"},
    {"A='--seed 1 --bf16'; ssh -tp 22 h -o A=b RUN \"$A\" --lr '$RANK' '>log'", "--seed 1 --bf16 --lr ?$RANK"},
    {"sshpass -p x ssh $OPTIONS $HOST 'S=1; RUN --seed $S'", "--seed 1"},
    {"ssh $OPTIONS h 'S=1; RUN --seed $S'", "--seed 1"},
    {"A='--seed 1 --bf16'; clush -bw a,b RUN \"$A\"", "--seed 1 --bf16"},
    {"parallel --tag -j 2 'RUN --seed {}' ::: 1 2", "--seed ?{}"},
    {"nohup ssh h <<'END'\nS=1\nRUN --seed $S\nEND", "--seed 1"},
    {"mpirun -np 8 python pretrain_gpt.py --bf16 : -np 1 python watch.py --all", "--bf16"},
    {"pdsh -w a,b 'cd /w; RUN --seed %n --save /c/%h'", "--seed ?%n --save ?/c/%h"},
    {"nohup pdsh -w a,b RUN --seed %n --save 5%", "--seed ?%n --save 5%"},
    {"seq 2 | xargs -P 2 -I{} RUN --seed {} --save {1}", "--seed ?{} --save {1}"},
    {"seq 2 | xargs -I @ sh -c 'RUN --seed @'", "--seed ?@"},
    {"xargs -a flags RUN --bf16", "--bf16 ?'the input of xargs'"},
    {"parallel -j 1 RUN --seed {1} --lr {2} ::: 1 2 ::: 3", "--seed ?{1} --lr ?{2}"},
    {"conda run -n parallel RUN --save {} --load %n", "--save {} --load %n"},
    {"RUN --profile-ranks {{1,2},{3..4}}", "--profile-ranks 1 2 3 4"},
    {"for a; do export \"${a%=*}=${a#*=}\"; done; RUN --seed $A --lr $B --save $C", "--seed ?$A --lr ?$B --save ?$C"},
    {"RUN --seed ${SEED:?} --lr $SEED", "--seed ?$SEED --lr ?$SEED"},
    {"C=\"RUN --save '$(date)' --bf16\"; eval $C", "--save ?$(date) --bf16"},
  };
  for (const auto& [script, words] : cases) {
    INFO(std::string(script));
    CHECK(words_in(script) == std::string(words));
  }
}

TEST_CASE("--env and --arg settle unknowns, and an unknown word names the one that it needs") {
  const char* script = "[ $# = 1 ] || exit; RUN --seed $(($1 + 1)) --save $OUT/x";
  CHECK(words_in(script, {.env = {{"OUT", "/o"}}, .positional = {"4"}}) == "--seed 5 --save /o/x");
  const Input input = read_script_text(script);
  CHECK(input.launches.at(0).argv.at(1).needs == "--arg VALUE for $1");
  CHECK(input.launches.at(0).argv.at(3).needs == "--env OUT=VALUE");
}

TEST_CASE("only exported variables reach the job") {
  const Input input = read_script_text(
    "export A=1 B=2 GONE=3; A=4; C=5; unset GONE; export P=x:$PYTHONPATH; set -a; D=6; set +a; E=7 env F=8 B=9 RUN; "
    "A=0",
    {.env = {{"G", "g"}}});
  std::string env;
  for (const Variable& variable : input.launches.at(0).env) {
    env += fmt::format("{}={}{} ", variable.name, variable.value.is_known() ? "" : "?", variable.value.text);
  }
  CHECK(env == "A=4 B=9 D=6 E=7 F=8 G=g P=?x:$PYTHONPATH ");
}

TEST_CASE("only jobs that take the training flags are launches") {
  const ScriptCase cases[] = {
    {"torchrun -m my.train --num-layers 2 --seq-length 8 --micro-batch-size 1",
     "--num-layers 2 --seq-length 8 --micro-batch-size 1"},
    {"python convert_ckpt.py --num-layers 2 --seq-length 8 --micro-batch-size 1",
     "it runs convert_ckpt.py, and not with Megatron's training flags"},
    {"torchrun lstm.py --num-layers 2 --hidden-size 8 --seq-length 8",
     "it runs lstm.py, and not with Megatron's training flags"},
    {"python pretrain_gpt.py --config a.yaml", "it runs pretrain_gpt.py, and not with Megatron's training flags"},
    {"python3 -m verl.trainer.main_ppo a.b=1", "it starts verl, whose Hydra settings are not training flags"},
    {"bash run.sh 7B", "it hands over to run.sh, which cannot be read or starts no training job"},
    {"pkill -f pretrain_gpt.py; echo RUN; f() { RUN; }; pip install x", "no command in it starts a training job"},
    {"exit\nRUN", "no command starts a training job before the exit on line 1"},
    {"ls\nfi", "bash cannot parse line 2"},
  };
  for (const auto& [script, outcome] : cases) {
    CHECK(words_in(script) == std::string(outcome));
  }
}

TEST_CASE("a mistake in the text is one finding, at its place") {
  const ScriptCase cases[] = {
    {"RUN --bf16\n --seed 1\n $U\n --lr 1 | tee log", "1:50 lost-backslash"},
    {"A='--seed 1'\nRUN\n $A", "2:43 lost-backslash"},
    {"RUN --seed\n 1 --bf16", "1:50 lost-backslash"},
    {"RUN --bf16 \\\n\n --seed 1", "1:52 lost-backslash"},
    {"torchrun --nnodes 1\n pretrain_gpt.py --seed 1", "1:19 lost-backslash"},
    {"bash -c \"RUN --bf16\n --seed 1\"", "1:59 lost-backslash"},
    {"RUN --bf16 \\ \n --seed 1", "1:52 stray-backslash"},
    {"RUN --bf16 \\ # why not\n --seed 1", "1:52 stray-backslash"},
    {"RUN --bf16 \\\u00A0\n --seed 1", "1:52 stray-backslash"},
    {"A=\"--bf16 \\ \n --seed 1\"\nRUN $A", "1:11 stray-backslash"},
    {"A='--bf16 \\\n --seed 1 \\\n'\nRUN $A", "1:11 stray-backslash"},
    {"RUN --bf16 \\\n # --fp16 \\\n --seed 1", "2:2 comment-ends-command"},
    {"RUN --bf16 # why \\\n --seed 1", "1:52 comment-ends-command"},
    {"C=\"RUN --bf16 # why\n --seed 1\"\neval $C", "1:55 comment-ends-command"},
    {"A=\"--bf16 # why\n --seed 1\"\nRUN $A", "1:11 comment-in-quotes"},
    {"S=1\r\nRUN --seed $S \\\r\n --bf16\r\n", "1:4 crlf-line-ends"},
    {"if true; then\r\n RUN\r\nfi\r\n", "1:14 crlf-line-ends"},
    {"RUN --seed $SEED --bf16", "1:52 variable-never-set"},
    {"SEED = 1\nRUN --seed=$SEED", "2:52 variable-never-set"},
    {"A=(--data-path $D)\nD=x\nRUN \"${A[@]}\"", "1:16 variable-never-set"},
    {"RUN --seed $A --lr $B --save $C", "1:52 variable-never-set"},
    {"RUN $GPT_ARGS --bf16", "1:45 variable-never-set"},
    {"torchrun $OPTIONS pretrain_gpt.py", "1:10 launcher-options-lost"},
    {"D='--nnodes 2'\ntorchrun $OPTIONS pretrain_gpt.py", "1:1 launcher-options-lost"},
    {"torchrun pretrain_gpt.py --nproc_per_node 8", "1:26 launcher-options-lost"},
    {"MOE=(--num-experts 8)\nRUN --bf16 $MOE_ARGS", "1:1 flags-never-passed"},
    {"# $MOE is not passed below\nMOE=--swiglu\nRUN", "2:1 flags-never-passed"},
    {"D=\"your data path\" T='Your tokenizer path'\nRUN --data-path $D --tokenizer-model \"$T\"; RUN --load $D",
     "1:4 unfilled-placeholder"},
    {"D=<Specify path>_text (e.g. /d)\nRUN --data-path $D --load <ckpt>", "1:3 unfilled-placeholder"},
    {"D='path to save the weights'\nRUN --save $D --bf16", "1:4 unfilled-placeholder"},
    {"S={{ run.seed }}\nRUN --seed $S", "1:3 unfilled-placeholder"},
    {"torchrun --node_rank={{rank}} pretrain_gpt.py --bf16", "1:10 unfilled-placeholder"},
    {"A='--seed {{ seed | int }} --lr {{lr}}'\nRUN $A", "1:11 unfilled-placeholder"},
    {"RUN --save /path/to/ckpt", "1:52 unfilled-placeholder"},
    {"W=$((9 * 0.1))\nRUN --seed $((W + 1))", "1:1 bad-arithmetic"},
    {"A=\"--bf16\nB=\"--seed 1\"\nRUN $A $B", "1:3 shell-syntax"},
    {"if true; then\n RUN", "1:1 shell-syntax"},
    {"RUN --moe-layer-freq ([0]+[1])", "1:62 shell-syntax"},
    {"F='([0]+[1])'\neval RUN --moe-layer-freq $F", "2:67 shell-syntax"},
  };
  for (const auto& [script, mistakes] : cases) {
    INFO(std::string(script));
    CHECK(mistakes_in(script) == std::string(mistakes));
  }
}

TEST_CASE("harmless habits raise nothing") {
  for (const char* script : {
         "RUN $M $EXTRA_ARGS $MOE_ARGS \\\n\necho done",
         "RUN $M \\",
         "docker ps --format {{.Names}}; RUN $M --wandb-exp-name '{{ messages }}'",
         "pdsh -w a,b torchrun --nnodes 2 --master_addr a --node_rank=%n pretrain_gpt.py $M",
         "A_1=--swiglu A_2=--fp16; n=A_1; RUN $M ${!n}",
         "A_1=--swiglu A_2=--fp16; n=1; eval RUN $M \\$A_$n",
         "RUN $M --wandb-exp-name 'try \u2013seed' --wandb-project=a\u2013b",
         "RUN $M \\\n # --fp16\n",
         "PROFILE_ARGS='--profile'; P=--fp16\nRUN $M # $P",
         "SAME='--bf16'; export OUT='--fp16'; if false; then B=--swiglu; RUN $B; fi; RUN $M",
         "# note\r\nRUN $M --wandb-exp-name 'run #1' <in >out 2>&1",
         "RUN $M --wandb-exp-name '<eos>' --wandb-project yours --seed $RANK",
         "W=$((9 * 0.1)); echo \u201Cdone\u201D; RUN $M; exit\n(",
         "[ -f x ] && M+=' --seed $((1/0)) # --sead'; RUN $M",
       }) {
    INFO(std::string(script));
    CHECK(mistakes_in(std::string(k_small_model) + script).empty());
  }
}

TEST_CASE("a mistake in the text causes no other error") {
  CHECK(check_script("RUN $M").rules(Severity::error).empty());
  CHECK(check_script("RUN --bf16\n $M").rules(Severity::error) == "lost-backslash");
  CHECK(check_script("RUN \\ \n $M").rules(Severity::error) == "stray-backslash");
  CHECK(check_script("RUN $M --seed 1\r\n").rules(Severity::error) == "crlf-line-ends");
  CHECK(check_script("RUN ${M/--lr /--lr\u00A0}").rules(Severity::error) == "pasted-shell-syntax");
  CHECK(check_script("RUN ${M/--lr/\u2014lr}").rules(Severity::error) == "pasted-shell-syntax");
  for (const char* script :
       {"RUN $M --seed $S --tensorboard-dir $D", "torchrun $D pretrain_gpt.py $M --tensor-model-parallel-size 2",
        R"(source site.sh; B=(); for a in "${A[@]}"; do B+=("$a"); done; RUN --bf16 "${B[@]}")",
        "RUN $M --tensorboard-dir your log dir", "RUN $(cat flags)", "RUN $MODEL"}) {
    INFO(std::string(script));
    CHECK(check_script(script).rules(Severity::error).empty());
  }
}

TEST_CASE("an error in a launch that may not run is a warning") {
  CHECK(check_script("[ -f x ] && RUN $M --sead 1").rules(Severity::warning) == "unknown-flag");
  CHECK(check_script("[ -f x ] || exit; RUN $M --sead 1").rules(Severity::error) == "unknown-flag");
}

TEST_CASE("an unknown flag of the user's own entry is an error only if it looks misspelt") {
  CHECK(check_script("python ours.py $M --sede 1").rules(Severity::error) == "unknown-flag");
  CHECK(check_script("python ours.py $M --dataloader-save d --ours").rules(Severity::warning) ==
        "flag-unknown-to-stock");
}

TEST_CASE("a note names the inputs that tests took to be empty") {
  CHECK(contains(findings_of(read_script_text("[[ $BATCH -eq 0 ]] && RUN").launches.at(0)), "default for $BATCH"));
}

TEST_CASE("a sourced file is decoded as the script is") {
  const ScratchFolder folder;
  const std::string path = folder.write("train.sh", script_from("source site.sh\nRUN --seed $S"));
  using namespace std::string_view_literals;
  const std::pair<std::string_view, const char*> cases[] = {
    {"# \xC4\xA3\xD0\xCD\nS=7", "--seed 7"},
    {"\xEF\xBB\xBFS=7", "1:1 script-encoding"},
    {"\xFF\xFES\0=\0007\0\r\0\n\0"sv, "1:1 script-encoding"},
    {"\u00A0S=7", "1:1 pasted-shell-syntax"},
    {"# site\rS=7\r", "1:7 crlf-line-ends"},
    {"SEED=7 \0"sv, "1:8 sourced-file-unread: this could not be read (it is a binary file)"},
  };
  for (const auto& [bytes, outcome] : cases) {
    folder.write("site.sh", bytes);
    CHECK(outcome_of(read_input(path, {})).starts_with(outcome));
  }
}

TEST_CASE("a sourced file that cannot be read has its reason given, and one that is too large is refused") {
  const ScratchFolder folder;
  const auto outcome_with = [&](const std::string& name) {
    return outcome_of(read_input(folder.write("train.sh", script_from("source " + name + "\nRUN")), {}));
  };
  REQUIRE(::mkfifo((folder.path() + "/pipe").c_str(), 0600) == 0);
  std::filesystem::create_symlink("loop", folder.path() + "/loop");
  folder.write("large", std::string(limits::k_file_bytes + 1, '#'));
  CHECK(contains(outcome_with("pipe"), "(it is not a regular file)"));
  CHECK(contains(outcome_with("loop"), "symbolic link"));
  CHECK(contains(outcome_with("no-such-file"), "(it is not here)"));
  CHECK_THROWS_WITH_AS(outcome_with("large"), doctest::Contains("larger than the limit of 4.0 MiB"), Error);
}

TEST_CASE("carriage returns alone are named as the cause") {
  for (const char* script : {"#!/bin/bash\rRUN $M\r", "export S=1\rRUN --seed $S \\\r --bf16\r\n",
                             "S=1\rRUN --seed $S\r", "A=\"--bf16 \\\r --seed 1\"\nRUN $A\n",
                             "N=1\rR=0\ntorchrun --nnodes $N pretrain_gpt.py\n", "S=1\n# or\rS=2\nRUN --seed $S\n"}) {
    INFO(std::string(script));
    const Input input = read_script_text(script);
    CHECK(contains(outcome_of(input), "crlf-line-ends: this line ends in a carriage return alone"));
    CHECK(input.launches.at(0).diagnostics.back().severity == Severity::error);
  }
  CHECK(mistakes_in("printf '50%%\r'\nRUN --bf16\n").empty());
}

TEST_CASE("a suppression comment covers its statement, or its line of an array") {
  const std::pair<const char*, bool> cases[] = {
    {"S=x # trainplan: ignore invalid-value\nRUN $M --seed $S", false},
    {"RUN $M --seed x # trainplan：ignore invalid-value", false},
    {"# trainplan: ignore parse\n\nA=\"\n --seed x\"\nRUN $M $A", false},
    {"# trainplan: ignore invalid-value\nB=1\nRUN $M --seed x", true},
    {"A=(\n --seed x # trainplan: ignore invalid-value\n)\nRUN $M ${A[@]}", false},
    {"A=(\n # trainplan: ignore invalid-value\n --swiglu\n --seed x\n)\nRUN $M ${A[@]}", true},
    {"RUN $M --seed x\n# trainplan: ignore-file invalid-value", false},
    {"A='\n# trainplan: ignore-file invalid-value'\nRUN $M --seed x", true},
  };
  for (const auto& [script, is_raised] : cases) {
    INFO(std::string(script));
    CHECK(check_script(script).raises("invalid-value") == is_raised);
  }
}

TEST_CASE("no message holds a secret's value") {
  for (const char* script :
       {"HF_TOKEN='your hunter2 path'\nRUN --load $HF_TOKEN", "API_KEY=hunter2\nRUN --seed $((API_KEY.1))",
        "RUN --bf16\n --key=hunter2", "RUN\n(a) hunter2", "KEY=${KEY:-hunter2}; RUN --load $KEY"}) {
    const Input input = read_script_text(script);
    CHECK(!input.launches.at(0).diagnostics.empty());
    CHECK(!contains(findings_of(input.launches.at(0)), "hunter2"));
  }
}

TEST_CASE("sourced files are found from the script's folder and those above it") {
  const ScratchFolder folder;
  folder.write(".git/HEAD", "");
  folder.write("conf/model.sh", "L=$1\nreturn\nL=0");
  folder.write("examples/a/site.sh", "S=7");
  const std::string path = folder.write(
    "examples/a/train.sh",
    script_from("source conf/model.sh 4\n[ -f site.sh ] && . $(pwd)/site.sh\nRUN --num-layers $L --seed $S"));
  const Input input = read_input(path, {});
  CHECK(outcome_of(input) == "--num-layers 4 --seed 7");
  CHECK(input.launches.at(0).argv.at(3).defined.file->path == folder.path() + "/examples/a/site.sh");

  folder.write("examples/a/site.sh", "S=7\r\n");
  CHECK(outcome_of(read_input(path, {})).starts_with("1:4 crlf-line-ends"));
  folder.write("examples/a/site.sh", "source site.sh");
  CHECK_THROWS_WITH_AS(read_input(path, {}), doctest::Contains("sourced files nest deeper"), Error);
}

TEST_CASE("a flood of one mistake gives a bounded report") {
  CHECK(check_script("RUN $M " + repeated("--bf16 a ", 300)).checked.diagnostics.size() == 200);
  CHECK(check_script("RUN $M " + repeated("--bf16 " + std::string(4000, 'a') + " ", 300)).checked.diagnostics.size() ==
        1);
  CHECK(check_script("RUN $M # trainplan: ignore " + repeated("x,", 300)).checked.diagnostics.size() == 20);
}

TEST_CASE("a script that passes a limit is refused") {
  const std::pair<std::string, const char*> cases[] = {
    {repeated("( ", 200), "nest deeper than the limit of 100"},
    {"echo " + repeated("${a:-", 200), "nest deeper than the limit of 100"},
    {"f() { f; }; f", "nest deeper than the limit of 500"},
    {"c='eval $c'; eval $c", "nest deeper than the limit of 500"},
    {"a=a; echo $((a))", "nest deeper than the limit of 500"},
    {"while ((1)); do ((1)); done", "the limit of"},
    {"a=" + repeated("x", 4096) + "; while :; do a=$a$a; done", "a string grows past"},
    {"echo {1..999999999}", "more work than the limit"},
    {"true\n\n" + repeated("a|", 100'000) + "a", "at line 3, reading the script takes more work"},
    {"true\n" + repeated("( ", 200), "at line 2, commands and quotes nest deeper"},
    {"for s in {1..2000}; do RUN --seed $s; done", "more jobs than the limit"},
  };
  for (const auto& [script, reason] : cases) {
    CHECK_THROWS_WITH_AS(read_script_text(script + "\nRUN"), doctest::Contains(reason), Error);
  }
  CHECK(words_in("f() { f; }; f") ==
        "it shows no sign of a training launch, and at line 1, calls and expansions nest deeper than the limit of 500");
}

TEST_CASE("a long search or a retry that calls itself stays within the limits") {
  const ScriptCase cases[] = {
    {"for p in {20000..60000}; do if ! nc -z h $p; then P=$p; break; fi; done; RUN --seed $P --lr 1",
     "--seed ?$P --lr 1"},
    {"L=1; for i in {1..30000}; do [ -f x ] && :; [ $i = 29999 ] && L=2; done; RUN --lr $L", "--lr ?$L"},
    {"n=0; for i in {1..5000}; do n=$((n + 1)); : ; : ; : ; done; RUN --seed $n", "--seed 5000"},
    {"retry() { \"$@\" || { sleep 5; retry \"$@\"; }; }; retry RUN --seed 1", "--seed 1"},
    {"ask() { read a; [ \"$a\" = y ] && return; ask; }; ask; RUN --seed 1", "--seed 1"},
    {"walk() { for d in $(ls $1); do walk $d; walk $d/x; done; }; walk .; RUN --seed 1", "--seed 1"},
    {"f() { n=$((n + 1)); [ -d x ] || mkdir x; [ $n = 20 ] || f; }; n=0; [ -f y ] && f && RUN --seed $n",
     "maybe --seed 20"},
  };
  for (const auto& [script, words] : cases) {
    INFO(std::string(script));
    CHECK(words_in(script) == std::string(words));
  }
  CHECK(words_in("for i in $(seq 4096); do [ -f /d/$i ] && D=\"$D 1 /d/$i\"; done; RUN --lr 1 --data-path $D")
          .starts_with("--lr 1 --data-path ?$D"));
}
