// Text generation and benchmarks: inference.py, evaluation.py and the flags that they read.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"

namespace trainplan::features::inference {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/inference/inference.py:pre_validate_args";
constexpr std::string_view k_provider = "MindSpeed-LLM:inference.py:model_provider";
constexpr std::string_view k_evaluator = "MindSpeed-LLM:evaluation.py:main";

constexpr std::string_view k_generation_tasks[] = {"greedy", "do_sample", "beam_search", "beam_search_with_sampling",
                                                   "chat"};
constexpr std::string_view k_benchmarks[] = {"mmlu",  "mmlu_ppl", "cmmlu",   "gsm8k",      "boolq",
                                             "ceval", "bbh",      "agieval", "human_eval", "needlebench"};

constexpr PatchRow k_patches[] = {
  {"megatron.inference.text_generation.tokenization.tokenize_prompts", "tokenize_prompts"},
  {"megatron.inference.text_generation.tokenization._tokenize_prompts_and_batch", "_tokenize_prompts_and_batch"},
  {"megatron.inference.text_generation.generation.generate_tokens_probs_and_return_on_first_stage",
   "generate_tokens_probs_and_return_on_first_stage"},
  {"megatron.inference.text_generation.generation.beam_search_and_return_on_first_stage",
   "beam_search_and_return_on_first_stage"},
  {"megatron.inference.text_generation.forward_step.ForwardStep._forward_step_helper", "_forward_step_helper"},
  {"megatron.inference.text_generation.forward_step._allocate_recv_buffer", "_allocate_recv_buffer"},
};

bool generates(const Reader& c) {
  return c.entry() == "inference.py" || (c.entry() == "inference_deepseek4.py" && c.is_since(release::llm(26, 1)));
}

void check_tasks(Context& c, std::span<const std::string_view> known) {
  if (!c.has(flag::task)) {
    return;
  }
  for (const std::string_view task : c[flag::task]) {
    if (std::ranges::count(known, task) == 0) {
      c.report(flag::task, "{} has no task '{}'", c.entry(), abridged(task))
        .help(fmt::format("its tasks are {}", join_prose(std::vector<std::string>(known.begin(), known.end()), "and")));
      return;
    }
  }
}

// Moment::tokenizer stands for what follows the model here, because Moment::train skips these entry scripts.
constexpr Step k_inference_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "prompt-type-with-chat-template",
    .moment = Moment::pre_validate,
    .why = "Each of the two says how a conversation is turned into a prompt.",
    .upstream = k_validator,
    .bad = "--prompt-type qwen --hf-chat-template --tokenizer-type PretrainedFromHF --tokenizer-name-or-path .",
    .good = "--hf-chat-template --tokenizer-type PretrainedFromHF --tokenizer-name-or-path .",
    .check =
      [](Context& c) {
        if (c.on(flag::hf_chat_template)) {
          c.require_off(flag::hf_chat_template, flag::prompt_type);
        }
      },
  },
  Rule{
    .name = "history-turns-negative",
    .moment = Moment::pre_validate,
    .why = "It is the number of earlier turns that a chat remembers, and is checked in every kind of job.",
    .upstream = k_validator,
    .bad = "--history-turns -1",
    .good = "--history-turns 0",
    .check =
      [](Context& c) {
        if (c[flag::history_turns] < 0) {
          c.report(flag::history_turns, "{} is negative", c.shown(flag::history_turns)).fix(flag::history_turns, 0);
        }
      },
  },
  Rule{
    .name = "kv-cache-with-sequence-parallel",
    .moment = Moment::model,
    .why = "With a cache each step feeds the model one token, which cannot be split over the tensor-parallel ranks.",
    .upstream = k_provider,
    .bad = "inference.py --use-kv-cache --tensor-model-parallel-size 2 --sequence-parallel",
    .good = "inference.py --use-kv-cache --tensor-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (generates(c) && c.on(flag::use_kv_cache)) {
          c.require_off(flag::use_kv_cache, flag::sequence_parallel);
        }
      },
  },
  Rule{
    .name = "inference-with-virtual-stages",
    .moment = Moment::model,
    .since = release::llm(2, 3),
    .why = "Generation passes each token through one chunk per device, so an interleaved checkpoint must be converted "
           "first.",
    .upstream = k_provider,
    .bad = "inference.py --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .good = "inference.py --pipeline-model-parallel-size 4",
    .check =
      [](Context& c) {
        constexpr Flag chunk = flag::num_layers_per_virtual_pipeline_stage;
        if (generates(c) && c.has(chunk)) {
          c.report(chunk, "{} cannot run with {}", c.entry(), c.spelling(chunk)).fix_by_removing(chunk);
        }
      },
  },
  Rule{
    .name = "inference-task-unknown",
    .moment = Moment::tokenizer,
    .when = "after the weights are loaded",
    .why = "The parser takes any word, and a task's name is looked up only when its turn comes.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/inference/infer_base.py:task_factory",
    .bad = "inference.py --task sample",
    .good = "inference.py --task do_sample",
    .check =
      [](Context& c) {
        if (generates(c)) {
          check_tasks(c, k_generation_tasks);
        }
      },
  },
};

constexpr Step k_evaluation_steps[] = {
  Rule{
    .name = "evaluation-flag-missing",
    .moment = Moment::tokenizer,
    .when = "after the weights are loaded",
    .why = "evaluation.py has no default benchmark, and loads a Hugging Face tokenizer of its own whatever "
           "--tokenizer-type says.",
    .upstream = k_evaluator,
    .bad = "evaluation.py --tokenizer-name-or-path .",
    .good = "evaluation.py --tokenizer-name-or-path . --task mmlu",
    .check =
      [](Context& c) {
        if (c.entry() != "evaluation.py") {
          return;
        }
        c.require_given(flag::task);
        // That type's own builder has asked for the path already.
        if (!c.is(flag::tokenizer_type, "PretrainedFromHF")) {
          c.require_given(flag::tokenizer_name_or_path);
        }
      },
  },
  Rule{
    .name = "evaluation-task-unknown",
    .severity = Severity::warning,
    .moment = Moment::tokenizer,
    .when = "after the weights are loaded",
    .why = "The script looks for the names that it knows, and skips any other without a word.",
    .upstream = k_evaluator,
    .bad = "evaluation.py --tokenizer-name-or-path . --task humaneval",
    .good = "evaluation.py --tokenizer-name-or-path . --task human_eval",
    .check =
      [](Context& c) {
        if (c.entry() == "evaluation.py") {
          check_tasks(c, k_benchmarks);
        }
      },
  },
};

const Registration k_inference({.id = feature::inference, .is_installed = always, .steps = k_inference_steps});
const Registration k_evaluation({.id = feature::evaluation, .is_installed = always, .steps = k_evaluation_steps});

}  // namespace
}  // namespace trainplan::features::inference
