#include "input/node_variables.hpp"

#include "base/text.hpp"

namespace trainplan {
namespace {

bool is_in_family(std::string_view name, std::string_view families) {
  const std::string_view family = name.substr(0, name.find('_'));
  return family != name && is_one_of(family, families);
}

}  // namespace

bool comes_with_the_job(std::string_view name) {
  return is_one_of(name,
                   "WORLD_SIZE RANK LOCAL_RANK NODE_RANK MASTER_ADDR MASTER_PORT PYTHONPATH LD_LIBRARY_PATH "
                   "LD_PRELOAD TMPDIR SCRATCH WORK") ||
         is_in_family(name, "SLURM SLURMD PET OMPI PMI PBS LSB MA VC MLP ARNOLD KUBERNETES CUDA ASCEND CONDA CI");
}

bool is_tool_setting(std::string_view name) {
  return is_one_of(name, "PATH HOME PYTHONPATH TMPDIR LANG http_proxy https_proxy no_proxy") ||
         is_in_family(name, "LD LC CUDA ASCEND ATB CONDA NCCL HCCL GLOO NVTE OMP TORCH PYTORCH PET HF WANDB");
}

bool is_always_set(std::string_view name) {
  return is_one_of(name,
                   "HOME USER LOGNAME PWD OLDPWD PATH SHELL HOSTNAME HOSTTYPE OSTYPE RANDOM SECONDS UID EUID PPID "
                   "BASHPID LINENO FUNCNAME BASH BASH_VERSION BASH_VERSINFO EPOCHSECONDS PIPESTATUS SHLVL _ $ ! -");
}

}  // namespace trainplan
