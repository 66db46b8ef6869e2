// The tokenizers that the Ascend stacks add to Megatron's, and MindSpeed-LLM's prompt templates.

#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tokenizer_options {
namespace {

constexpr std::string_view k_llm_builder =
  "MindSpeed-LLM:mindspeed_llm/training/tokenizer/tokenizer.py:build_tokenizer";
constexpr std::string_view k_target = "megatron.training.tokenizer.tokenizer.build_tokenizer";

bool is_from_hf(Reader& c) {
  return c.is(flag::tokenizer_type, "PretrainedFromHF");
}

constexpr Rule k_without_path{
  .name = "ascend-tokenizer-without-path",
  .moment = Moment::tokenizer,
  .stacks = k_mindspeed,
  .when = "when the tokenizer is built",
  .why =
    "PretrainedFromHF loads the folder in --tokenizer-name-or-path, and MagistralTokenizer the file in "
    "--tokenizer-model. Neither reads the other's flag.",
  .upstream = "MindSpeed:mindspeed/tokenizer/build_tokenizer/adaptor.py:build_tokenizer_HF",
  .bad = "--tokenizer-type PretrainedFromHF",
  .good = "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path .",
  .check =
    [](Context& c) {
      if (is_from_hf(c) && !c.has(flag::tokenizer_name_or_path)) {
        c.require_on(flag::tokenizer_type, flag::tokenizer_name_or_path);
      } else if (c.is(flag::tokenizer_type, "MagistralTokenizer") && !c.has(flag::tokenizer_model)) {
        c.require_on(flag::tokenizer_type, flag::tokenizer_model);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.stacks = k_mindspeed, .apply = [](Context& c) { c.patch(k_target, "build_tokenizer_HF"); }},
  Patches{.stacks = k_llm, .apply = [](Context& c) { c.patch(k_target, "build_tokenizer"); }},
  Rule{
    .name = "hf-tokenizer-not-found",
    .why = "Despite the flag's name, the stack takes only a local path and never asks the Hugging Face hub. The path "
           "is looked at only with --check-paths.",
    .upstream = "MindSpeed:mindspeed/features_manager/tokenizer/build_tokenizer.py:validate_args",
    .bad = "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path no/such/tokenizer",
    .good = "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path .",
    .check =
      [](Context& c) {
        if (!c.checks_paths() || !c.on(flag::tokenizer_name_or_path)) {
          return;
        }
        if (const std::string path(c[flag::tokenizer_name_or_path]);
            !c.files().is_folder(path) && !c.files().is_regular_file(path)) {
          c.report(flag::tokenizer_name_or_path, "{} does not exist", c.shown(flag::tokenizer_name_or_path));
        }
      },
  },
  Rule{
    .name = "hf-tokenizer-not-installed",
    .moment = Moment::tokenizer,
    .stacks = k_mindspeed,
    .when = "when the tokenizer is built",
    .why = "The parser always accepts PretrainedFromHF, but its builder is a level-2 patch and Megatron's own does not "
           "know the type.",
    .upstream = "Megatron-LM:megatron/training/tokenizer/tokenizer.py:build_tokenizer",
    .bad = "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --optimization-level 1",
    .good = "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path .",
    .check =
      [](Context& c) {
        if (c[flag::optimization_level] < 2 && is_from_hf(c)) {
          c.require_equal(flag::tokenizer_type, flag::optimization_level, 2);
        }
      },
  },
  k_without_path,
  variant_of(k_without_path,
             {
               .stacks = k_llm,
               .upstream = k_llm_builder,
             }),
  Rule{
    .name = "prompt-type-with-megatron-tokenizer",
    .moment = Moment::tokenizer,
    .stacks = k_llm,
    .when = "when the tokenizer is built",
    .why = "A template sets the special tokens through Hugging Face's padding interface, which Megatron's own "
           "tokenizers do not have.",
    .upstream = k_llm_builder,
    .bad = "--prompt-type qwen",
    .good = "--prompt-type qwen --tokenizer-type PretrainedFromHF --tokenizer-name-or-path .",
    .check =
      [](Context& c) {
        if (!c.has(flag::prompt_type) || !c.has(flag::tokenizer_type) ||
            c.is(flag::handler_name, "HunyuanInstructionHandler")) {
          return;
        }
        if (c.is_since(release::llm(2, 3))) {
          c.require_one_of(flag::prompt_type, flag::tokenizer_type,
                           {"PretrainedFromHF", "MagistralTokenizer", "GPTSentencePieceTokenizer"});
        } else {
          c.require_one_of(flag::prompt_type, flag::tokenizer_type, {"PretrainedFromHF", "GPTSentencePieceTokenizer"});
        }
      },
  },
};

const Registration k_registration({
  .id = feature::tokenizer_options,
  .is_installed =
    [](Reader& c) {
      return (c.is_stack(k_llm) ? c.is_given(flag::tokenizer_type) : is_from_hf(c)) && c[flag::optimization_level] >= 2;
    },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::tokenizer_options
