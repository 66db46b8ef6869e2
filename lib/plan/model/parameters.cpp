#include "plan/model/parameters.hpp"

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/optimizer_state.hpp"
#include "job/model/model.hpp"

namespace trainplan {
namespace {

std::string assumptions_of_count(Reader& c) {
  std::vector<std::string> clauses;
  if (c.program().model == Program::Model::likely_gpt) {
    clauses.push_back(fmt::format("and memory assume that {} builds Megatron's GPT", abridged(c.entry())));
  }
  if (c.has(flag::tokenizer_size) && c.parsed(flag::tokenizer_size).is_none() && !c.has(flag::padded_vocab_size)) {
    clauses.push_back(fmt::format("assume the {} tokens that the tokenizer's files state", c[flag::tokenizer_size]));
  }
  if (c.on(flag::lora_target_modules)) {
    clauses.emplace_back("include both the frozen model and its LoRA adapters");
  }
  if (c.on(flag::lora_target_modules) && c.on(flag::qlora)) {
    clauses.emplace_back("count each four-bit weight as one");
  }
  if (c.on(flag::n_hash_layers)) {
    clauses.emplace_back("include the hash layers' tables, which are not trained");
  }
  if (c.is(flag::stage, "dpo")) {
    clauses.emplace_back("leave out DPO's reference model");
  }
  if (replaces_data_parallelism(c)) {
    clauses.emplace_back("are counted before they are sharded across the data-parallel ranks");
  }
  return clauses.empty() ? "" : "parameters " + join_prose(clauses, "and");
}

}  // namespace

StageParameters count_parameters(Reader& c, const Placement& placement) {
  const model::Model described = model::describe(c, placement);
  if (described.stages.empty()) {
    return {{}, "parameters are not counted: " + described.obstacle};
  }
  StageParameters parameters;
  for (const model::Stage& stage : described.stages) {
    parameters.counts.push_back(stage.weights().total().value());
  }
  parameters.remark = assumptions_of_count(c);
  return parameters;
}

}  // namespace trainplan
