#include "check/tools/preprocessors.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace trainplan::preprocessor {
namespace {

constexpr std::string_view k_handler = "--handler-name";
constexpr std::string_view k_prompt = "--prompt-type";
constexpr std::string_view k_tokenizer_type = "--tokenizer-type";

struct Handler {
  std::string_view name;
  Data data = Data::text;
  /// It needs a prompt type, and no other handler takes one.
  bool has_template = false;
  ReleaseRange releases;
};

/// MindSpeed's own script has a few of these.
constexpr Handler k_handlers[] = {
  {"GeneralPretrainHandler"},
  {"AlpacaPretrainHandler"},
  {"SharegptPretrainHandler"},
  {"StackOverflowPythonPretrainHandler"},
  {"GeneralInstructionHandler", Data::instructions},
  {"BelleMultiTurnInstructionHandler", Data::instructions},
  {"MOSSMultiTurnHandler", Data::instructions},
  {"MOSSInstructionHandler", Data::instructions},
  {"LeetcodePythonInstructionHandler", Data::instructions},
  {"LlamaFactoryInstructionHandler", Data::instructions, true},
  {"AlpacaStyleInstructionHandler", Data::instructions, true},
  {"SharegptStyleInstructionHandler", Data::instructions, true},
  {"HunyuanInstructionHandler", Data::instructions, true},
  {"OpenAIInstructionHandler", Data::instructions, true, {.since = release::llm(26, 1)}},
  {"AlpacaStyleProcessRewardHandler", Data::prompts, true, {.before = release::llm(2, 3)}},
  {"AlpacaStylePairwiseHandler", Data::pairs, true},
  {"SharegptStylePairwiseHandler", Data::pairs, true},
  {"PPOAlpacaStyleInstructionHandler", Data::prompts, true},
  {"R1AlpacaStyleInstructionHandler", Data::prompts, true},
  {"R1SharegptStyleInstructionHandler", Data::prompts, true},
};

/// Null for a name that the release lacks.
const Handler* handler_of(const ToolReader& c) {
  const std::string name = c.release().is(k_megatron) ? "" : c.text(k_handler);
  const auto* found = std::ranges::find_if(k_handlers, [&](const Handler& handler) {
    return (name.empty() || handler.name == name) && handler.releases.contains(c.release().versions);
  });
  return found == std::end(k_handlers) ? nullptr : found;
}

bool only_merges(const ToolReader& c) {
  return c.has_flag("--merge-group-keys") && c.has("--merge-group-keys");
}

void check_handler_name(ToolContext& c) {
  if (only_merges(c) || handler_of(c) != nullptr) {
    return;
  }
  const std::string name = c.text(k_handler);
  ToolFinding& finding = c.report({k_handler}, fmt::format("there is no handler {}, so {}", abridged(name),
                                                           c.has(k_prompt) ? "the script refuses --prompt-type"
                                                                           : "the data is taken for plain text"));
  std::vector<std::string_view> names;
  for (const Handler& handler : k_handlers) {
    names.push_back(handler.name);
  }
  const std::string_view meant = nearest(name, names);
  if (meant == name) {
    finding.diagnostic.notes.emplace_back("another release has it");
  } else if (!meant.empty()) {
    finding.diagnostic.help = fmt::format("did you mean {}?", meant);
    finding.change = {k_handler, std::string(meant)};
  }
  if (c.has(k_prompt) && c.run().code.is_sure) {
    finding.diagnostic.severity = Severity::error;
  }
}

void check_template(ToolContext& c) {
  const Handler* handler = handler_of(c);
  if (handler == nullptr || handler->has_template == c.has(k_prompt)) {
    return;
  }
  if (!handler->has_template) {
    c.report({k_prompt, k_handler}, fmt::format("{} takes no {}", handler->name, k_prompt)).diagnostic.help =
      "name a handler that applies a template, such as AlpacaStyleInstructionHandler, or remove --prompt-type";
  } else if (!only_merges(c) && handler->name != "AlpacaStyleProcessRewardHandler") {
    c.report({k_handler, k_prompt}, fmt::format("{} needs {}", handler->name, k_prompt));
  }
}

void check_packing(ToolContext& c) {
  if (!c.on("--pack")) {
    if (c.on("--neat-pack")) {
      c.report({"--neat-pack", "--pack"}, "--neat-pack needs --pack").change = {"--pack"};
    }
    return;
  }
  const Data data = data_of(c);
  if (data == Data::text || data == Data::pairs) {
    c.report({"--pack", k_handler},
             fmt::format("{} cannot be packed", data == Data::text ? "text for pretraining" : "pairs of answers"))
      .change = ToolChange::removal("--pack");
  } else if (!c.has("--seq-length")) {
    c.report({"--pack", "--seq-length"}, "--pack needs --seq-length, which is the length to fill");
  }
}

void require_tokenizer_files(ToolContext& c, std::initializer_list<std::string_view> flags) {
  for (const std::string_view flag : flags) {
    if (!c.has(flag)) {
      c.report({k_tokenizer_type, flag}, fmt::format("{} needs {}", c.text(k_tokenizer_type), flag));
    }
  }
}

/// For the types that Megatron-LM's first builder of tokenizers has.
void check_tokenizer_files(ToolContext& c) {
  const std::string type = c.text(k_tokenizer_type);
  if (type == "PretrainedFromHF") {
    require_tokenizer_files(c, {"--tokenizer-name-or-path"});
  } else if (type == "GPT2BPETokenizer") {
    require_tokenizer_files(c, {"--vocab-file", "--merge-file"});
  } else if (type.starts_with("Bert")) {
    require_tokenizer_files(c, {"--vocab-file"});
  } else if (is_one_of(type, "SentencePieceTokenizer GPTSentencePieceTokenizer Llama2Tokenizer TikTokenizer")) {
    require_tokenizer_files(c, {"--tokenizer-model"});
  }
}

constexpr std::string_view k_why_tokenizer = "The script builds its tokenizer first, and needs its type and its files.";

constexpr ToolRule k_rules[] = {
  {Tool::preprocessor,
   script_step({
     .name = "preprocessor-tokenizer-incomplete",
     .stacks = k_megatron,
     .why = k_why_tokenizer,
     .upstream = "Megatron-LM:tools/preprocess_data.py:get_args",
     .bad = "python tools/preprocess_data.py --input a.jsonl --output-prefix a --workers 8\n",
     .good = "python tools/preprocess_data.py --input a.jsonl --output-prefix a --workers 8 \\\n"
             "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf\n",
   }),
   [](ToolContext& c) {
     if (!c.has(k_tokenizer_type)) {
       c.report({k_tokenizer_type}, "preprocess_data.py needs --tokenizer-type");
     } else if (!release::megatron(0, 15).is_reached_by(c.release().versions)) {
       // The later builder has files of its own to fall back on.
       check_tokenizer_files(c);
     }
   }},
  {Tool::preprocessor,
   script_step({
     .name = "preprocessor-tokenizer-incomplete",
     .stacks = k_llm,
     .why = k_why_tokenizer,
     .upstream = "MindSpeed-LLM:mindspeed_llm/training/tokenizer/tokenizer.py:build_tokenizer",
     .bad = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-type PretrainedFromHF\n",
     .good = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf\n",
   }),
   [](ToolContext& c) {
     if (!only_merges(c)) {
       check_tokenizer_files(c);
     }
   }},
  {Tool::preprocessor,
   script_step({
     .name = "preprocessor-prefix-lacks-folder",
     .stacks = k_llm,
     .why = "The script insists that the prefix's folder exists, and to Python an empty name is no folder.",
     .upstream = "MindSpeed-LLM:preprocess_data.py:validate_args",
     .upstream_names = "output_prefix",
     .bad = "python preprocess_data.py --input a.jsonl --output-prefix a --tokenizer-name-or-path hf\n",
     .good = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf\n",
   }),
   [](ToolContext& c) {
     const std::string prefix = c.text("--output-prefix");
     if (!prefix.empty() && !contains(prefix, "/") && !contains(prefix, " ")) {
       c.report({"--output-prefix"}, "the output prefix must name its folder").change = {"--output-prefix",
                                                                                         "./" + prefix};
     }
   }},
  {Tool::preprocessor,
   script_step({
     .name = "preprocessor-handler-unknown",
     .severity = Severity::warning,
     .stacks = k_llm,
     .why = "For a name that it does not know, the script falls back on the handler for plain text without a word. "
            "With --prompt-type it stops instead, which is an error.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/data_handler.py",
     .bad = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf \\\n"
            "  --handler-name GeneralInstructionsHandler\n",
     .good = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf \\\n"
             "  --handler-name GeneralInstructionHandler\n",
   }),
   check_handler_name},
  {Tool::preprocessor,
   script_step({
     .name = "preprocessor-prompt-type-conflict",
     .stacks = k_llm,
     .why = "The handlers that apply a chat template need --prompt-type, and the others refuse it.",
     .upstream = "MindSpeed-LLM:preprocess_data.py:validate_args",
     .upstream_names = "support_prompt_type_handler",
     .bad =
       "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf --prompt-type qwen\n",
     .good = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf --prompt-type "
             "qwen \\\n"
             "  --handler-name AlpacaStyleInstructionHandler\n",
   }),
   check_template},
  {Tool::preprocessor,
   script_step({
     .name = "preprocessor-packing-invalid",
     .stacks = k_llm,
     .why = "Packing fills sequences of a given length with instruction samples, and --neat-pack is a way of doing it.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/data_handler.py:BaseDatasetHandler",
     .bad = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf \\\n"
            "  --handler-name GeneralInstructionHandler --pack\n",
     .good = "python preprocess_data.py --input a.jsonl --output-prefix ./a --tokenizer-name-or-path hf \\\n"
             "  --handler-name GeneralInstructionHandler --pack --seq-length 4096\n",
   }),
   check_packing},
};

}  // namespace

Data data_of(const ToolReader& c) {
  const Handler* handler = handler_of(c);
  if (only_merges(c) || (handler == nullptr && (c.run().code.is_fork || !c.run().code.is_sure))) {
    throw Undecided{};
  }
  return handler != nullptr ? handler->data : Data::text;
}

}  // namespace trainplan::preprocessor

namespace trainplan {

std::span<const ToolRule> preprocessor_rules() {
  return preprocessor::k_rules;
}

}  // namespace trainplan
