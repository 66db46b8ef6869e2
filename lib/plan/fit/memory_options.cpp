#include "plan/fit/memory_options.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::fit {
namespace {

using Count = MemoryOption::Count;

constexpr Flag k_count_flags[] = {flag::recompute_num_layers, flag::enable_recompute_layers_per_pp_rank};

constexpr Flag k_activation_flags[] = {
  flag::recompute_granularity,
  flag::recompute_method,
  flag::recompute_modules,
  flag::recompute_activations,
  flag::recompute_activation_function,
  flag::recompute_activation_function_num_layers,
  flag::recompute_norm,
  flag::recompute_norm_num_layers,
  flag::recompute_mla_up_proj,
  flag::recompute_in_bubble,
  flag::recompute_in_advance,
  flag::moe_layer_recompute,
  flag::moe_zero_memory,
  flag::moe_zero_memory_num_layers,
  flag::swap_attention,
  flag::swap_modules,
  flag::swap_layer_input,
  flag::fine_grained_activation_offloading,
  flag::offload_modules,
  flag::cpu_offloading_num_layers,
  flag::compress_activation,
  flag::compress_dense,
};

constexpr Flag k_optimizer_flags[] = {flag::swap_optimizer, flag::compress_optimizer};

/// Each of the first with each of the second.
std::vector<MemoryOption> crossed(const std::vector<MemoryOption>& options, const std::vector<Edits>& additions) {
  std::vector<MemoryOption> all;
  for (const MemoryOption& option : options) {
    for (const Edits& addition : additions) {
      merge(all.emplace_back(option).edits, addition);
    }
  }
  return all;
}

MemoryOption whole_layers() {
  return {{{flag::recompute_granularity, "full"}, {flag::recompute_method, "block"}}, Count::from_one};
}

std::vector<MemoryOption> gpu_options(const memory::Workload& work) {
  const bool has_experts = work.experts.count > 0;
  std::vector<Value::List> choices = {{"core_attn"}, {has_experts ? "moe" : "mlp"}};
  choices.push_back({"core_attn", choices.back().front()});
  if (has_experts) {
    choices.push_back({"moe_act"});
  }
  if (work.latent.key_rank > 0) {
    choices.insert(choices.end(), {{"mla_up_proj"}, {"mla_up_proj", has_experts ? "moe_act" : "mlp"}});
  }
  std::vector<MemoryOption> options = {{}, whole_layers()};
  for (const Value::List& modules : choices) {
    if (!work.has_flash_attention || modules.front() != "core_attn") {
      options.push_back({{{flag::recompute_granularity, "selective"}, {flag::recompute_modules, Value(modules)}}});
    }
  }
  std::vector<Value::List> offloaded = {{"core_attn", "attn_proj"}};
  if (has_experts) {
    offloaded.insert(offloaded.end(), {{"expert_fc1", "moe_act"}, {"core_attn", "attn_proj", "expert_fc1", "moe_act"}});
  }
  for (const Value::List& modules : offloaded) {
    options.push_back({{{flag::fine_grained_activation_offloading, true}, {flag::offload_modules, Value(modules)}}});
  }
  return options;
}

std::vector<MemoryOption> npu_options(const memory::Workload& work) {
  const Edit activation(flag::recompute_activation_function, true);
  const Edit norm(flag::recompute_norm, true);
  std::vector<Edits> light = {{}, {activation}, {norm}, {activation, norm}};
  if (work.experts.count > 0) {
    light.insert(light.end(), {{{flag::moe_zero_memory, "level0"}}, {{flag::moe_zero_memory, "level1"}}});
  }
  std::vector<MemoryOption> options = crossed({{}, whole_layers(), {{{flag::swap_attention, true}}, Count::from_zero}},
                                              light);
  merge(options.emplace_back(whole_layers()).edits, {{flag::swap_layer_input, true}});
  // Compression covers every layer: the busiest stage would pay for it even if the others were spared.
  options.insert(options.end(), {{{{flag::compress_activation, "0"}, {flag::gradient_accumulation_fusion, false}}},
                                 {{{flag::compress_dense, "level0"}}},
                                 {{{flag::compress_dense, "level1"}}}});
  if (work.latent.key_rank > 0) {
    options = crossed(options, {{}, {{flag::recompute_mla_up_proj, true}}});
  }
  return work.has_flash_attention ? options : crossed(options, {{}, {{flag::use_flash_attn, true}}});
}

bool is_same_edit(const Edit& a, const Edit& b) {
  return a.flag == b.flag && a.value == b.value;
}

/// The job's own comes first, and then the others as changes to it, each without whatever else is among `flags`.
std::vector<MemoryOption> as_changes(const MemoryOption& own, const std::vector<MemoryOption>& options,
                                     std::span<const Flag> flags, const JobFlags& job_flags) {
  std::vector<MemoryOption> changes = {own};
  for (const MemoryOption& option : options) {
    Edits wanted = removal_of(flags);
    if (option.count == Count::unused && own.count == Count::own) {
      merge(wanted, removal_of(k_count_flags));
    }
    merge(wanted, option.edits);
    const std::optional<Edits> edits = job_flags.needed(wanted);
    const auto is_same = [&](const MemoryOption& other) {
      return std::ranges::equal(other.edits, *edits, is_same_edit) &&
             (option.count == Count::unused || option.count == other.count);
    };
    if (edits && std::ranges::none_of(changes, is_same)) {
      changes.push_back({*edits, option.count});
    }
  }
  return changes;
}

}  // namespace

std::vector<MemoryOption> activation_options(const BaseJob& base, const JobFlags& job_flags) {
  const memory::Workload& work = base.work;
  return as_changes({.count = Count::own}, work.is_ascend ? npu_options(work) : gpu_options(work), k_activation_flags,
                    job_flags);
}

std::vector<MemoryOption> optimizer_options(const JobFlags& job_flags) {
  const Edit sharded(flag::use_distributed_optimizer, true);
  const Edit compressed(flag::compress_optimizer, true);
  if (job_flags.value(flag::optimizer) == "muon" &&
      !traits_of(job_flags.job().setup->flags().stack()).shards_muon_by_flag) {
    return as_changes({}, {{{{flag::optimizer, "dist_muon"}}}}, k_optimizer_flags, job_flags);
  }
  return as_changes(
    {}, {{}, {{sharded}}, {{sharded, {flag::swap_optimizer, true}}}, {{sharded, compressed}}, {{compressed}}},
    k_optimizer_flags, job_flags);
}

RecomputeRange::RecomputeRange(const MemoryOption& option, const Pipeline& pipeline, const JobFlags& job_flags) {
  const bool is_free = option.count != Count::own && job_flags.may_change(flag::recompute_num_layers);
  counts_per_stage = pipeline.kind == Schedule::Kind::interleaved &&
                     (job_flags.is_on(flag::enable_recompute_layers_per_pp_rank) ||
                      (is_free && job_flags.may_change(flag::enable_recompute_layers_per_pp_rank)));
  full = pipeline.chunk_slots * (counts_per_stage ? pipeline.chunks : 1);
  if (option.count != Count::unused) {
    first = !is_free ? job_flags.integer(flag::recompute_num_layers) : option.count == Count::from_one ? 1 : 0;
    last = is_free ? full : first;
  }
}

Edits edits_with_count(const MemoryOption& option, const RecomputeRange& range, std::int64_t recomputed,
                       const JobFlags& job_flags) {
  Edits edits = option.edits;
  if (option.count == Count::from_zero || option.count == Count::from_one) {
    Edits wanted = recomputed == 0 ? removal_of(k_count_flags) : Edits{{flag::recompute_num_layers, recomputed}};
    if (recomputed > 0 && range.counts_per_stage) {
      wanted.emplace_back(flag::enable_recompute_layers_per_pp_rank, true);
    }
    merge(edits, job_flags.possible(wanted));
  }
  return edits;
}

std::vector<Flag> memory_option_flags() {
  std::vector<Flag> flags = {flag::use_distributed_optimizer, flag::use_flash_attn};
  for (const auto more :
       std::initializer_list<std::span<const Flag>>{k_count_flags, k_activation_flags, k_optimizer_flags}) {
    flags.insert(flags.end(), more.begin(), more.end());
  }
  return flags;
}

}  // namespace trainplan::fit
