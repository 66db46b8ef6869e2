// What validation demands of --perform-rl-step, which alternates between generating samples and training on them.

#include <optional>

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::reinforcement_learning {
namespace {

constexpr Release k_with_cache_modes = release::megatron(0, 17);
constexpr TextFlag k_cache_mode = flag::rl_kv_cache_management_mode;

void check_cache_switches(Context& c) {
  if (c.on(flag::perform_rl_step) && c.on(flag::rl_remove_kv_cache_during_training)) {
    c.require_off(flag::rl_remove_kv_cache_during_training, flag::rl_offload_kv_cache_during_training);
    c.require_off(flag::rl_remove_kv_cache_during_training, flag::rl_partial_rollouts);
  }
  // This one is tested for every job.
  if (c.is_since(release::megatron(0, 16)) && c.on(flag::rl_offload_kv_cache_during_training)) {
    c.require_off(flag::rl_offload_kv_cache_during_training, flag::inference_dynamic_batching_unified_memory_level);
  }
}

void check_cache_mode(Context& c) {
  if (c.on(flag::perform_rl_step) && c.is(k_cache_mode, "offload")) {
    c.require_on(k_cache_mode, flag::rl_persist_cuda_graphs);
    c.require_off(k_cache_mode, flag::inference_dynamic_batching_unified_memory_level);
  }
}

void check_graphs(Context& c) {
  for (const Flag option : {flag::rl_persist_cuda_graphs, flag::rl_training_cuda_graphs}) {
    if (c.on(flag::perform_rl_step) && c.on(option) && c.is(flag::cuda_graph_impl, "none")) {
      c.report(option, "{} needs --cuda-graph-impl", c.spelling(option))
        .missing(flag::cuda_graph_impl)
        .fix_by_removing(option)
        .fix(flag::cuda_graph_impl, "local");
    }
  }
}

void check_inference_model(Context& c) {
  if (!c.on(flag::perform_rl_step)) {
    return;
  }
  if (c.on(flag::rl_offload_inference_model_weights_when_idle)) {
    c.require_equal(flag::rl_offload_inference_model_weights_when_idle, flag::rl_inference_model_unified_memory_level,
                    1);
  }
  if (c.has(flag::rl_inference_expert_model_parallel_size) &&
      c[flag::rl_inference_expert_model_parallel_size] != c[flag::expert_model_parallel_size]) {
    c.require_off(flag::rl_inference_expert_model_parallel_size, flag::moe_use_legacy_grouped_gemm);
  }
}

/// The flag that asks for memory to be moved without unified memory, if there is one.
std::optional<Flag> memory_saver_user(Reader& c) {
  if (!c.is_since(k_with_cache_modes)) {
    constexpr Flag k_offload = flag::rl_offload_kv_cache_during_training;
    return c.on(k_offload) ? std::optional(k_offload) : std::nullopt;
  }
  if (!c.on(flag::perform_rl_step)) {
    return std::nullopt;
  }
  if (c.on(flag::rl_persist_cuda_graphs) && !c.is(k_cache_mode, "persist") &&
      c[flag::inference_dynamic_batching_unified_memory_level] < 1) {
    return k_cache_mode;
  }
  if (c.on(flag::rl_offload_inference_model_weights_when_idle) &&
      c[flag::rl_inference_model_unified_memory_level] != 1) {
    return flag::rl_offload_inference_model_weights_when_idle;
  }
  return std::nullopt;
}

void check_memory_saver(Context& c) {
  if (const std::optional<Flag> user = memory_saver_user(c)) {
    c.report(*user, "{} needs the package torch_memory_saver here, and this release does not install it",
             c.shown(*user))
      .note("the job stops at start-up unless you have installed it")
      .fix_by_removing(*user);
  }
}

void check_generation_counts(Context& c) {
  if (!c.on(flag::perform_rl_step)) {
    return;
  }
  std::vector<Flag> counts = {flag::rl_num_parallel_generations, flag::rl_num_parallel_generation_batches,
                              flag::rl_parallel_generation_tasks};
  std::erase_if(counts, [&](Flag count) { return !c.has(count); });
  if (counts.size() > 1) {
    c.report(counts[1], "{} cannot be used with {}", c.spelling(counts[1]), c.spelling(counts[0]))
      .fix_by_removing(counts[1]);
  } else if (!counts.empty()) {
    c.require_on(counts[0], flag::rl_partial_rollouts);
    if (c.has(flag::rl_num_parallel_generations)) {
      c.require_multiple(flag::rl_num_parallel_generations, flag::grpo_group_size);
    }
  }
}

void count_generation_tasks(Context& c) {
  constexpr Int k_default_tasks = 512;
  if (!c.on(flag::perform_rl_step)) {
    return;
  }
  if (c.has(flag::rl_parallel_generation_tasks)) {
    c.set(flag::rl_num_parallel_generations, c[flag::rl_parallel_generation_tasks] * c[flag::grpo_group_size]);
  }
  const bool counts_batches = c.has(flag::rl_num_parallel_generation_batches);
  const Int batch = c.value_or(flag::rl_generation_batch_size, counts_batches ? c[flag::grpo_prompts_per_step] : 1);
  c.set(flag::rl_generation_batch_size, batch);
  if (c.has(flag::rl_num_parallel_generations)) {
    c.set(flag::rl_parallel_generation_tasks, c[flag::rl_num_parallel_generations] / c[flag::grpo_group_size]);
  } else {
    c.set(flag::rl_parallel_generation_tasks,
          counts_batches ? c[flag::rl_num_parallel_generation_batches] * batch : k_default_tasks);
  }
}

void check_granularity(Context& c) {
  if (!c.on(flag::perform_rl_step)) {
    return;
  }
  if (c[flag::rl_generation_lag] > 0) {
    c.require_on(flag::rl_generation_lag, flag::rl_partial_rollouts);
  } else if (c.is(flag::rl_submission_granularity, "R")) {
    c.require_on(flag::rl_submission_granularity, flag::rl_partial_rollouts);
  }
  if (c.is(flag::rl_consumption_granularity, "R")) {
    c.report(flag::rl_consumption_granularity, "--rl-consumption-granularity R is not implemented")
      .fix_by_removing(flag::rl_consumption_granularity);
  } else if (c.is(flag::rl_consumption_granularity, "G")) {
    c.require_one_of(flag::rl_consumption_granularity, flag::rl_submission_granularity, {"G", "R"});
  }
}

/// The samples that training takes from one round of generation.
Int round_samples(Reader& c) {
  return c[flag::grpo_prompts_per_step] * c[flag::grpo_group_size] * c[flag::grpo_iterations];
}

void check_round(Context& c) {
  if (!c.on(flag::perform_rl_step)) {
    return;
  }
  // The older releases divide by the global batch before it has its default.
  if (!c.has(flag::global_batch_size) && !c.is_since(k_with_cache_modes)) {
    c.require_on(flag::perform_rl_step, flag::global_batch_size);
    return;
  }
  const Int batch = c.has(flag::global_batch_size) ? c[flag::global_batch_size]
                                                   : c[flag::micro_batch_size] * c[flag::data_parallel_size];
  if (round_samples(c) % batch != 0) {
    c.report(flag::global_batch_size,
             "a round of {} samples ({} prompts x {} answers x {} passes) is not a multiple of the global batch of {}",
             round_samples(c), c[flag::grpo_prompts_per_step], c[flag::grpo_group_size], c[flag::grpo_iterations],
             batch)
      .also(flag::grpo_prompts_per_step)
      .fix_to_divisor(flag::global_batch_size, round_samples(c))
      .fix_to_multiple(flag::grpo_prompts_per_step, batch);
    return;
  }
  const Int steps = round_samples(c) / batch;
  for (const IntFlag interval : {flag::exit_interval, flag::save_interval}) {
    if (c.has(interval) && c[interval] % steps != 0) {
      c.report(interval, "{} is not a multiple of the {} steps of a round of generation", c.shown(interval), steps)
        .fix_to_multiple(interval, steps);
    }
  }
}

void check_packing(Context& c) {
  if (!c.on(flag::perform_rl_step) || !c.on(flag::rl_use_sequence_packing)) {
    return;
  }
  if (c.has_flag(flag::rl_sequence_packing_bin_size)) {
    c.require_at_least(flag::rl_use_sequence_packing, flag::rl_sequence_packing_bin_size, c[flag::seq_length]);
  } else {
    c.require_equal(flag::rl_use_sequence_packing, flag::micro_batch_size, 1);
  }
}

constexpr Rule k_cache_conflict{
  .name = "rl-cache-options-conflict",
  .moment = Moment::arguments,
  .since = release::megatron(0, 15),
  .before = release::megatron(0, 17),
  .why =
    "While the model trains, the key/value cache is either dropped or moved, and by one means. Unfinished rollouts "
    "need it kept.",
  .upstream = k_validate_args,
  .upstream_names = "rl_offload_kv_cache_during_training",
  .bad = "--perform-rl-step --rl-remove-kv-cache-during-training --rl-partial-rollouts",
  .good = "--perform-rl-step --rl-partial-rollouts",
  .check = check_cache_switches,
};

constexpr Rule k_generation_conflict{
  .name = "rl-generation-options-conflict",
  .moment = Moment::arguments,
  .since = release::megatron(0, 17),
  .before = release::megatron(0, 19),
  .why =
    "The number of generations under way is given once, in whole groups, and only partial rollouts can run ahead of "
    "training.",
  .upstream = k_validate_args,
  .upstream_names = "rl_partial_rollouts",
  .bad = "--perform-rl-step --rl-num-parallel-generations 64",
  .good = "--perform-rl-step --rl-num-parallel-generations 64 --rl-partial-rollouts",
  .check = check_generation_counts,
};

constexpr Rule k_memory_saver{
  .name = "rl-needs-memory-saver",
  .severity = Severity::warning,
  .moment = Moment::arguments,
  .since = release::megatron(0, 17),
  .why =
    "Without unified memory, only torch_memory_saver can free a tensor and keep its address. Neither the "
    "release's packaging nor its container files install it. This is a warning because trainplan cannot "
    "see your packages.",
  .upstream = k_validate_args,
  .upstream_names = "torch_memory_saver",
  .bad = "--perform-rl-step --rl-offload-inference-model-weights-when-idle",
  .good =
    "--perform-rl-step --rl-offload-inference-model-weights-when-idle "
    "--rl-inference-model-unified-memory-level 1",
  .check = check_memory_saver,
};

constexpr Step k_steps[] = {
  k_cache_conflict,
  variant_of(k_cache_conflict,
             {
               .since = release::megatron(0, 17),
               .why = "Capturing CUDA graphs again would overwrite an offloaded key/value cache, and unified memory "
                      "moves the cache by itself.",
               .upstream = k_validate_args,
               .upstream_names = "rl_kv_cache_management_mode",
               .bad = "--perform-rl-step --rl-kv-cache-management-mode offload",
               .check = check_cache_mode,
             }),
  Rule{
    .name = "rl-graph-option-without-graphs",
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .why = "These flags say when CUDA graphs are used, and only --cuda-graph-impl has them built.",
    .upstream = k_validate_args,
    .upstream_names = "rl_persist_cuda_graphs",
    .bad = "--perform-rl-step --rl-persist-cuda-graphs",
    .good = "--perform-rl-step",
    .check = check_graphs,
  },
  Rule{
    .name = "rl-inference-model-options-conflict",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 17),
    .why = "Idle weights are moved to the host through unified memory, and the legacy grouped experts cannot be "
           "resharded for inference.",
    .upstream = k_validate_args,
    .upstream_names = "rl_inference_model_unified_memory_level",
    .bad = "--perform-rl-step --rl-offload-inference-model-weights-when-idle",
    .good = "--perform-rl-step",
    .check = check_inference_model,
  },
  variant_of(k_memory_saver, {.since = release::megatron(0, 16),
                              .before = k_with_cache_modes,
                              .bad = "--perform-rl-step --rl-offload-kv-cache-during-training",
                              .good = "--perform-rl-step"}),
  k_memory_saver,
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .apply =
      [](Context& c) {
        if (memory_saver_user(c)) {
          c.need_from_machine("torch_memory_saver");
        }
      },
  },
  k_generation_conflict,
  variant_of(k_generation_conflict,
             {
               .since = release::megatron(0, 19),
               .why = "Only partial rollouts can run ahead of training or be handed in one by one. Training takes "
                      "groups or whole batches, and no finer than they are handed in.",
               .bad = "--perform-rl-step --rl-generation-lag 1",
               .good = "--perform-rl-step --rl-generation-lag 1 --rl-partial-rollouts",
               .check = check_granularity,
             }),
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .before = release::megatron(0, 19),
    .sets = {flag::rl_num_parallel_generations, flag::rl_generation_batch_size, flag::rl_parallel_generation_tasks},
    .because = "it follows from the other sizes of generation",
    .apply = count_generation_tasks,
  },
  Rule{
    .name = "rl-round-not-divisible",
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .why = "The samples of one round of generation are used up in whole steps. They are not saved, so the job can stop "
           "or save only between rounds.",
    .upstream = k_validate_args,
    .upstream_names = "num_generated_samples_per_inference_iteration",
    .bad = "--perform-rl-step --global-batch-size 48",
    .good = "--perform-rl-step --global-batch-size 64",
    .check = check_round,
  },
  Rule{
    .name = "rl-packing-does-not-fit",
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .why = "Packing puts several sequences into one bin, which must hold the longest. From Megatron-LM 0.16 a "
           "microbatch is one bin.",
    .upstream = k_validate_args,
    .upstream_names = "rl_use_sequence_packing",
    .bad = "--perform-rl-step --rl-use-sequence-packing --micro-batch-size 2 --seq-length 16384 "
           "--max-position-embeddings 16384",
    .good = "--perform-rl-step --rl-use-sequence-packing",
    .check = check_packing,
  },
  Rule{
    .name = "rl-offload-without-optimizer",
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .why = "With --skip-train and --no-load-optim no optimizer is built, so there is none to offload.",
    .upstream = k_validate_args,
    .upstream_names = "rl_offload_optimizer_during_inference",
    .bad = "--perform-rl-step --skip-train --no-load-optim --rl-offload-optimizer-during-inference",
    .good = "--perform-rl-step --skip-train --no-load-optim",
    .check =
      [](Context& c) {
        if (c.on(flag::perform_rl_step) && c.on(flag::skip_train) && c.on(flag::no_load_optim)) {
          c.require_off(flag::no_load_optim, flag::rl_offload_optimizer_during_inference);
        }
      },
  },
};

const Registration k_registration({.id = feature::reinforcement_learning, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::reinforcement_learning
