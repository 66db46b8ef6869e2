#include "check/vendor.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "base/text.hpp"

namespace trainplan {
namespace {

/// Variables, toolkits, images and a scheduler's resources. GPUS_PER_NODE and CUDA_DEVICE_MAX_CONNECTIONS are used on
/// both vendors' devices.
constexpr std::string_view k_ascend_habits =
  "ASCEND_ HCCL_ NPU_ NPUS _NPU TASK_QUEUE_ENABLE npu-smi torch_npu /Ascend/ ascend-toolkit ascendhub huawei.com/ "
  "/dev/davinci gres=npu MindSpeed mindspeed";
/// Other GPUs run Megatron-LM as NVIDIA's do.
constexpr std::string_view k_nvidia_habits =
  "NCCL_ NVTE_ CUDA_VISIBLE_DEVICES PYTORCH_CUDA_ALLOC_CONF CUDA_HOME CUDA_LAUNCH_BLOCKING nvidia nvcr.io cuda/ nsys "
  "cudnn gres=gpu --gpus deepspeed DeepSpeed HIP_VISIBLE_DEVICES ROCM rocm MUSA_";

// Ported scripts keep NVIDIA's habits, and none gains Ascend's by chance. A flag that one vendor lacks counts 3.
constexpr int k_ascend_habit = 12;
constexpr int k_nvidia_habit = -5;
constexpr int k_flag = 3;
constexpr int k_plain_megatron = -5;

/// The launch's files without their comments, and the names of its variables.
std::string habits_text(const Launch& launch) {
  std::set<const SourceFile*> files{launch.where.file};
  std::string text;
  for (const Variable& variable : launch.env) {
    files.insert(variable.value.origin().file);
    text.append(variable.name).append("\n");
  }
  files.erase(nullptr);
  for (const SourceFile* file : files) {
    for (const std::string_view line : split(file->text, '\n')) {
      const bool is_directive = line.starts_with("#SBATCH") || line.starts_with("#PBS") || line.starts_with("#BSUB");
      text.append(is_directive || !trim(line).starts_with('#') ? line.substr(0, line.find(" # ")) : "").append("\n");
    }
  }
  return text;
}

int weigh_habits(const Launch& launch) {
  const std::string text = habits_text(launch);
  const auto count = [&](std::string_view habits) {
    return static_cast<int>(
      std::ranges::count_if(split_words(habits), [&](std::string_view habit) { return contains(text, habit); }));
  };
  return k_ascend_habit * count(k_ascend_habits) + k_nvidia_habit * count(k_nvidia_habits);
}

int weigh_flags(std::span<const Demand> demands) {
  int weight = 0;
  int foreign = 0;
  for (const Demand& demand : demands) {
    foreign += demand.having == 0 ? 1 : 0;
    weight += k_flag * (((demand.allowing & k_ascend) != 0 ? 1 : 0) - ((demand.allowing & k_megatron) != 0 ? 1 : 0));
  }
  // Of a fork's many flags, some are spelt like MindSpeed's by chance.
  constexpr int k_typing_mistakes = 2;
  return weight - (foreign > k_typing_mistakes ? foreign : 0);
}

}  // namespace

Vendor weigh_vendor(const Launch& launch, std::span<const Demand> demands, const Code& code) {
  struct Sign {
    int weight;
    std::string_view reason;
  };
  // MindSpeed's users copy their scripts into Megatron-LM's checkout, and add its import to the entry script later.
  const bool has_plain_entry = code.entry != nullptr && code.entry->stacks == k_megatron;
  const bool has_plain_checkout = code.of(UpstreamProject::megatron) != nullptr &&
                                  code.of(UpstreamProject::mindspeed) == nullptr &&
                                  code.of(UpstreamProject::llm) == nullptr;
  const std::array signs{
    Sign{weigh_flags(demands), "the flags"},
    Sign{weigh_habits(launch), "the script's habits"},
    Sign{has_plain_entry || has_plain_checkout || launch.is_in_megatron_dialect ? k_plain_megatron : 0,
         launch.is_in_megatron_dialect ? "the file's dialect" : "the entry script"},
  };
  int total = 0;
  for (const Sign& sign : signs) {
    total += sign.weight;
  }
  if (total == 0) {
    return {};
  }
  const Sign& heaviest = *std::ranges::max_element(
    signs, {}, [&](const Sign& sign) { return total > 0 ? sign.weight : -sign.weight; });
  return {total > 0 ? k_ascend : k_megatron, heaviest.reason};
}

}  // namespace trainplan
