#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "input/reading.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

constexpr std::string_view k_pod = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n    - name: train\n";

/// A pod whose container has these keys, from line 6 on.
std::string pod_with(std::string_view keys) {
  std::string text(k_pod);
  for (const std::string_view line : split(keys, '\n')) {
    text += fmt::format("      {}\n", line);
  }
  return text;
}

Input manifest_input(std::string_view text, const ReadOptions& options = {}) {
  return read_input_bytes("/missing/job.yaml", replace_all(text, "TRAIN", "torchrun pretrain_gpt.py"), options);
}

/// For each launch its errors and warnings as `LINE rule`, or else its words.
std::string manifest_outcome(std::string_view text, const ReadOptions& options = {}) {
  const Input input = manifest_input(text, options);
  std::vector<std::string> parts;
  for (const Launch& launch : input.launches) {
    std::vector<std::string> findings;
    for (const Diagnostic& finding : launch.diagnostics) {
      if (finding.severity != Severity::note) {
        findings.push_back(fmt::format("{} {}", finding.primary.where.line(), finding.rule->name));
      }
    }
    parts.push_back(findings.empty() ? words_of(launch) : join(findings, ", "));
  }
  return parts.empty() ? "declined" : join(parts, " | ");
}

std::string role_with(std::string_view replicas, std::string_view script, std::string_view keys = "name: main") {
  return fmt::format("{{{} template: {{spec: {{containers: [{{{}, command: [bash, -c, '{}']}}]}}}}}}", replicas, keys,
                     script);
}

std::string pytorch_job_with(std::string_view spec, std::string_view script, std::string_view keys = "name: pytorch") {
  return fmt::format(
    "apiVersion: kubeflow.org/v1\nkind: PyTorchJob\nspec:\n  {}\n  pytorchReplicaSpecs:\n    Master: &role {}\n"
    "    Worker: {{<<: *role, replicas: 3}}\n",
    spec, role_with("", script, keys));
}

std::string volcano_job_with(std::string_view plugins, std::string_view script) {
  return fmt::format(
    "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec:\n  plugins: {{{}}}\n  tasks:\n    - &role {}\n"
    "    - {{<<: *role, name: gpu-worker, replicas: 3}}\n",
    plugins, role_with("name: master, replicas: 1,", script));
}

/// 0 if it is unknown.
std::int64_t world_size_in(std::string_view text) {
  const Input input = manifest_input(text);
  REQUIRE(input.launches.size() == 1);
  return input.launches.front().cluster.world_size.value_or(0);
}

}  // namespace

TEST_CASE("a container's command is read in any style, and each word keeps its place") {
  for (const char* keys : {
         "command: [torchrun, pretrain_gpt.py]\nargs: [--seed, '17']",
         "args:\n  - torchrun\n  - pretrain_gpt.py\n  - --seed\n  - \"17\"",
         "command: [bash, -c]\nargs:\n  - |\n    cd /w # \u4E2D\n\n    TRAIN \\\n      --seed 17",
         "command: [/bin/bash, -lc, --]\nargs:\n  - >-\n    TRAIN\n    --seed\n    17",
         "command:\n  - sh\n  - -c\n  - TRAIN\n    --seed 17",
         "command: [bash, -c, 'echo ''a''; TRAIN --seed ''17''']",
         "command: [bash, -c, \"echo \\\"\\u4E2D\\x41\\\"\\nTRAIN \\\n  \\ --seed \\\"17\\\"\\n\"]",
         "command: [bash, -c, 'TRAIN \"$@\"', bash, --seed, '17']",
         "command: [tini, --, bash, -c, 'TRAIN --seed 17']",
         "command: [bash, -c, 'TRAIN --seed $S']\nenv: [{name: S, value: '17'}]",
         "command: [bash, -c, 'TRAIN $A']\nenv:\n  - name: A\n    value: >\n      --seed\n      17",
         "command: [torchrun, pretrain_gpt.py, --seed, $(B)]\nenv: [{name: A, value: '17'}, {name: B, value: $(A)}]",
       }) {
    for (const std::string& text : {pod_with(keys), replace_all(pod_with(keys), "\n", "\r\n")}) {
      INFO(text);
      REQUIRE(manifest_outcome(text) == "--seed 17");
      const Input input = manifest_input(text);
      CHECK(std::string(input.launches.front().argv.front().where.text()) == "--seed");
      CHECK(std::string(input.launches.front().argv.back().origin().text()) == "17");
    }
  }
}

TEST_CASE("an empty argument has a place") {
  const Input input = manifest_input(pod_with("command: [torchrun, pretrain_gpt.py, --save, '']"));
  REQUIRE(words_of(input.launches.front()) == "--save ''");
  CHECK(input.launches.front().argv.back().where.line() == 6);
}

TEST_CASE("Kubernetes expands $(NAME), and nothing else") {
  const auto save = [](std::string_view word, std::string_view more = "", const ReadOptions& options = {}) {
    return manifest_outcome(
      pod_with(fmt::format("command: [torchrun, pretrain_gpt.py, --save, '{}']\n{}\nenv:\n"
                           "  - {{name: EARLY, value: $(A)}}\n  - {{name: A, value: a}}\n"
                           "  - {{name: KEY, valueFrom: {{configMapKeyRef: {{name: c, key: k}}}}}}",
                           word, more)),
      options);
  };
  CHECK(save("/$(A)/$(A)") == "--save /a/a");
  CHECK(save("$$(A)$$$(A)") == "--save $(A)$a");
  CHECK(save("$(EARLY)") == "--save $(A)");
  CHECK(save("$(NONE)$(A") == "--save $(NONE)$(A");
  CHECK(save("$(x$(A))") == "--save $(x$(A))");
  CHECK(save("$A") == "--save $A");
  CHECK(save("$(KEY)") == "--save ?$KEY");
  CHECK(save("$(KEY)$(A)", "", {.env = {{"KEY", "k"}, {"A", "b"}}}) == "--save kb");
  CHECK(save("$(NONE)", "envFrom: [{secretRef: {name: s}}]") == "--save ?$NONE");
  CHECK(save("${OUT}") == "6 variable-never-set");
  CHECK(save("${OUT}", "", {.env = {{"OUT", "o"}}}) == "--save o");
}

TEST_CASE("variables that a container imports are unknown") {
  const std::string script = "command: [bash, -c, 'TRAIN --seed ${S:-1} --lr $LR']\n";
  CHECK(manifest_outcome(pod_with(script)) == "6 variable-never-set");
  CHECK(manifest_outcome(pod_with(script + "envFrom: [{secretRef: {name: s}}]")) == "--seed 1 --lr ?$LR");
  const std::string importing = pod_with(script + "envFrom: [{configMapRef: {name: c}}]");
  CHECK(manifest_outcome(importing) == "--seed ?$S --lr ?$LR");
  CHECK(world_size_in(importing) == 0);
  CHECK(manifest_input(importing).launches.front().env.empty());
}

TEST_CASE("a container's script has the findings and the comments of a file") {
  const auto script = [](std::string_view lines, std::string_view option = "-c") {
    return manifest_outcome(
      pod_with(fmt::format("command: [bash, {}]\nargs:\n  - |\n    {}", option, replace_all(lines, "\n", "\n    "))));
  };
  CHECK(script("TRAIN --seed 1\n  --lr 1") == "9 lost-backslash");
  CHECK(script("A='--seed 1 --lr 1'\nTRAIN --bf16") == "9 flags-never-passed");
  CHECK(script("false\nTRAIN --bf16", "-ec") == "9 script-stops-before-launch");
  CHECK(script("TRAIN --bf16 \\") == "--bf16");
  const Input input = manifest_input(
    pod_with("# trainplan: ignore train\nargs:\n  - bash\n  - -c\n  - |\n"
             "    TRAIN --bf16 # trainplan: ignore parse"));
  REQUIRE(input.launches.front().suppressions.size() == 2);
  CHECK(input.launches.front().suppressions.front().statement.line() == 11);
}

TEST_CASE("a PyTorchJob sizes the launcher as its operator does") {
  CHECK(world_size_in(pytorch_job_with("nprocPerNode: '8'", "TRAIN")) == 32);
  CHECK(world_size_in(pytorch_job_with("", "TRAIN")) == 0);
  CHECK(world_size_in(pytorch_job_with("", "torchrun --nproc_per_node 2 pretrain_gpt.py")) == 8);
  CHECK(world_size_in(pytorch_job_with("", "python pretrain_gpt.py")) == 4);
  CHECK(world_size_in(pytorch_job_with("elasticPolicy: {nProcPerNode: 2}", "TRAIN")) == 6);
  CHECK(world_size_in(pytorch_job_with("elasticPolicy: {nProcPerNode: 2, minReplicas: 1, maxReplicas: 3}", "TRAIN")) ==
        0);
  const std::string_view script = "TRAIN --seed $WORLD_SIZE --lr $RANK --save $E";
  const std::string_view env = "env: [{name: E, value: $(PET_NNODES)}, {name: WORLD_SIZE, value: '9'}]";
  CHECK(manifest_outcome(pytorch_job_with("nprocPerNode: '8'", script, env)) ==
        "--seed 32 --lr ?$RANK --save $(PET_NNODES)");
}

TEST_CASE("a Volcano job has the variables of its plugins") {
  const std::string_view script = "TRAIN --seed $WORLD_SIZE --lr $VC_GPU_WORKER_NUM";
  CHECK(manifest_outcome(volcano_job_with("", script)) == "--seed ?$WORLD_SIZE --lr ?$VC_GPU_WORKER_NUM");
  CHECK(manifest_outcome(volcano_job_with("svc: []", script)) == "--seed ?$WORLD_SIZE --lr 3");
  CHECK(manifest_outcome(volcano_job_with("pytorch: [--worker=gpu-worker]", script)) == "--seed 4 --lr 3");
  CHECK(manifest_outcome(volcano_job_with("pytorch: []", script)) == "--seed ?$WORLD_SIZE --lr 3");
}

TEST_CASE("an AscendJob counts NPUs, and an unknown operator may size the launcher") {
  const auto job = [](std::string_view kind, std::string_view container, std::string_view script) {
    return fmt::format(
      "apiVersion: mindxdl.gitee.com/v1\nkind: {}\nmetadata: {{labels: {{framework: pytorch}}}}\nspec:\n"
      "  replicaSpecs:\n    Master: &role {}\n    Worker: *role\n",
      kind,
      role_with("", script, fmt::format("name: {}, resources: {{requests: {{huawei.com/Ascend910: 8}}}}", container)));
  };
  const std::string_view script = "TRAIN --seed $WORLD_SIZE --lr $LOCAL_WORLD_SIZE";
  CHECK(manifest_outcome(job("AscendJob", "ascend", script)) == "--seed 16 --lr 8");
  CHECK(manifest_outcome(job("AscendJob", "other", "TRAIN --seed $WORLD_SIZE")) == "--seed ?$WORLD_SIZE");
  CHECK(world_size_in(job("AscendJob", "ascend", "TRAIN")) == 1);
  CHECK(world_size_in(job("OtherJob", "ascend", "TRAIN")) == 0);
}

TEST_CASE("a job with fewer pods than nodes never starts") {
  const auto severity = [](std::string_view options) {
    const Input input = manifest_input(
      volcano_job_with("env: []", fmt::format("torchrun --master_addr m {} pretrain_gpt.py", options)));
    const std::vector<Diagnostic>& findings = input.launches.front().diagnostics;
    const auto found = std::ranges::find(findings, "too-few-replicas",
                                         [](const Diagnostic& d) { return d.rule->name; });
    return std::string(found == findings.end() ? "none" : name_of(found->severity));
  };
  CHECK(severity("--nnodes 4 --node_rank $VC_TASK_INDEX") == "none");
  CHECK(severity("--nnodes 5 --node_rank $VC_TASK_INDEX") == "error");
  CHECK(severity("--nnodes ${N:-5} --node_rank $VC_TASK_INDEX") == "warning");
  CHECK(severity("--nnodes 5 --node_rank 0") == "warning");
}

TEST_CASE("every document of a manifest is read, with the scripts that it mounts") {
  const std::string scripts =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: scripts}\ndata:\n  a.sh: |\n    TRAIN --seed $1 --save 'a "
    "b'\n---\n";
  const auto mounting = [&](std::string_view mount, std::string_view items, std::string_view path) {
    return manifest_outcome(
      scripts + pod_with(fmt::format("command: [bash, {}, '1']\nvolumeMounts: [{{name: v, {}}}]", path, mount)) +
      fmt::format("  volumes: [{{name: v, configMap: {{name: scripts, items: [{}]}}}}]\n", items));
  };
  CHECK(mounting("mountPath: /s/", "", "/s/a.sh") == "--seed 1 --save 'a b'");
  CHECK(mounting("mountPath: /b.sh, subPath: a.sh", "", "/b.sh") == "--seed 1 --save 'a b'");
  CHECK(mounting("mountPath: /s", "{key: a.sh, path: b.sh}", "/s/b.sh") == "--seed 1 --save 'a b'");
  CHECK(mounting("mountPath: /s", "", "/t/a.sh") == "5 launch-not-followed");
  const std::string pod = pod_with("command: [torchrun, pretrain_gpt.py, --bf16]");
  CHECK(manifest_outcome("---\n" + pod + "---\n---\n" + replace_all(pod, "bf16", "fp16")) == "--bf16 | --fp16");
  CHECK(manifest_outcome(R"({"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod", "spec":
    {"containers": [{"command": ["sh", "-c", "TRAIN --bf16"]}]}}]})") == "--bf16");
}

TEST_CASE("a manifest that shows training is never skipped, and any other is") {
  const std::string chart = "{{- if .Values.on }}\n" + pod_with("image: {{ .Values.image }}\nCOMMAND") + "{{- end }}\n";
  CHECK(manifest_outcome(replace_all(chart, "COMMAND", "command: [torchrun, pretrain_gpt.py]")) ==
        "1 launch-not-followed");
  CHECK(manifest_outcome(replace_all(chart, "COMMAND", "command: [nginx] \n      # TRAIN")) == "declined");
  CHECK(manifest_outcome(pod_with("command: [sh, -c, 'TRAIN --seed {{ .Values.seed }}']")) == "6 launch-not-followed");
  CHECK(manifest_outcome(pod_with("command: [bash, /job/train_start.sh]")) == "6 launch-not-followed");
  CHECK(manifest_outcome(pod_with("args: [--num-layers=8, --hidden-size=8, --train-iters=1]")) ==
        "6 launch-not-followed");
  CHECK(manifest_outcome(pod_with("command: TRAIN --bf16")) == "6 launch-not-followed");
  CHECK(contains(manifest_outcome(pod_with("command: [torchrun, pretrain_gpt.py")), "config-syntax"));
  CHECK(manifest_outcome(pod_with("command: [torchrun, pretrain_gpt.py, --lr, 1e-4]")) == "6 manifest-value-unquoted");
  CHECK(manifest_outcome(pod_with("command: [sleep, 5]\nenv: [{name: num_layers, value: '8'}]")) == "declined");
  CHECK(manifest_outcome(pod_with("command: [sh, -c, 'if (']\n# TRAIN")) == "declined");
  CHECK(manifest_outcome(pod_with("command: [")) == "declined");
  CHECK(manifest_outcome(pod_with("comand: [torchrun, pretrain_gpt.py]")) == "6 launch-not-followed");
  CHECK(manifest_outcome(pod_with("command: [sh, -c]\narg: [TRAIN]")) == "7 launch-not-followed");
  CHECK(manifest_outcome(pod_with("livenessProbe: {exec: {command: [pgrep, -f, TRAIN]}}")) == "declined");
  CHECK(manifest_outcome("kind: Pod\nspec: {containers: [{args: [torchrun, pretrain_gpt.py, --bf16]}]}") == "--bf16");
}

TEST_CASE("variables that double one another stop at a limit") {
  std::string keys = "command: [torchrun, pretrain_gpt.py]\nenv:\n  - {name: A, value: a}";
  for (int round = 0; round < 40; ++round) {
    keys += "\n  - {name: A, value: $(A)$(A)}";
  }
  CHECK(contains(manifest_outcome(pod_with(keys)), "config-too-large"));
}
