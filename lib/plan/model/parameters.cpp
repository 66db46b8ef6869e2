#include "plan/model/parameters.hpp"

#include "base/text.hpp"
#include "engine/resolution.hpp"
#include "flags/handles.hpp"
#include "job/model/model.hpp"
#include "job/optimizer_state.hpp"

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

/// The job with no tensor split. It is not resolved again, which would pad the vocabulary to another size.
Resolution without_tensor_splits(Resolution job) {
  for (const Flag size : {flag::tensor_model_parallel_size, flag::expert_model_parallel_size,
                          flag::expert_tensor_parallel_size, flag::tp_x, flag::tp_y}) {
    job.values[size.index] = 1;
  }
  for (const Flag shards : {flag::tensor_parallel_num_weight_shards, flag::expert_tensor_parallel_num_weight_shards}) {
    job.values[shards.index] = {};
  }
  return job;
}

/// A later chunk's embedding, and a later chunk's tied output layer, are copies of the first chunk's words.
model::Weights weights_without_copies(Reader& c, const model::Chunk& chunk) {
  model::Weights weights = chunk.weights();
  if (!chunk.is_first) {
    weights.dense -= chunk.embedding.total();
    if (chunk.is_last && !c.on(flag::untie_embeddings_and_output_weights)) {
      weights.dense -= c[flag::padded_vocabulary] * c[flag::hidden_size];
    }
  }
  return weights;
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

std::optional<WholeParameters> count_whole_model(const Resolution& job, const Placement& placement) {
  const Resolution whole = without_tensor_splits(job);
  Reader c(whole);
  const model::Model described = model::describe(c, placement);
  if (described.stages.empty()) {
    return std::nullopt;
  }
  model::Weights sum;
  for (const model::Stage& stage : described.stages) {
    for (const model::Chunk& chunk : stage.chunks) {
      sum += weights_without_copies(c, chunk);
    }
  }
  Int active = sum.total();
  if (const Int routed = sum.expert + sum.frozen_expert; routed > 0) {
    // LongCat's router also picks among experts that have no weights.
    const Int choices = c[flag::num_experts] + c.value_or(flag::num_zero_experts, 0);
    active -= routed - routed / choices * c[flag::moe_router_topk];
  }
  return WholeParameters{sum.total().value(), active.value()};
}

}  // namespace trainplan
