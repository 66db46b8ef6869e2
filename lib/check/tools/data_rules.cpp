#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/ascii.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "check/tools/pair_rule.hpp"
#include "check/tools/preprocessors.hpp"
#include "engine/during.hpp"
#include "flags/handles.hpp"

namespace trainplan::preprocessor {
namespace {

/// What the job's dataset reads. Other trainers than the stock ones may read anything.
Data data_wanted(Reader& job) {
  const bool has_samples = job.on(flag::is_instruction_dataset) || job.on(flag::is_pairwise_dataset);
  const Program& program = job.program();
  if (!program.is_known() || !runs(job, During::datasets) || job.on(flag::mock_data) ||
      (has_samples && program.role != Program::Role::post_training)) {
    throw Undecided{};
  }
  return !has_samples ? Data::text : job.on(flag::is_pairwise_dataset) ? Data::pairs : Data::instructions;
}

/// Puts another ending in the place of the one that the job's path has after the prefix.
std::optional<Edit> with_ending(Pair& p, std::string_view old_ending, std::string_view ending) {
  const Value& given = p.job.is_known(p.use.flag) ? p.job.parsed(p.use.flag) : Value();
  if (given.type() != Value::Type::list) {
    return std::nullopt;
  }
  Value::List paths = given.list();
  for (Value& path : paths) {
    const std::string text(path.text());
    if (p.use.word->text.ends_with(text) && text.ends_with(old_ending)) {
      path = text.substr(0, text.size() - old_ending.size()).append(ending);
    }
  }
  return Edit(p.use.flag, Value(std::move(paths)));
}

void compare_names(Pair& p) {
  const Data wanted = data_wanted(p.job);
  const Data written = data_of(p.tool);
  const std::string ending = p.use.key.substr(paths_written_by(p.tool.run()).front().size());
  // With a handler, the job takes the path for raw data and preprocesses that by itself.
  if (p.job.is_given(flag::handler_name) || (written == Data::prompts && wanted != Data::text)) {
    return;
  }
  if (wanted != written) {
    constexpr std::string_view k_kinds[] = {"plain text", "instruction samples", "pairs of answers", "prompts"};
    const BoolFlag cause = wanted == Data::pairs || written == Data::pairs ? flag::is_pairwise_dataset
                                                                           : flag::is_instruction_dataset;
    Mismatch& mismatch = p.report(
      p.job.is_given(cause) ? cause : p.use.flag, "--handler-name",
      fmt::format("the job reads {}, and its data is preprocessed as {}", k_kinds[static_cast<std::size_t>(wanted)],
                  k_kinds[static_cast<std::size_t>(written)]));
    mismatch.advice = wanted == Data::text
                        ? fmt::format("train with posttrain_gpt.py and {}, or preprocess with GeneralPretrainHandler",
                                      p.job.spelling(cause))
                        : fmt::format("preprocess with a handler such as AlpacaStyle{}Handler",
                                      wanted == Data::pairs ? "Pairwise" : "Instruction");
    return;
  }
  std::vector<std::string> endings;
  if (written != Data::text) {
    endings.emplace_back();
  } else {
    const bool has_own_key = p.tool.has_flag("--handler-name") && p.tool.text("--handler-name").starts_with("Stack");
    const std::string keys = has_own_key ? "text" : p.tool.text("--json-keys");
    for (const std::string_view key : split_words(keys)) {
      endings.push_back(fmt::format("_{}_{}", key, p.tool.on("--split-sentences") ? "sentence" : "document"));
    }
  }
  if (!endings.empty() && std::ranges::count(endings, ending) == 0) {
    p.report(p.use.flag, "--output-prefix",
             written != Data::text
               ? fmt::format("the path of fine-tuning data is the bare prefix, without {}", ending)
               : fmt::format("the preprocessor writes this dataset as the prefix with {}", abridged(endings.front())))
      .edit = with_ending(p, ending, endings.front());
  }
}

/// Where a tokenizer comes from.
struct TokenizerSource {
  std::string type;
  std::string path;

  std::string_view flag() const {
    return type == "PretrainedFromHF"                               ? "--tokenizer-name-or-path"
           : type == "GPT2BPETokenizer" || type.starts_with("Bert") ? "--vocab-file"
                                                                    : "--tokenizer-model";
  }

  /// Empty for a type that can hold any.
  std::string_view algorithm() const {
    return type == "GPT2BPETokenizer" || type == "TikTokenizer" || type.starts_with("Bert") ? std::string_view(type)
           : contains(type, "SentencePiece") || type == "Llama2Tokenizer"                   ? "SentencePiece"
                                                                                            : "";
  }

  /// "qwen2" for `models/Qwen2.5-7B-Instruct/tokenizer.json`, since the sizes and variants of one generation share
  /// their tokenizer. Empty if the path tells nothing.
  std::string family() const {
    const std::string tidy = to_lower(tidy_path(path));
    std::vector<std::string_view> parts = split(tidy, '/');
    std::erase(parts, "");
    std::string name;
    // A file with a common name goes by its folder.
    for (int level = 0; level < 2 && name.empty() && !parts.empty(); ++level, parts.pop_back()) {
      name = family_in(parts.back());
    }
    // Qwen has kept one vocabulary through these generations.
    return is_one_of(name, "qwen1 qwen2 qwen3 qwq") ? "qwen" : name;
  }

  static std::string family_in(std::string_view part) {
    std::string spaced(part);
    std::ranges::replace_if(spaced, [](char c) { return !is_letter(c) && !is_digit(c) && c != '.'; }, ' ');
    spaced = replace_all(spaced, ".", " ");
    std::string name;
    for (const std::string_view word : split_words(spaced)) {
      if (is_one_of(word, "tokenizer tokenizers vocab model models json txt hf from weights ckpt base chat instruct")) {
        continue;
      }
      if (is_digit(word.front()) && is_letter(word.back())) {
        break;
      }
      const std::size_t digit = word.find_first_of("0123456789");
      name += word.substr(0, digit == std::string_view::npos ? digit : digit + 1);
      if (digit != std::string_view::npos) {
        break;
      }
    }
    return name;
  }
};

void compare_tokenizer(Pair& p) {
  data_of(p.tool);
  TokenizerSource written{p.tool.text("--tokenizer-type")};
  TokenizerSource wanted{std::string(p.job[flag::tokenizer_type])};
  // Null tokenizers stand for data that comes as numbers.
  if (written.type.starts_with("Null") || wanted.type.starts_with("Null")) {
    return;
  }
  if (!written.algorithm().empty() && !wanted.algorithm().empty() && written.algorithm() != wanted.algorithm()) {
    p.report(flag::tokenizer_type, "--tokenizer-type",
             fmt::format("the job has {}, and its data is tokenized with {}", wanted.type, written.type));
    return;
  }
  const TextFlag flag = wanted.flag() == "--vocab-file"        ? flag::vocab_file
                        : wanted.flag() == "--tokenizer-model" ? flag::tokenizer_model
                                                               : flag::tokenizer_name_or_path;
  written.path = p.tool.text(written.flag());
  wanted.path = p.job.has(flag) ? p.job[flag] : "";
  if (is_placeholder_path(written.path) || is_placeholder_path(wanted.path) ||
      contains(written.family(), wanted.family()) || contains(wanted.family(), written.family())) {
    return;
  }
  Mismatch& mismatch = p.report(flag, written.flag(),
                                "the job names another tokenizer than its data is tokenized with");
  mismatch.note = "the tokens mean other words to the job, unless the two are copies of one tokenizer";
  if (wanted.type == written.type) {
    mismatch.change = {written.flag(), wanted.path};
  }
}

bool has_instructions(Pair& p) {
  return data_of(p.tool) == Data::instructions && data_wanted(p.job) == Data::instructions;
}

void compare_prompt_type(Pair& p) {
  const std::string written = data_of(p.tool) == Data::text ? "" : p.tool.text("--prompt-type");
  if (written.empty() || !p.job.has(flag::prompt_type) || p.job.is(flag::prompt_type, written)) {
    return;
  }
  const std::string wanted(p.job[flag::prompt_type]);
  Mismatch& mismatch = p.report(
    flag::prompt_type, "--prompt-type",
    fmt::format("the job has the template {}, and its data is preprocessed with {}", wanted, written));
  mismatch.note = fmt::format("the model learns the format of {}, whatever the job says", written);
  mismatch.edit = Edit(flag::prompt_type, Value(written));
  mismatch.change = {"--prompt-type", wanted};
}

void compare_packing(Pair& p) {
  if (!has_instructions(p)) {
    return;
  }
  const BoolFlag separator = p.job.is_since(release::llm(2, 3)) ? flag::reset_attention_mask : flag::reset_position_ids;
  const bool is_packed = p.tool.on("--pack");
  const bool is_neat = p.job.on(flag::neat_pack);
  if (is_packed && !p.job.on(separator)) {
    Mismatch& mismatch = p.report(separator, "--pack",
                                  "the data is packed, and the job does not keep its samples apart");
    mismatch.note = "each sample attends to those before it in its sequence";
    mismatch.edit = Edit(separator, Value(true));
  } else if (!is_packed && (p.job.on(separator) || p.job.on(flag::pack))) {
    const BoolFlag cause = is_neat ? flag::neat_pack : p.job.on(separator) ? separator : flag::pack;
    Mismatch& mismatch = p.report(cause, "--pack", "the job is set up for packed samples, and its data is not packed");
    mismatch.advice = "preprocess with --pack and the job's --seq-length";
  } else if (is_packed && is_neat != p.tool.on("--neat-pack")) {
    Mismatch& mismatch = p.report(flag::neat_pack, "--neat-pack",
                                  fmt::format("the job runs {} --neat-pack, and its data is packed {} it",
                                              is_neat ? "with" : "without", is_neat ? "without" : "with"));
    mismatch.note = is_neat ? "the job finds no borders in the data's mask, so samples attend to each other"
                            : "the job cuts at every end-of-sequence token, also between the turns of one sample";
    mismatch.edit = Edit(flag::neat_pack, Value(!is_neat));
    mismatch.change = is_neat ? ToolChange{"--neat-pack"} : ToolChange::removal("--neat-pack");
  }
}

void compare_packed_length(Pair& p) {
  if (!has_instructions(p) || !p.tool.on("--pack")) {
    return;
  }
  const Int wanted = p.job[flag::seq_length];
  if (const Int written = p.tool.number("--seq-length"); written != wanted) {
    Mismatch& mismatch = p.report(
      flag::seq_length, "--seq-length",
      fmt::format("the job has sequences of {} tokens, and its data is packed into {}", wanted, written));
    mismatch.note = written > wanted ? "the samples past the job's length are lost, if the job runs at all"
                                     : "no sequence fills the job's length";
    mismatch.edit = Edit(flag::seq_length, written);
    mismatch.change = {"--seq-length", std::to_string(wanted.value())};
  }
}

void compare_document_ends(Pair& p) {
  if (data_of(p.tool) != Data::text || data_wanted(p.job) != Data::text || p.tool.on("--append-eod")) {
    return;
  }
  for (const BoolFlag flag : {flag::reset_attention_mask, flag::reset_position_ids, flag::eod_mask_loss}) {
    if (p.job.is_given(flag) && p.job.on(flag)) {
      p.report(flag, "--append-eod",
               fmt::format("{} looks for the ends of documents, which the data is preprocessed without",
                           p.job.spelling(flag)))
        .change = {"--append-eod"};
      return;
    }
  }
}

constexpr Comparison k_names[] = {compare_names};
constexpr Comparison k_tokenizer[] = {compare_tokenizer};
constexpr Comparison k_template[] = {compare_prompt_type};
constexpr Comparison k_packing[] = {compare_packing, compare_packed_length};
constexpr Comparison k_document_ends[] = {compare_document_ends};

constexpr std::string_view k_samples =
  "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/decoder_packed_mtf_dataset.py:DecoderPackedMTFDataset";

constexpr PairRule k_data_rules[] = {
  {script_step({
     .name = "preprocessed-data-not-found",
     .moment = Moment::train,
     .when = "when it opens its data",
     .why =
       "A preprocessor adds to its prefix. A pretraining job names one of the files, such as PREFIX_text_document. "
       "A fine-tuning job names the prefix, and needs the files of a handler for its kind of samples.",
     .upstream = "Megatron-LM:megatron/core/datasets/indexed_dataset.py:get_idx_path",
     .bad = "python tools/preprocess_data.py --input a.jsonl --output-prefix data/a --workers 8 \\\n"
            "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf\n"
            "torchrun --nproc-per-node 8 pretrain_gpt.py --data-path data/a\n",
     .good = "python tools/preprocess_data.py --input a.jsonl --output-prefix data/a --workers 8 \\\n"
             "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf\n"
             "torchrun --nproc-per-node 8 pretrain_gpt.py --data-path data/a_text_document\n",
   }),
   k_names},
  {script_step({
     .name = "preprocessed-tokenizer-differs",
     .severity = Severity::warning,
     .moment = Moment::train,
     .why = "A dataset holds numbers, and does not say whose. Two tokenizers are taken to differ if their algorithms "
            "do, or if their paths name different families or generations of model.",
     .upstream = "Megatron-LM:tools/preprocess_data.py:Encoder.encode",
     .bad = "python tools/preprocess_data.py --input a.jsonl --output-prefix data/a --workers 8 \\\n"
            "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf/llama3-8b\n"
            "torchrun --nproc-per-node 8 pretrain_gpt.py --data-path data/a_text_document \\\n"
            "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf/qwen3-8b\n",
     .good = "python tools/preprocess_data.py --input a.jsonl --output-prefix data/a --workers 8 \\\n"
             "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf/qwen3-32b\n"
             "torchrun --nproc-per-node 8 pretrain_gpt.py --data-path data/a_text_document \\\n"
             "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf/qwen3-8b\n",
   }),
   k_tokenizer},
  {script_step({
     .name = "preprocessed-prompt-type-differs",
     .severity = Severity::warning,
     .moment = Moment::train,
     .stacks = k_llm,
     .why = "The preprocessor writes the chat template into the tokens. The job's own only sets the end-of-sequence "
            "token and how long samples are cut.",
     .upstream = k_samples,
     .bad =
       "python preprocess_data.py --input a.jsonl --output-prefix data/a --tokenizer-name-or-path hf \\\n"
       "  --handler-name AlpacaStyleInstructionHandler --prompt-type llama3\n"
       "torchrun --nproc-per-node 8 posttrain_gpt.py --data-path data/a --is-instruction-dataset --prompt-type qwen\n",
     .good =
       "python preprocess_data.py --input a.jsonl --output-prefix data/a --tokenizer-name-or-path hf \\\n"
       "  --handler-name AlpacaStyleInstructionHandler --prompt-type qwen\n"
       "torchrun --nproc-per-node 8 posttrain_gpt.py --data-path data/a --is-instruction-dataset --prompt-type qwen\n",
   }),
   k_template},
  {script_step({
     .name = "preprocessed-packing-differs",
     .severity = Severity::warning,
     .moment = Moment::train,
     .stacks = k_llm,
     .why = "Packed data has several samples in each sequence. The job needs the same length, and must look for their "
            "borders in the way that they were marked.",
     .upstream = k_samples,
     .bad =
       "python preprocess_data.py --input a.jsonl --output-prefix data/a --tokenizer-name-or-path hf \\\n"
       "  --handler-name GeneralInstructionHandler --pack --seq-length 8192\n"
       "torchrun --nproc-per-node 8 posttrain_gpt.py --data-path data/a --is-instruction-dataset --seq-length 4096\n",
     .good =
       "python preprocess_data.py --input a.jsonl --output-prefix data/a --tokenizer-name-or-path hf \\\n"
       "  --handler-name GeneralInstructionHandler\n"
       "torchrun --nproc-per-node 8 posttrain_gpt.py --data-path data/a --is-instruction-dataset --seq-length 4096\n",
   }),
   k_packing},
  {script_step({
     .name = "preprocessed-data-lacks-eod",
     .severity = Severity::warning,
     .moment = Moment::train,
     .why = "The job finds where documents end by the token that --append-eod adds. Without it, the flags that keep "
            "documents apart do nothing.",
     .upstream = "Megatron-LM:megatron/core/datasets/gpt_dataset.py:_get_ltor_masks_and_position_ids",
     .bad = "python tools/preprocess_data.py --input a.jsonl --output-prefix data/a --workers 8 \\\n"
            "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf\n"
            "torchrun --nproc-per-node 8 pretrain_gpt.py --data-path data/a_text_document --eod-mask-loss\n",
     .good = "python tools/preprocess_data.py --input a.jsonl --output-prefix data/a --workers 8 \\\n"
             "  --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf --append-eod\n"
             "torchrun --nproc-per-node 8 pretrain_gpt.py --data-path data/a_text_document --eod-mask-loss\n",
   }),
   k_document_ends},
};

}  // namespace
}  // namespace trainplan::preprocessor

namespace trainplan {

std::span<const PairRule> data_rules() {
  return preprocessor::k_data_rules;
}

}  // namespace trainplan
