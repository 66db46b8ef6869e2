#include <doctest/doctest.h>

#include <algorithm>
#include <span>

#include "check/branches.hpp"
#include "input/request.hpp"
#include "input/shell/script_cases.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

void check_words(std::span<const ScriptCase> cases) {
  for (const auto& [script, words] : cases) {
    INFO(std::string(script));
    CHECK(words_in(script) == std::string(words));
  }
}

/// The worst severity of each launch. BAD stands for a launch with an error, and GOOD for one without.
std::string severities_in(std::string_view text) {
  const std::string script = replace_all(replace_all(text, "BAD", "RUN $M --tensor-model-parallel-size 3"), "GOOD",
                                         "RUN $M");
  Input input = read_script_text(std::string(k_small_model) + script);
  std::vector<std::string> severities;
  for (const Checked& checked : check_launches(input, {.stack = "megatron"}, nullptr)) {
    severities.emplace_back(checked.has(Severity::error) ? "error" : checked.has(Severity::warning) ? "warning" : "ok");
  }
  return join(severities, " ");
}

}  // namespace

TEST_CASE("a launch is followed into the command that wraps it") {
  for (const char* script : {
         "sbatch -N 1 --wrap 'RUN --seed 1'",
         "sbatch --wrap=\"cd /w; RUN --seed 1\" -N 1",
         "sbatch <<E\n#!/bin/bash\nRUN --seed 1\nE",
         "S=1; bash -s -- $S <<'E'\nRUN --seed $1\nE",
         "S=1; cat > job.sh <<E\nRUN --seed $S\nE\nsbatch job.sh",
         "echo 'RUN \\' > j.sh; echo ' --seed $1' >> j.sh; chmod +x j.sh; ./j.sh 1",
         "echo 'RUN --seed 1' | ssh h bash",
         "tmux new-session -d -s a 'RUN --seed 1'",
         "tmux send-keys -t a 'RUN --seed 1' Enter",
         "screen -dmS a bash -c 'RUN --seed 1'",
         "su - u -c 'RUN --seed 1'",
         "flock -w 3 /l -c 'RUN --seed 1'",
         "docker run --rm -it -v /a:/b --gpus all image bash -lc 'RUN --seed 1'",
         "kubectl -n team exec pod -c main -- sh -c 'RUN --seed 1'",
         "timeout 9 nohup sudo -u me env A=1 bash -c 'RUN --seed $A'",
         "bash -c 'RUN --seed $1' name 1",
         "$SHELL -c 'RUN --seed 1'",
         "docker run --entrypoint bash image -c 'RUN --seed 1'",
         "mpirun -genv S 1 -genv L=2 bash -c 'RUN --seed $S'",
       }) {
    INFO(std::string(script));
    CHECK(words_in(script) == "--seed 1");
  }
}

TEST_CASE("variables cross into another process only as they really do") {
  const ScriptCase cases[] = {
    {"S=1; bash -c 'RUN --seed ${S:-2}'", "--seed 2"},
    {"export S=1; bash -c 'RUN --seed ${S:-2}'", "--seed 1"},
    {"export S=3; S=1 bash -c 'RUN --seed ${S:-2}'", "--seed 1"},
    {"export S=1; env -u S bash -c 'RUN --seed ${S:-2}'", "--seed 2"},
    {"export S=1; ssh h 'RUN --seed ${S:-2}'", "--seed 2"},
    {"S=1; ssh h \"RUN --seed ${S:-2}\"", "--seed 1"},
    {"export S=1; sudo bash -c 'RUN --seed ${S:-2}'", "--seed 2"},
    {"export S=1; sudo -E bash -c 'RUN --seed ${S:-2}'", "--seed 1"},
    {"export S=1; docker run image bash -c 'RUN --seed ${S:-2}'", "--seed 2"},
    {"export S=1; docker run -e S -e L=3 image bash -c 'RUN --seed ${S:-2} --lr $L'", "--seed 1 --lr 3"},
    {"export S=1; srun --export=L=3 bash -c 'RUN --seed ${S:-2} --lr $L'", "--seed 2 --lr 3"},
    {"export S=1; srun --export=ALL,L=3 bash -c 'RUN --seed ${S:-2} --lr $L'", "--seed 1 --lr 3"},
    {"S=1; bash -c 'S=2'; RUN --seed $S", "--seed 1"},
  };
  check_words(cases);
}

TEST_CASE("a called script gets its arguments and the caller's environment") {
  const ScratchFolder folder;
  folder.write("inner.sh", script_from("RUN --seed ${S:-0} --lr $1 \"${@:2}\""));
  for (const char* call :
       {"S=1 bash inner.sh 2 --bf16", "export S=1; srun -N 2 ./inner.sh 2 --bf16",
        "cd $(dirname $0); env S=1 sh -e inner.sh 2 --bf16", "S=1 srun --whole -W 60 --wait 60 ./inner.sh 2 --bf16",
        "S=1 srun --task-prolog a.sh --plug-in ./inner.sh 2 --bf16", "S=1 sbatch -W --get-user-env inner.sh 2 --bf16",
        "mpirun -x S=1 -pernode --prtemca a b ./inner.sh 2 --bf16",
        "S=1 runuser -u me -- chrt -f 1 nsys profile -o out ./inner.sh 2 --bf16",
        "S=1 ${SHELL:-bash} inner.sh 2 --bf16", "S=1 $PWD/inner.sh 2 --bf16"}) {
    INFO(std::string(call));
    const Input input = read_input(folder.write("outer.sh", call), {});
    REQUIRE(input.launches.size() == 1);
    CHECK(words_of(input.launches.front()) == "--seed 1 --lr 2 --bf16");
    CHECK(input.launches.front().where.file->path.ends_with("inner.sh"));
  }
  folder.write("rank.sh", "python pretrain_gpt.py --seed $1");
  const Input ranks = read_input(folder.write("all.sh", "torchrun --nproc_per_node 4 --no-python ./rank.sh 1"), {});
  CHECK(outcome_of(ranks) == "--seed 1");
  CHECK(ranks.launches.at(0).cluster.world_size == 4);
  const Input endless = read_input(folder.write("again.sh", script_from("RUN --seed 1; sbatch again.sh")), {});
  CHECK(outcome_of(endless) == "--seed 1");
}

TEST_CASE("launches that differ only in their environment are different launches") {
  CHECK(words_in("for n in 1 8; do X=$n RUN --seed 1; done") == "--seed 1 | --seed 1");
  CHECK(words_in("for n in 1 8; do RUN --seed 1; done") == "--seed 1");
}

TEST_CASE("a launch keeps its errors in a loop, and where every branch fails") {
  const ScriptCase cases[] = {
    {"for h in $(cat hosts); do BAD; done", "error"},
    {"while read h; do BAD; done < hosts", "error"},
    {"[ -f a ] || exit 1; BAD", "error"},
    {"if [ -f a ]; then BAD; else BAD --seed 1; fi", "error error"},
    {"if [ -f a ]; then BAD; else exit 1; fi", "error"},
    {"case $(hostname) in a) BAD;; b) BAD --seed 1;; *) BAD --seed 2;; esac", "error error error"},
    {"if [ -f a ]; then BAD; else GOOD; fi", "warning ok"},
    {"if [ -f a ]; then BAD; elif [ -f b ]; then BAD --seed 1; else GOOD; fi", "warning warning ok"},
    {"if [ -f a ]; then BAD; fi", "warning"},
    {"GOOD; BAD", "ok error"},
    {"for t in 2 3; do [ -f $t ] || continue; GOOD --tensor-model-parallel-size $t; done", "ok warning"},
    {"for t in 3 2; do fits $t || continue; GOOD --tensor-model-parallel-size $t; done", "warning ok"},
    {"for t in 2 3; do GOOD --tensor-model-parallel-size $t; [ -f a ] && continue; done", "ok error"},
    {"for s in 1 2 3; do [ -f $s ] && continue; BAD --seed $s; done", "error error error"},
    {"for s in 1 2; do [ -f $s ] && continue; BAD; done", "error"},
    {"for h in $(cat hosts); do [ -f $h ] && continue; BAD; done", "error"},
    {"set -e; [ ${N:-0} -gt 0 ]; GOOD", "warning"},
    {"set -e; N=0; source /missing/site.sh; [ $N -gt 0 ]; GOOD", "warning"},
    {"set -e; N=0; [ $N -gt 0 ]; GOOD", "error"},
  };
  for (const auto& [script, severities] : cases) {
    INFO(std::string(script));
    CHECK(severities_in(script) == std::string(severities));
  }
}

TEST_CASE("code that cannot be read may have changed any variable") {
  const ScriptCase cases[] = {
    {"S=1; eval \"$(python settings.py)\"; RUN --seed $S", "--seed ?$S"},
    {"S=1; export $(cat settings); RUN --seed $S", "--seed ?$S"},
    {"S=1; source <(settings); RUN --seed $S", "--seed ?$S"},
    {"S=1; eval \"$(settings)\"; S=2; RUN --seed $S", "--seed 2"},
    {"S=1; eval \"$(conda shell.bash hook)\"; RUN --seed $S", "--seed 1"},
  };
  check_words(cases);
}

TEST_CASE("shell options count where the outcome is certain") {
  const ScriptCase mistakes[] = {
    {"set -e\ni=0\n((i++))\nRUN", "3:1 script-stops-before-launch"},
    {"set -eo pipefail\nfalse | cat\nRUN", "2:1 script-stops-before-launch"},
    {"set -e\nf() { [ a = b ] && echo x; }\nf\nRUN", "3:1 script-stops-before-launch"},
    {"set -e\nfalse | cat\nRUN", ""},
    {"set -e\n[ a = b ] && echo x\n! true\nfalse || true\nif false; then :; fi\nRUN", ""},
    {"set -e\ngrep -q x file\nRUN", ""},
    {"set -e\nset +e\nfalse\nRUN", ""},
    {"set -e\nif [ -f a ]; then false; fi\nRUN", ""},
  };
  for (const auto& [script, found] : mistakes) {
    INFO(std::string(script));
    CHECK(mistakes_in(script) == std::string(found));
  }
  CHECK(words_in("shopt -s nocasematch; S=1; [[ Big == big ]] && S=2; RUN --seed $S") == "--seed 2");
  CHECK(words_in("shopt -s nocasematch; case BIG in big) S=2;; *) S=1;; esac; RUN --seed $S") == "--seed 2");
}

TEST_CASE("a launch that cannot be followed is reported") {
  const ScriptCase cases[] = {
    {"submit --command 'RUN --seed 1'", "1:18 launch-not-followed"},
    {"RUN\nsubmit --command 'RUN --seed 1'", "2:18 launch-not-followed"},
    {"bash examples/pretrain_7b.sh", "1:6 launch-not-followed"},
    {"echo 'RUN --seed 1'", "declined"},
    {"bash install.sh", "declined"},
    {"sed s/A/1/ train.sh > job.sh\nsbatch job.sh", "2:8 launch-not-followed"},
    {"for job in train_*.sh; do\nbash $job; done", "2:6 launch-not-followed"},
    {"for job in test_*.sh; do\nbash $job; done", "declined"},
    {"bash prepare_train_data.sh; RUN; bash stop_training.sh", ""},
    {"RUN; notify 'python pretrain_gpt.py has ended'", ""},
    {"echo 'RUN --seed 1' > j.sh; bash -n j.sh; scp j.sh h:; bash j.sh", ""},
    {"./venv/bin/RUN --seed 1", ""},
    {"bash missing.sh RUN --seed 1", ""},
  };
  for (const auto& [script, found] : cases) {
    INFO(std::string(script));
    CHECK(mistakes_in(script) == std::string(found));
  }
}

TEST_CASE("nodes of different sizes leave the world size open") {
  const auto is_doubtful = [](const std::string& options) {
    const std::string script = "torchrun " + options + " posttrain_gpt.py --layerwise-disaggregated-training";
    return read_script_text(script).launches.at(0).cluster.is_doubtful;
  };
  CHECK(is_doubtful("--nnodes 2 --nproc_per_node 3"));
  CHECK_FALSE(is_doubtful("--nproc_per_node 4"));
}

TEST_CASE("only the edge of a split job needs the samples") {
  const auto lacks_samples = [](const std::string& rank) {
    Input input = read_script_text(replace_all(k_small_model, "--mock-data", "") +
                                   "torchrun --nnodes 2 --master_addr h --node_rank " + rank +
                                   " posttrain_gpt.py $M --stage sft --is-instruction-dataset "
                                   "--layerwise-disaggregated-training --pipeline-model-parallel-size 2");
    const std::vector<Checked> checked = check_launches(input, {.stack = "mindspeed-llm"}, nullptr);
    return std::ranges::any_of(checked.at(0).diagnostics, [](const Diagnostic& finding) {
      return finding.rule->name == "samples-without-data-path";
    });
  };
  CHECK(lacks_samples("0"));
  CHECK_FALSE(lacks_samples("1"));
}

TEST_CASE("a whole command may stand after --") {
  const auto read = [](std::string_view command) {
    const auto words = split_words(command);
    return read_request({.overrides = {.job_flags = {words.begin(), words.end()}}});
  };
  const Input input = read("A=1 torchrun --nnodes 2 --nproc_per_node 4 pretrain_gpt.py --seed $X --save it's");
  REQUIRE(input.launches.size() == 1);
  const Launch& launch = input.launches.front();
  CHECK(words_of(launch) == "--seed $X --save it's");
  CHECK(launch.cluster.world_size == 8);
  CHECK(launch.env.at(0).name == "A");
  CHECK(launch.argv.at(1).where.file->is_command_line);
  CHECK(words_of(read("8 --seed 1").launches.at(0)) == "8 --seed 1");
}
