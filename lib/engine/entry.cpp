#include "engine/entry.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan {
namespace {

struct StockEntry {
  std::string_view name;
  StackSet stacks;
};

/// Upstream's entries whose parser has the stack's flags and no others.
constexpr StockEntry k_stock_entries[] = {
  {"pretrain_gpt.py", k_all_stacks},
  {"pretrain_mamba.py", k_all_stacks},
  {"pretrain_bert.py", k_megatron | k_mindspeed},
  {"pretrain_t5.py", k_megatron | k_mindspeed},
  {"pretrain_ict.py", k_megatron | k_mindspeed},
  {"pretrain_retro.py", k_megatron | k_mindspeed},
  {"pretrain_vision_classify.py", k_megatron | k_mindspeed},
  {"pretrain_vision_dino.py", k_megatron | k_mindspeed},
  {"pretrain_vision_inpaint.py", k_megatron | k_mindspeed},
  {"posttrain_gpt.py", k_llm},
  {"inference.py", k_llm},
  {"evaluation.py", k_llm},
};

constexpr std::string_view k_signs_of_training[] = {"train", "tune", "sft"};
constexpr std::string_view k_signs_of_no_training[] = {"calibrat", "infer",   "eval",   "generat", "chat",
                                                       "serv",     "convert", "export", "quantiz", "mmlu"};

}  // namespace

Entry entry_from(const std::optional<Word>& word) {
  if (!word) {
    return {};
  }
  Entry entry{.path = word->text, .name = std::string(file_name_of(word->text)), .is_given = true};
  const auto* stock = std::ranges::find(k_stock_entries, entry.name, &StockEntry::name);
  entry.may_add_flags = stock == std::end(k_stock_entries);
  entry.stacks = entry.may_add_flags ? k_all_stacks : stock->stacks;
  const auto shows = [&](std::string_view sign) { return contains(entry.name, sign); };
  entry.trains = std::ranges::any_of(k_signs_of_training, shows) || std::ranges::none_of(k_signs_of_no_training, shows);
  return entry;
}

}  // namespace trainplan
