#include <doctest/doctest.h>

#include <span>

#include "input/shell/script_cases.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

/// JOB stands for the entry script and its flags, which otherwise end the text.
Example check_start(std::string_view text, std::string_view stack = "megatron") {
  const std::string job = "pretrain_gpt.py $M";
  const std::string script = contains(text, "JOB") ? replace_all(text, "JOB", job) : fmt::format("{} {}", text, job);
  // sbatch reads no directive after the first command.
  const std::size_t directive = script.rfind("#SBATCH");
  const std::size_t body = directive == std::string::npos ? 0 : script.find('\n', directive) + 1;
  return check_text("train.sh",
                    script.substr(0, body) + std::string(k_small_model) + "export M\n" + script.substr(body),
                    {.stack = std::string(stack)});
}

void check_severities(std::string_view rule, std::span<const ScriptCase> cases, std::string_view stack = "megatron") {
  for (const auto& [start, severity] : cases) {
    INFO(std::string(start));
    const Example example = check_start(start, stack);
    const Diagnostic* finding = example.find(rule);
    CHECK(std::string(finding != nullptr ? name_of(finding->severity) : "") == std::string(severity));
  }
}

std::string unchecked_needs(const Example& example) {
  std::vector<std::string> needs;
  needs.reserve(example.checked.unchecked.size());
  for (const Unchecked& rule : example.checked.unchecked) {
    needs.push_back(rule.needs);
  }
  return join(needs, "; ");
}

}  // namespace

TEST_CASE("the launcher gives the world size") {
  const std::pair<const char*, int> cases[] = {
    {"WORLD_SIZE=64; torchrun", 1},
    {"torchrun --nnodes=2:2 --nproc-per-node 4", 8},
    {"torchrun --nnodes 2:4 --nproc_per_node 4", 0},
    {"torchrun --nproc_per_node gpu", 0},
    {"torchrun $(cat options)", 0},
    {"torchrun --nnodes $SLURM_NNODES --nproc_per_node 8", 0},
    {"PET_NNODES=3 timeout 9 /opt/bin/torchrun --standalone --nproc_per_node 2", 6},
    {"python3.10 -u -m torch.distributed.run --nnodes 2 --node_rank $RANK --nproc_per_node 8", 16},
    {"torchrun --master_addr your node IP --nproc_per_node 2", 2},
    {"msrun --worker_num 16 --local_worker_num 8", 16},
    {"deepspeed --num_nodes 2 --num_gpus 4", 8},
    {"deepspeed --include a:0,1@b:2,3", 4},
    {"deepspeed --hostfile h --num_gpus 8", 0},
    {"accelerate launch --num_processes 6", 6},
    {"mpirun -np 12 -x A=1 python", 12},
    {"#SBATCH -N 2\n#SBATCH --ntasks-per-node=8\nsrun -l python", 16},
    {"#SBATCH --nodes=2\ntrue\n#SBATCH --nodes=9\nsrun --ntasks-per-node 4 python", 8},
    {"#SBATCH -N4\n#SBATCH --gres=gpu:a100:2\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node "
     "$SLURM_GPUS_ON_NODE",
     8},
    {"torchrun --nno 2 --nproc_p 4", 8},
    {"PET_NNODES=3 PET_NPROC_PER_NODE=4 torchrun --nnodes 2", 8},
    {"export PET_NNODES=3; ssh n1 torchrun --nproc_per_node 4", 4},
    {"env PET_NNODES=3 ssh n1 torchrun --nproc_per_node 4", 4},
    {"mpirun -n 16 nice -n 10 python", 16},
    {"srun -n 16 ionice -c 2 -n 7 python", 16},
    {"conda run -n torchrun torchrun --nproc_per_node 4", 4},
    {"nice -n 5 srun -N 2 --ntasks-per-node 2 conda run -n 7 python", 4},
    {"#SBATCH -N 2\n  #SBATCH -N 9\n#SBATCH --ntasks-per-node 4 # -N 7\nsrun python", 8},
    {"#SBATCH -N 2 --gpus-per-node=8 --ntasks-per-gpu=1\nsrun python", 16},
    {"#SBATCH --gpus=a100:12 --ntasks-per-gpu=1\nsrun python", 12},
    {"#SBATCH -G 16 --gpus-per-task 1\nsrun python", 16},
    {"#SBATCH -N 2 -n 6 --ntasks-per-node 8\nsrun python", 6},
    {"#SBATCH -N 2-4 --ntasks-per-node 8\nsrun python", 0},
    {"#SBATCH -N 2 --ntasks-per-node 8\n#SBATCH hetjob\n#SBATCH -N 1\nsrun python", 0},
    {"#SBATCH --gres=scratch:200,gpu:4\ntorchrun --nproc_per_node $SLURM_GPUS_ON_NODE", 4},
    {"#SBATCH --gres=gpu:a100:2,gpu:v100,mps:100\ntorchrun --nproc_per_node $SLURM_GPUS_ON_NODE", 3},
    {"#SBATCH -N 2 --gpus 8\ntorchrun --nproc_per_node $SLURM_GPUS_ON_NODE", 4},
    {"#SBATCH --gres=gpu:4\ntorchrun --nproc_per_node ${SLURM_GPUS_PER_NODE:-2}", 2},
    {"#SBATCH --gpus-per-node=4\ntorchrun --nproc_per_node ${SLURM_GPUS_PER_NODE:-2}", 4},
    {"srun python", 0},
    {"python start.py --hosts 4", 0},
    {"export WORLD_SIZE=4; python", 4},
  };
  for (const auto& [launcher, size] : cases) {
    INFO(std::string(launcher));
    const Input input = read_script_text(std::string(launcher) + " pretrain_gpt.py --num-layers 2");
    CHECK(input.launches.at(0).cluster.world_size.value_or(0) == size);
    CHECK(words_of(input.launches.at(0)) == "--num-layers 2");
  }
  const Input input = read_script_text(
    "N=2\ntorchrun --nnodes $N --nproc_per_node 4 --rdzv_endpoint h:70 --node_rank 1 x/pretrain_gpt.py");
  const Cluster& cluster = input.launches.at(0).cluster;
  CHECK(cluster.where.line() == 1);
  CHECK(fmt::format("{} {} {}:{} {}", *cluster.nodes, *cluster.devices_per_node, *cluster.master_addr,
                    *cluster.master_port, *cluster.node_rank) == "2 4 h:70 1");
  CHECK(input.launches.at(0).entry->text == "x/pretrain_gpt.py");
  CHECK_FALSE(read_script_text("mpirun -np 4 python pretrain_gpt.py --bf16 : -np 4 python pretrain_gpt.py --bf16")
                .launches.at(0)
                .cluster.world_size);
}

TEST_CASE("a launcher's options are reported where it would not survive them") {
  const ScriptCase cases[] = {
    {"torchrun --nnodes 2 --node_rank 2", "error"},
    {"torchrun --nnodes=2:4 --node-rank=-1 --rdzv_backend static", "error"},
    {"torchrun --master_port 65536", "error"},
    {"torchrun --master_port 60o0 --standalone", "error"},
    {"torchrun --rdzv_backend c10d --rdzv_endpoint h:99999", "error"},
    {"python -m torch.distributed.launch --use_env --nnodes 0", "error"},
    {"torchrun --NNODES 2", "error"},
    {"torchrun --nproc_per_nodes 2", "error"},
    {"torchrun --heartbeat_file f", "warning"},
    {"torchrun --nproc_per_node ${N:-0}", "warning"},
    {"torchrun --nnodes 2 --standalone", "error"},
    {"torchrun --nnodes 2 --master_addr n0 --master_port 0", "error"},
    {"torchrun --log_dir my logs", "error"},
    {"torchrun '--nnodes 1 --nproc_per_node 8'", "error"},
    {"torchrun -m", "error"},
    {"torchrun --nproc_per_node 8 python -u", "error"},
    {"master_ip=n0; torchrun --master_addr '$master_ip'", "error"},
    {"msrun --node_rank 5 --Nnodes 2", "error"},
    {"msrun --worker-num 8", "error"},
    {"deepspeed --nproc_per_node 8", "error"},
    {"deepspeed --include a:0 --num_gpus 1", "error"},
    {"accelerate launch --nnodes 2", "error"},
    {"N=${N:-1}; torchrun --nnodes $N --node_rank 1", "warning"},
    {"[ -z $N ] && N=1; torchrun --nnodes $N --node_rank 1", "warning"},
    {"torchrun --node_rank 1", "warning"},
    {"R=-1; source site.sh; torchrun --nnodes 2 --node_rank $R", "warning"},
    {"torchrun --nnodes 2:4 --node_rank 3 --master_port 65535", ""},
    {"torchrun --nnodes 2 --node_rank 5 --master_port 99999 --rdzv_b c10d", ""},
    {"torchrun --standalone --node_rank 5 --master_port 99999", ""},
    {"PET_RDZV_BACKEND=c10d torchrun --nnodes 2 --node_rank 5", ""},
    {"torchrun --master_port 99999 --rdzv_endpoint h:1", ""},
    {"torchrun --nnodes 2 --node_rank 5 $(cat options)", ""},
    {"torchrun --nnodes 2 --node_rank 5 --node_rank $RANK", ""},
    {"torchrun --nnodes $(wc -l < hosts) --node_rank 5", ""},
    {"torchrun --nnode 2 --numa-binding node", ""},
    {"torchrun --no-python wrap --NNODES 2 python", ""},
    {"torchrun --master_port your port", ""},
    {"torchrun --master_port 0", ""},
    {"A='master node ip'; torchrun --master_addr $A", ""},
    {"torchrun --master_addr '$master_ip'", ""},
    {"torchrun --nnodes 2 --rdzv_backend etcd --rdzv_endpoint a:1,b:2", ""},
    {"torchrun --nproc_per_node 2 /opt/bin/coverage run", ""},
    {"msrun --worker_num 8 --node_rank 5 --join True", ""},
    {"accelerate launch --mixed_precision bf16 --rdzv_backend static", ""},
  };
  check_severities("launcher-option-invalid", cases);
  const Input input = read_script_text("torchrun --standalone --node_rank 5 --master_port 99999 pretrain_gpt.py");
  CHECK_FALSE(input.launches.at(0).cluster.node_rank);
  CHECK_FALSE(input.launches.at(0).cluster.master_port);
}

TEST_CASE("words in the place of the master's address are a placeholder") {
  const ScriptCase cases[] = {
    {"torchrun --master_addr master node IP --nproc_per_node 8", "warning"},
    {"torchrun --master_addr 'ip of node zero'", "warning"},
    {"torchrun --master_addr '$master_ip'", "warning"},
    {"torchrun --master_addr ip", ""},
  };
  check_severities("unfilled-placeholder", cases);
}

TEST_CASE("deepspeed hands the job a flag that it lacks") {
  const ScriptCase cases[] = {
    {"deepspeed --num_gpus 8", "error"},
    {"deepspeed --num_gpus 8 mine.py $M #", "warning"},
    {"deepspeed --num_gpus 8 JOB --my-own-flag", "warning"},
    {"deepspeed --num_gpus 8 --no_local_rank", ""},
    {"deepspeed --num_gpus 8 --launcher SLURM", ""},
    {"deepspeed --num_gpus 8 JOB --deepspeed_config ds.json", ""},
    {"deepspeed $(cat options)", ""},
    {"python -m torch.distributed.launch --nproc_per_node 8", ""},
  };
  check_severities("launcher-adds-unknown-flag", cases);
}

TEST_CASE("several nodes cannot meet at localhost") {
  const ScriptCase cases[] = {
    {"torchrun --nnodes 2 --node_rank 1 --master_addr localhost", "error"},
    {"srun -N 2 torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint 127.0.0.1:29400", "error"},
    {"msrun --worker_num 16 --node_rank 1 --master_addr 127.0.0.1", "error"},
    {"torchrun --nnodes 2 --node_rank 0 --master_addr localhost", "warning"},
    {"torchrun --nnodes 2 --node_rank $RANK --rdzv_endpoint [::1]:80", "warning"},
    {"torchrun --nnodes 2 --node_rank 1", "warning"},
    {"torchrun --nnodes 2 --rdzv_backend c10d --master_addr n0", "warning"},
    {"CUDA_VISIBLE_DEVICES=1 torchrun --nnodes 2 --node_rank 1 --master_addr localhost", "warning"},
    {"srun -N 2 torchrun --nnodes 2 --master_addr ${MASTER_ADDR:-localhost}", "warning"},
    {"srun -N 2 torchrun --nnodes 2 --master_addr ${SLURMD_NODENAME:-localhost}", ""},
    {"torchrun --nnodes 2 --node_rank 1 --master_addr ${MASTER_ADDR:-localhost}", ""},
    {"torchrun --nnodes 2 --node_rank 1 --master_addr localhost --rdzv_endpoint n0:80", ""},
    {"PET_MASTER_ADDR=n0 torchrun --nnodes 2 --node_rank 1", ""},
    {"torchrun --nnodes 1:2 --rdzv_backend c10d --rdzv_endpoint localhost", ""},
    {"torchrun --nnodes 1 --master_addr localhost", ""},
  };
  check_severities("master-is-localhost", cases);
}

TEST_CASE("each node that srun starts needs a rank of its own") {
  const ScriptCase cases[] = {
    {"#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank $SLURM_PROCID", "error"},
    {"#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank 0", "error"},
    {"#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank ${SLURM_NODEID:-0}", "warning"},
    {"#SBATCH -N 2\nsrun torchrun --nnodes 2", "warning"},
    {"#SBATCH -N 2\nsrun bash -c 'torchrun --nnodes 2 --node_rank $SLURM_PROCID JOB'", ""},
    {"#SBATCH -N 2\nsrun bash -c 'torchrun --nnodes 2 --node_rank ${SLURM_NODEID:-0} JOB'", ""},
    {"#SBATCH -N 2\nsrun bash -c 'R=$((${SLURM_PROCID:-0} + 0)); torchrun --nnodes 2 --node_rank $R JOB'", ""},
    {"#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank 0 --rdzv_backend c10d", ""},
    {"#SBATCH -N 2\nsrun -N 1 -w n0 torchrun --nnodes 2 --node_rank 0", ""},
  };
  check_severities("nodes-share-rank", cases);
}

TEST_CASE("a launcher is started once on each node") {
  const ScriptCase cases[] = {
    {"#SBATCH -N 2 --ntasks-per-node 8\nsrun torchrun --nnodes 2 --nproc_per_node 8", "error"},
    {"#SBATCH -N 2 --gres gpu:8 --ntasks-per-gpu 1\nsrun torchrun --nnodes 2 --nproc_per_node 8", "error"},
    {"mpirun -np 16 torchrun --nnodes 2 --nproc_per_node 8", "error"},
    {"srun -n 4 torchrun --standalone", "warning"},
    {"#SBATCH --ntasks-per-node 8\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8", "warning"},
    {"#SBATCH -N 2 --ntasks-per-node 8\nsrun --ntasks-per-node 1 torchrun --nnodes 2 --nproc_per_node 8", ""},
    {"#SBATCH -N 2 --ntasks-per-node 8\nsrun torchrun --nnodes 16 --nproc_per_node 1", ""},
    {"#SBATCH -N 2 --ntasks-per-node 8\ntorchrun --nproc_per_node 8", ""},
    {"srun -N 2 bash -c 'torchrun --nnodes ${SLURM_NNODES:-1} JOB'", ""},
  };
  check_severities("launcher-for-each-task", cases);
}

TEST_CASE("a launch stays within what Slurm allocates") {
  const ScriptCase cases[] = {
    {"#SBATCH -N 2\nsrun torchrun --nnodes 4", "error"},
    {"#SBATCH -N 2\nsrun -N 4 torchrun --nnodes 4", "error"},
    {"#SBATCH --gres gpu:4\nsrun --gres gpu:8 torchrun --nproc_per_node 8", "error"},
    {"#SBATCH --gres gpu:4,scratch:100\ntorchrun --nproc_per_node 8", "error"},
    {"#SBATCH -N 2 --gpus 8\nsrun torchrun --nnodes 2 --nproc_per_node 8", "error"},
    {"#SBATCH -N 1 --gpus-per-node 4 --ntasks-per-node 8\nsrun python", "error"},
    {"#SBATCH --gres gpu:4 --exclusive\ntorchrun --nproc_per_node 8", "warning"},
    {"#SBATCH -N 2\ntorchrun --nnodes 2", "warning"},
    {"#SBATCH -N 2\nsrun torchrun --nnodes ${N:-4}", "warning"},
    {"#SBATCH -N 2\nsrun torchrun --nnodes 2:4 --rdzv_backend c10d", ""},
    {"#SBATCH -N 2-4\nsrun -N 4 torchrun --nnodes 4", ""},
    {"#SBATCH -N 2\nsrun -N 1 -w n1 torchrun --nnodes 2 --node_rank 1", ""},
    {"#SBATCH --gres gpu:8\ntorchrun --nproc_per_node 4", ""},
    {"#SBATCH --gres gpu:8\nsrun --gres gpu:4 torchrun --nproc_per_node 4", ""},
    {" #SBATCH --gres gpu:4\ntorchrun --nproc_per_node 8", ""},
    {"#SBATCH --gres scratch:4\ntorchrun --nproc_per_node 8", ""},
  };
  check_severities("more-than-allocated", cases);
}

TEST_CASE("Slurm repeats an option in a variable only if the option is given") {
  const ScriptCase cases[] = {
    {"#SBATCH --gres gpu:8\ntorchrun --nproc_per_node $SLURM_GPUS_PER_NODE", "warning"},
    {"#SBATCH -N 2\nsrun torchrun --nnodes $SLURM_NTASKS", "warning"},
    {"#SBATCH --gpus-per-node 8\ntorchrun --nproc_per_node $SLURM_GPUS_PER_NODE", ""},
    {"torchrun --nproc_per_node $SLURM_GPUS_PER_NODE", ""},
  };
  check_severities("variable-never-set", cases);
  CHECK(check_start("#SBATCH --gpus-per-node a100:8\ntorchrun --nproc_per_node $SLURM_GPUS_PER_NODE")
          .raises("launcher-option-invalid"));
}

TEST_CASE("each process needs a visible device of its stack's kind") {
  const ScriptCase on_gpus[] = {
    {"CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node 4", "error"},
    {"export CUDA_VISIBLE_DEVICES=GPU-8932f937; torchrun --nnodes 2 --nproc_per_node 2", "error"},
    {"CUDA_VISIBLE_DEVICES=4,5 torchrun --nnodes 4 --nproc_per_node 2", ""},
    {"CUDA_VISIBLE_DEVICES=0; torchrun --nproc_per_node 4", ""},
    {"CUDA_VISIBLE_DEVICES=$(pick) torchrun --nproc_per_node 4", ""},
    {"ASCEND_RT_VISIBLE_DEVICES=0 torchrun --nproc_per_node 4", ""},
    {"CUDA_VISIBLE_DEVICES=0 deepspeed --num_gpus 4 --no_local_rank", ""},
    {"CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 4 --no_python ./bind.sh python", ""},
    {"CUDA_VISIBLE_DEVICES=0 srun --gres gpu:4 torchrun --nproc_per_node 4", ""},
    {"srun -N 1 -n 4 bash -c 'CUDA_VISIBLE_DEVICES=${SLURM_LOCALID:-0} python JOB'", ""},
  };
  check_severities("more-processes-than-visible-devices", on_gpus);
  const ScriptCase on_npus[] = {
    {"ASCEND_RT_VISIBLE_DEVICES=0,1,2 torchrun --nproc_per_node 4", "error"},
    {"ASCEND_RT_VISIBLE_DEVICES=0,1 msrun --worker_num 4 --local_worker_num 4", "error"},
    {"ASCEND_RT_VISIBLE_DEVICES=0,1 msrun --worker_num 2", ""},
    {"CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 4", ""},
  };
  check_severities("more-processes-than-visible-devices", on_npus, "mindspeed");
}

TEST_CASE("a script that lacks a variable which the stack insists on is not checked in full") {
  const std::string job = "torchrun --nproc_per_node 8 JOB --tensor-model-parallel-size 2";
  CHECK(unchecked_needs(check_start(job)).empty());
  for (const char* start :
       {"unset CUDA_DEVICE_MAX_CONNECTIONS; ", "export -n CUDA_DEVICE_MAX_CONNECTIONS; ", "ssh n1 "}) {
    INFO(std::string(start));
    CHECK(unchecked_needs(check_start(start + job)).starts_with("CUDA_DEVICE_MAX_CONNECTIONS=1"));
  }
  CHECK(unchecked_needs(check_start("unset CUDA_DEVICE_MAX_CONNECTIONS; torchrun --nproc_per_node 8")).empty());
  CHECK(unchecked_needs(check_start(job + " --deterministic-mode")).starts_with("NCCL_ALGO=Ring"));
  CHECK(check_example("megatron", "--tensor-model-parallel-size 2").checked.unchecked.empty());
}

TEST_CASE("words that were not read leave a launch unchecked") {
  for (const char* words : {"$(cat more)", "--my-own-flag $(cat more)", "--seed 1 `cat more` --swiglu"}) {
    INFO(std::string(words));
    CHECK(contains(unchecked_needs(check_start(std::string("torchrun JOB ") + words)), "$(cat)"));
  }
}
