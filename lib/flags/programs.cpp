#include "flags/programs.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan {
namespace {

using enum Program::Role;
using ProgramFlags = Program::Flags;
using ProgramModel = Program::Model;

constexpr StackSet k_megatron_scripts = k_megatron | k_mindspeed;
constexpr std::string_view k_gpt_tokenizer = "GPT2BPETokenizer";
constexpr std::string_view k_bert_tokenizer = "BertWordPieceLowerCase";

constexpr ReleaseRange k_with_retro{.before = release::megatron(0, 16)};
constexpr ReleaseRange k_with_legacy_tasks{.before = release::megatron(0, 17)};
constexpr ReleaseRange k_with_deepseek4{.since = release::llm(26, 1)};

constexpr Program k_programs[] = {
  {"pretrain_gpt.py", pretraining, ProgramFlags::stock, ProgramModel::gpt, k_megatron_scripts, k_gpt_tokenizer},
  {"pretrain_gpt.py", pretraining, ProgramFlags::stock, ProgramModel::gpt, k_llm},
  {"pretrain_mamba.py", pretraining, ProgramFlags::stock, ProgramModel::mamba, k_all_stacks, k_gpt_tokenizer},
  {"pretrain_hybrid.py",
   pretraining,
   ProgramFlags::stock,
   ProgramModel::mamba,
   k_megatron,
   k_gpt_tokenizer,
   "",
   {.since = release::megatron(0, 18)}},
  {"pretrain_bert.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, k_bert_tokenizer},
  {"pretrain_t5.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, k_bert_tokenizer},
  {"pretrain_ict.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, k_bert_tokenizer, "",
   k_with_legacy_tasks},
  {"pretrain_retro.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, k_gpt_tokenizer, "",
   k_with_retro},
  {"pretrain_vlm.py", pretraining, ProgramFlags::extended},
  {"pretrain_vision_classify.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, "",
   "cyclic", k_with_legacy_tasks},
  {"pretrain_vision_dino.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, "", "cyclic",
   k_with_legacy_tasks},
  {"pretrain_vision_inpaint.py", pretraining, ProgramFlags::stock, ProgramModel::other, k_megatron_scripts, "",
   "cyclic", k_with_legacy_tasks},
  {"pretrain_deepseek4.py", pretraining, ProgramFlags::stock, ProgramModel::gpt, k_llm, "", "", k_with_deepseek4},
  {"inference_deepseek4.py", no_training, ProgramFlags::stock, ProgramModel::gpt, k_llm, "", "", k_with_deepseek4},
  {"posttrain_gpt.py", post_training, ProgramFlags::stock, ProgramModel::gpt, k_llm},
  {"inference.py", no_training, ProgramFlags::stock, ProgramModel::gpt, k_llm},
  {"evaluation.py", no_training, ProgramFlags::stock, ProgramModel::gpt, k_llm},
};

constexpr std::string_view k_signs_of_training[] = {"train", "tune", "sft"};
constexpr std::string_view k_signs_of_no_training[] = {"calibrat", "infer",   "eval",   "generat", "chat",
                                                       "serv",     "convert", "export", "quantiz", "mmlu"};
constexpr std::string_view k_signs_of_own_parser[] = {"preprocess", "convert", "fsdp2", "verl.", "pytest"};
/// The scripts that quantize or distil a GPT build it from Model Optimizer's layers.
constexpr std::string_view k_signs_of_model_optimizer[] = {"modelopt", "calibrate"};
constexpr std::string_view k_signs_of_other_model[] = {"bert",  "t5",   "vl",   "llava", "vision", "omni", "sora",
                                                       "mamba", "hybr", "mimo", "audio", "modal",  "esm",  "diffus"};

Program guessed_program(std::string_view name) {
  const auto shows = [name](std::span<const std::string_view> signs) {
    return std::ranges::any_of(signs, [name](std::string_view sign) { return contains(name, sign); });
  };
  const bool trains = shows(k_signs_of_training) || !shows(k_signs_of_no_training);
  const Program::Role kind_of_training = name.starts_with("pretrain_") ? pretraining : other_training;
  return {
    .role = trains ? kind_of_training : no_training,
    .flags = shows(k_signs_of_own_parser) ? ProgramFlags::unrelated : ProgramFlags::extended,
    .model = shows(k_signs_of_model_optimizer) ? ProgramModel::other
             : contains(name, "gpt")           ? ProgramModel::gpt
             : shows(k_signs_of_other_model)   ? ProgramModel::other
                                               : ProgramModel::likely_gpt,
  };
}

}  // namespace

std::span<const Program> known_programs() {
  return k_programs;
}

Program program_named(std::string_view name, StackSet stacks) {
  Program found;
  for (const Program& row : k_programs) {
    if (row.name != name || stacks_in(row.releases, row.stacks & stacks) == 0) {
      continue;
    }
    if (found.is_known()) {
      found.stacks |= row.stacks;
    } else {
      found = row;
    }
  }
  return found.is_known() ? found : guessed_program(name);
}

bool is_known_trainer(std::string_view name) {
  return std::ranges::any_of(k_programs, [name](const Program& row) { return row.name == name && row.trains(); });
}

}  // namespace trainplan
