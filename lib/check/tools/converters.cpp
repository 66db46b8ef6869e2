#include "check/tools/converters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::converter {

bool writes_checkpoint(const ToolReader& c) {
  return c.is(Tool::megatron_converter) ? is_one_of(c.text("--saver"), "core mcore legacy megatron")
                                        : c.text("--save-model-type") == "mg";
}

bool reads_hugging_face(const ToolReader& c) {
  if (!c.is(Tool::megatron_converter)) {
    return c.text("--load-model-type") == "hf";
  }
  const std::string loader = c.text("--loader");
  return loader == "mixtral_hf" || (loader == "llama_mistral" && c.text("--checkpoint-type") == "hf");
}

bool has_class_of_its_own(const ToolReader& c) {
  return c.is(Tool::llm_converter_v2) &&
         is_one_of(c.text("--model-type-hf"), "mamba2 longcat deepseek4 deepseek4_base");
}

namespace {

bool is_since_2_3(const ToolReader& c) {
  return release::llm(2, 3).is_reached_by(c.release().versions);
}

bool imports_weights(const ToolReader& c) {
  return reads_hugging_face(c) && writes_checkpoint(c) && !has_class_of_its_own(c);
}

void check_plugins(ToolContext& c) {
  const std::optional<MissingPlugin>& missing = c.run().code.missing_plugin;
  if (!missing) {
    return;
  }
  const bool is_given = c.run().arguments.find(missing->flag) != nullptr;
  Diagnostic& finding = c.report({missing->flag},
                                 fmt::format("{} {} has no {} '{}'{}", c.release().title, c.release().version,
                                             missing->flag.substr(2), abridged(missing->name),
                                             is_given ? "" : ", which is the default"))
                          .diagnostic;
  if (c.is(Tool::llm_converter)) {
    finding.flags.emplace_back("--load-model-type");
    finding.help = "give --load-model-type hf or mg, which chooses both the loader and the saver";
  }
  if (missing->elsewhere != 0) {
    finding.notes.push_back(fmt::format("{} has it", names_of(missing->elsewhere, &Stack::title)));
  } else if (is_given && (c.is(Tool::megatron_converter) || !c.run().code.is_sure)) {
    finding.severity = Severity::warning;
    finding.notes.emplace_back("the converter stops here unless Python finds a module of yours by that name");
  }
}

/// Gives false after a finding.
bool is_list_of_integers(ToolContext& c, std::string_view flag) {
  const std::string list = c.text(flag);
  if (!list.empty() && !std::ranges::all_of(split(list, ','), is_python_int)) {
    c.report({flag}, fmt::format("{} takes integers with commas between them, not '{}'", flag, abridged(list)));
    return false;
  }
  return true;
}

void check_layer_list(ToolContext& c) {
  if (!is_list_of_integers(c, k_list) || !is_list_of_integers(c, k_noop) || !c.on(k_list)) {
    return;
  }
  const bool is_dualpipev = is_since_2_3(c) && c.on(k_schedule);
  const std::string_view rival = c.has(k_chunk) ? k_chunk : is_dualpipev ? k_schedule : c.on(k_noop) ? k_noop : "";
  const Int stages = std::ssize(c.numbers(k_list));
  if (!rival.empty()) {
    c.report({k_list, rival}, fmt::format("the converter cannot take {} together with {}", k_list, rival));
  } else if (stages != c.number(k_pp)) {
    c.report({k_list, k_pp}, fmt::format("the list gives the layers of {}, and the weights are to have {}",
                                         counted(stages.value(), "stage"), c.number(k_pp)))
      .change = {k_pp, std::to_string(stages.value())};
  }
}

void check_layer_count(ToolContext& c) {
  if (!imports_weights(c) || !c.has("--num-layers")) {
    return;
  }
  const Int layers = c.number("--num-layers") + std::ssize(c.numbers(k_noop));
  const Int stages = c.number(k_pp);
  const std::vector<Int> list = c.numbers(k_list);
  const Int listed = std::accumulate(list.begin(), list.end(), Int(0));
  if (!list.empty() && listed != layers) {
    c.report({k_list, "--num-layers"}, fmt::format("the list adds up to {} layers, and not to {}", listed, layers));
  } else if (list.empty() && layers % stages != 0) {
    c.report({k_pp, "--num-layers", k_noop}, fmt::format("{} layers cannot be split across {} stages", layers, stages));
  } else if (is_since_2_3(c) && list.empty() && !c.on(k_schedule) && c.has(k_chunk) &&
             c.number(k_chunk) >= layers / stages) {
    c.report({k_chunk, "--num-layers", k_pp},
             fmt::format("a virtual stage must have fewer layers than a whole stage's {}", layers / stages))
      .change = ToolChange::removal(k_chunk);
  }
}

void check_expert_sizes(ToolContext& c) {
  if (!imports_weights(c)) {
    return;
  }
  const Int tp = c.number(k_tp);
  const Int ep = c.number(k_ep);
  const Int expert_tp = c.number(k_expert_tp, tp);
  if (expert_tp != 1 && expert_tp != tp) {
    c.report({k_expert_tp, k_tp},
             fmt::format("the converter splits an expert over 1 rank or over all {}, and not over {}", tp, expert_tp));
  } else if (expert_tp == 1 && tp % ep != 0 && ep % tp != 0) {
    c.report({k_ep, k_tp, k_expert_tp},
             fmt::format("with whole experts, one of TP {} and EP {} must be a multiple of the other", tp, ep));
  } else if (expert_tp == 1 && c.on(k_extend_ep)) {
    c.report({k_extend_ep, c.has(k_expert_tp) ? k_expert_tp : k_tp},
             fmt::format("the converter refuses {} where the experts' tensor-parallel size is 1", k_extend_ep))
      .change = ToolChange::removal(k_extend_ep);
  }
}

void check_support(ToolContext& c) {
  if (!imports_weights(c)) {
    return;
  }
  if (c.text("--model-type-hf") == "qwen3-next" && c.number(k_tp) > 1) {
    c.report({k_tp, "--model-type-hf"}, "the converter cannot split Qwen3-Next across tensor-parallel ranks");
  }
  if (c.has_flag("--transformer-impl") && c.text("--transformer-impl") == "transformer_engine" && c.number(k_mtp) > 0) {
    c.report({k_mtp, "--transformer-impl"}, "the converter cannot write MTP layers for Transformer Engine");
  }
  if (c.has_flag("--qlora-nf4") && c.on("--qlora-nf4")) {
    c.report({"--qlora-nf4"}, "the converter has the flag --qlora-nf4, but refuses to quantize");
  }
  if (!is_since_2_3(c) && c.on(k_schedule) && c.number(k_tp) > 1 && !c.on(k_extend_ep)) {
    c.report({k_schedule, k_tp, k_extend_ep}, fmt::format("DualPipeV with tensor parallelism needs {}", k_extend_ep))
      .change = {k_extend_ep};
  }
}

constexpr std::string_view k_why_plugin =
  "The converter imports its loader and its saver by name. Megatron-LM 0.18 dropped the legacy and Llama ones, and "
  "with "
  "them the default. MindSpeed-LLM has no default either, so it needs --load-model-type.";

constexpr ToolRule k_rules[] = {
  {Tool::megatron_converter,
   script_step({
     .name = "converter-plugin-missing",
     .moment = Moment::parse,
     .stacks = k_megatron,
     .why = k_why_plugin,
     .upstream = "Megatron-LM:tools/checkpoint/convert.py:load_plugin",
     .bad =
       "python tools/checkpoint/convert.py --model-type GPT --loader kore --saver core --load-dir a --save-dir b\n",
     .good =
       "python tools/checkpoint/convert.py --model-type GPT --loader core --saver core --load-dir a --save-dir b\n",
   }),
   check_plugins},
  {Tool::llm_converter,
   script_step({
     .name = "converter-plugin-missing",
     .moment = Moment::parse,
     .stacks = k_llm,
     .why = k_why_plugin,
     .upstream = "MindSpeed-LLM:convert_ckpt.py:load_plugin",
     .bad = "python convert_ckpt.py --model-type GPT --save-model-type hf --load-dir a --save-dir b\n",
     .good =
       "python convert_ckpt.py --model-type GPT --load-model-type mg --save-model-type hf --load-dir a --save-dir b\n",
   }),
   check_plugins},
  {Tool::llm_converter,
   script_step({
     .name = "converter-saves-nothing",
     .moment = Moment::train,
     .stacks = k_llm,
     .when = "at its end, and leaves no weights",
     .why = "The saver writes for --save-model-type mg or hf, and its default is neither.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/checkpoint/saver.py:save_model",
     .bad = "python convert_ckpt.py --model-type GPT --load-model-type mg --load-dir a --save-dir b\n",
     .good =
       "python convert_ckpt.py --model-type GPT --load-model-type mg --save-model-type mg --load-dir a --save-dir b\n",
   }),
   [](ToolContext& c) {
     if (c.text("--save-model-type") == "megatron") {
       ToolFinding& finding = c.report({"--save-model-type"}, "without --save-model-type the converter saves nothing");
       finding.change = reads_hugging_face(c) ? std::optional(ToolChange{"--save-model-type", "mg"}) : std::nullopt;
     }
   }},
  {Tool::llm_converter_v2,
   script_step({
     .name = "converter-direction-unsupported",
     .stacks = k_llm,
     .why =
       "convert_ckpt_v2.py goes from Hugging Face to Megatron or back. Only convert_ckpt.py reshards a checkpoint.",
     .upstream = "MindSpeed-LLM:convert_ckpt_v2.py:main",
     .bad = "python convert_ckpt_v2.py --load-model-type mg --load-dir a --save-dir b\n",
     .good = "python convert_ckpt_v2.py --load-model-type mg --save-model-type hf --load-dir a --save-dir b\n",
   }),
   [](ToolContext& c) {
     const std::string form = c.text("--load-model-type");
     if (form == c.text("--save-model-type") && !has_class_of_its_own(c)) {
       c.report({"--save-model-type", "--load-model-type"},
                fmt::format("the converter cannot go from {0} to {0}", form));
     }
   }},
  {Tool::llm_converter_v2,
   script_step({
     .name = "converter-layer-list-invalid",
     .stacks = k_llm,
     .why = "A layer list gives each pipeline stage its size, so it needs an entry for each, and no other way of "
            "placing layers.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/checkpoint/convert_hf2mg.py:_valid_parameter",
     .bad = "python convert_ckpt_v2.py --load-dir a --save-dir b --num-layer-list 3,5\n",
     .good =
       "python convert_ckpt_v2.py --load-dir a --save-dir b --num-layer-list 3,5 --target-pipeline-parallel-size 2\n",
   }),
   [](ToolContext& c) {
     if (imports_weights(c)) {
       check_layer_list(c);
     }
   }},
  {Tool::llm_converter_v2,
   script_step({
     .name = "converter-layers-not-divisible",
     .stacks = k_llm,
     .why = "The layers that --num-layers asks for, and the noop layers on top of them, must fill the stages exactly.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/checkpoint/convert_hf2mg.py:_valid_parameter",
     .bad = "python convert_ckpt_v2.py --load-dir a --save-dir b --num-layers 7 --target-pipeline-parallel-size 2\n",
     .good = "python convert_ckpt_v2.py --load-dir a --save-dir b --num-layers 8 --target-pipeline-parallel-size 2\n",
   }),
   check_layer_count},
  {Tool::llm_converter_v2,
   script_step({
     .name = "converter-lone-noop-layer",
     .stacks = k_llm,
     .before = release::llm(26, 0),
     .why = "The converter counts noop layers by evaluating the list as Python, where one number alone has no length.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/checkpoint/convert_hf2mg.py:Hf2MgConvert.__init__",
     .bad = "python convert_ckpt_v2.py --load-dir a --save-dir b --noop-layers 47\n",
     .good = "python convert_ckpt_v2.py --load-dir a --save-dir b --noop-layers 46,47\n",
   }),
   [](ToolContext& c) {
     if (imports_weights(c) && c.numbers(k_noop).size() == 1) {
       c.report({k_noop}, "this release's converter stops on a single noop layer")
         .diagnostic.help = "convert with MindSpeed-LLM 26.0.0 or later";
     }
   }},
  {Tool::llm_converter_v2,
   script_step({
     .name = "converter-expert-sizes-conflict",
     .stacks = k_llm,
     .why = "The converter splits each expert over all tensor-parallel ranks or keeps it whole, and has two ways of "
            "keeping it whole that exclude each other. A tensor-parallel size of 1 counts as the first.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/checkpoint/convert_hf2mg.py:check_etp_conflict",
     .bad = "python convert_ckpt_v2.py --load-dir a --save-dir b --moe-tp-extend-ep\n",
     .good = "python convert_ckpt_v2.py --load-dir a --save-dir b --moe-tp-extend-ep --target-tensor-parallel-size 2\n",
   }),
   check_expert_sizes},
  {Tool::llm_converter_v2,
   script_step({
     .name = "converter-option-unsupported",
     .stacks = k_llm,
     .why = "The converter refuses tensor parallelism for Qwen3-Next, MTP layers for Transformer Engine, and "
            "--qlora-nf4. On 2.2.0 it also refuses DualPipeV with split experts.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/checkpoint/convert_hf2mg.py:_valid_parameter",
     .bad = "python convert_ckpt_v2.py --load-dir a --save-dir b --model-type-hf qwen3-next "
            "--target-tensor-parallel-size 2\n",
     .good = "python convert_ckpt_v2.py --load-dir a --save-dir b --model-type-hf qwen3-next\n",
   }),
   check_support},
  {Tool::llm_converter,
   script_step({
     .name = "converter-layer-list-refused",
     .stacks = k_llm,
     .why = "convert_ckpt.py runs the trainer's own validation, where a layer list needs an entry for each of several "
            "stages, and no virtual stages.",
     .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/pipeline_parallel/num_layer_list.py:validate_args",
     .bad = "python convert_ckpt.py --model-type GPT --load-model-type hf --save-model-type mg --load-dir a --save-dir "
            "b \\\n"
            "  --tokenizer-model a/tokenizer.json --num-layer-list 3,5 --target-pipeline-parallel-size 4\n",
     .good = "python convert_ckpt.py --model-type GPT --load-model-type hf --save-model-type mg --load-dir a "
             "--save-dir b \\\n"
             "  --tokenizer-model a/tokenizer.json --num-layer-list 3,5 --target-pipeline-parallel-size 2\n",
   }),
   [](ToolContext& c) {
     // Noop layers switch the list off here, where the newer converter stops.
     if (imports_weights(c) && !c.on(k_noop)) {
       check_layer_list(c);
     }
   }},
};

}  // namespace
}  // namespace trainplan::converter

namespace trainplan {

std::span<const ToolRule> converter_rules() {
  return converter::k_rules;
}

}  // namespace trainplan
