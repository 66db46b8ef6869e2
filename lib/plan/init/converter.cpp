#include "plan/init/converter.hpp"

#include <algorithm>
#include <utility>

#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/architecture.hpp"

namespace trainplan::init {
namespace {

using shape::Field;
using enum Converter::Kind;

struct ConverterRow {
  /// Separated by blanks.
  std::string_view families;
  Converter converter;
  StackSet stacks;
  ReleaseRange releases;
  /// The row is only for a model that has this.
  std::optional<Field> needs;
};

constexpr ReleaseRange k_newest{.since = release::llm(26, 1)};
constexpr ReleaseRange k_with_llama_loader{.before = release::megatron(0, 18)};
constexpr StackSet k_with_megatron_tools = k_megatron | k_mindspeed;

/// The first row that applies counts.
constexpr ConverterRow k_converters[] = {
  {"qwen3", {llm, "qwen3"}, k_llm},
  {"qwen3_moe", {llm, "qwen3-moe"}, k_llm},
  {"qwen3_next", {llm, "qwen3-next"}, k_llm},
  {"deepseek_v3 kimi_k2", {llm, "deepseek3"}, k_llm},
  {"glm4_moe", {llm, "glm45"}, k_llm, k_newest, Field::qk_norm},
  {"glm4_moe", {llm, "glm45-air"}, k_llm, k_newest},
  {"glm4_moe", {llm, "glm45-moe"}, k_llm},
  {"llama mistral", {llm, "llama2"}, k_llm, k_newest},
  {"qwen2", {llm, "qwen25"}, k_llm, k_newest},
  {"llama mistral qwen2", {older_llm, "llama2"}, k_llm},
  {"qwen2_moe", {llm, "qwen2-moe"}, k_llm, k_newest},
  {"qwen2_moe", {older_llm, "qwen2-moe"}, k_llm},
  {"gemma2", {llm, "gemma2"}, k_llm, k_newest},
  {"gemma2", {older_llm, "gemma2"}, k_llm},
  {"deepseek_v2", {llm, "deepseek2"}, k_llm, k_newest, Field::query_rank},
  {"deepseek_v2", {older_llm, "deepseek2"}, k_llm, {}, Field::query_rank},
  {"deepseek_v2", {llm, "deepseek2-lite"}, k_llm, {.since = release::llm(2, 3)}},
  {"deepseek_v2", {older_llm, "deepseek2-lite"}, k_llm},
  {"mixtral", {older_llm, "mixtral"}, k_llm},
  {"llama", {megatron, "llama3"}, k_with_megatron_tools, k_with_llama_loader},
  {"mistral", {megatron, "mistral"}, k_with_megatron_tools, k_with_llama_loader},
  {"qwen2", {megatron, "qwen2.5"}, k_with_megatron_tools, k_with_llama_loader},
  {"mixtral", {megatron, "mixtral"}, k_with_megatron_tools},
};

class ArgumentList {
public:
  explicit ArgumentList(const Draft& job) : m_job(job) {}

  void add(std::string_view spelling, std::string_view value) {
    m_settings.push_back({spelling, {std::string(value)}});
  }
  void add(std::string_view spelling) { m_settings.push_back({spelling}); }

  /// Passes the job's flag on if it has it, under another name if one is given.
  void copy(Flag flag, std::string_view spelling = {}) {
    if (const Draft::Line* line = m_job.find(flag)) {
      m_settings.push_back({spelling.empty() ? line->setting.spelling : spelling, line->setting.values});
    }
  }

  std::vector<edit::Setting> take() { return std::move(m_settings); }

private:
  const Draft& m_job;
  std::vector<edit::Setting> m_settings;
};

void add_megatron_loader(ArgumentList& list, std::string_view type, const Draft& job, const shape::ModelConfig& model) {
  const std::string folder = folder_of(model.path);
  list.add("--model-type", "GPT");
  list.add("--loader", type == "mixtral" ? "mixtral_hf" : "llama_mistral");
  list.add("--saver", "core");
  list.copy(flag::transformer_impl, "--saver-transformer-impl");
  list.add("--tokenizer-model", type == "mixtral" ? folder + "/tokenizer.model" : folder);
  if (type == "mixtral") {
    return;
  }
  list.add("--model-size", type);
  list.add("--checkpoint-type", "hf");
  list.add("--bf16");
  if (job.find(flag::padded_vocab_size) != nullptr) {
    // It pads the tokenizer's size, which this brings to the model's.
    const Int ranks = parse_python_int(job.find(flag::tensor_model_parallel_size)->setting.values.front()).value_or(1);
    list.add("--make-vocab-size-divisible-by",
             fmt::format("{}", model.shape.value(Field::vocabulary).integer() / ranks));
  }
}

}  // namespace

std::string_view Converter::program() const {
  return kind == llm ? "convert_ckpt_v2.py" : kind == older_llm ? "convert_ckpt.py" : "tools/checkpoint/convert.py";
}

std::vector<Flag> Converter::unknown_flags() const {
  std::vector<Flag> flags{flag::tp_2d,
                          flag::decoder_first_pipeline_num_layers,
                          flag::decoder_last_pipeline_num_layers,
                          flag::account_for_embedding_in_pipeline_split,
                          flag::account_for_loss_in_pipeline_split,
                          flag::pipeline_num_transformer_layers,
                          flag::pipeline_model_parallel_layout,
                          flag::num_virtual_stages_per_pipeline_rank};
  if (kind != llm) {
    flags.push_back(flag::expert_tensor_parallel_size);
  }
  if (kind == megatron) {
    flags.insert(flags.end(), {flag::num_layers_per_virtual_pipeline_stage, flag::noop_layers, flag::moe_grouped_gemm,
                               flag::moe_tp_extend_ep});
  }
  return flags;
}

bool Converter::writes(Reader& job) const {
  const Int tp = job[flag::tensor_model_parallel_size];
  const Int ep = job[flag::expert_model_parallel_size];
  const Int expert_tp = architecture::expert_tensor_parallel_size(job);
  return expert_tp == tp || (kind == llm && expert_tp == 1 && (tp % ep == 0 || ep % tp == 0));
}

std::vector<edit::Setting> Converter::arguments(const Draft& job, const shape::ModelConfig& model) const {
  ArgumentList list(job);
  if (kind == megatron) {
    add_megatron_loader(list, model_type, job, model);
  } else {
    list.add("--load-model-type", "hf");
    list.add("--save-model-type", "mg");
    list.add("--model-type-hf", model_type);
  }
  if (kind == older_llm) {
    list.add("--model-type", "GPT");
    list.add("--use-mcore-models");
    list.add("--params-dtype", "bf16");
    list.add("--tokenizer-model", folder_of(model.path));
    for (const Flag trait : std::initializer_list<Flag>{flag::spec, flag::add_qkv_bias, flag::post_norm}) {
      list.copy(trait);
    }
  }
  list.copy(flag::tensor_model_parallel_size, "--target-tensor-parallel-size");
  list.copy(flag::pipeline_model_parallel_size, "--target-pipeline-parallel-size");
  list.copy(flag::expert_model_parallel_size, "--target-expert-parallel-size");
  for (const Flag shared : std::initializer_list<Flag>{
         flag::expert_tensor_parallel_size, flag::num_layers_per_virtual_pipeline_stage, flag::num_layer_list,
         flag::noop_layers, flag::schedules_method, flag::moe_grouped_gemm, flag::moe_tp_extend_ep, flag::mla_mm_split,
         flag::mtp_num_layers}) {
    list.copy(shared);
  }
  list.add("--load-dir", folder_of(model.path));
  list.copy(job.find(flag::pretrained_checkpoint) != nullptr ? flag::pretrained_checkpoint : flag::load, "--save-dir");
  return list.take();
}

std::optional<Converter> converter_for(const Stack& stack, const shape::ModelConfig& model) {
  const auto* found = std::ranges::find_if(k_converters, [&](const ConverterRow& row) {
    return is_one_of(model.type, row.families) && stack.is(row.stacks) && row.releases.contains(stack.versions) &&
           (!row.needs || model.shape.has(*row.needs));
  });
  return found == std::end(k_converters) ? std::nullopt : std::optional(found->converter);
}

}  // namespace trainplan::init
