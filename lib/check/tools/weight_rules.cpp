#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "check/tools/converters.hpp"
#include "check/tools/pair_rule.hpp"
#include "flags/handles.hpp"
#include "job/placement.hpp"

namespace trainplan::converter {
namespace {

/// A distributed checkpoint is resharded as it is loaded, and a job may convert the folder by itself.
void require_plain_loading(Pair& p) {
  if (!writes_checkpoint(p.tool) || p.job.on(flag::enable_hf2mg_convert) ||
      (p.tool.has_flag("--ckpt-format") && p.tool.text("--ckpt-format") != "torch")) {
    throw Undecided{};
  }
}

/// For all but TP and PP, which the job takes from a checkpoint only with a further flag.
void require_common_model(Pair& p) {
  require_plain_loading(p);
  if (p.job.on(flag::use_checkpoint_args) || has_class_of_its_own(p.tool)) {
    throw Undecided{};
  }
}

/// For weights that are missing or left over, which only a strict load refuses.
void weigh_by_strictness(Pair& p, Mismatch& mismatch) {
  const bool falls_back = stacks_in({.since = release::megatron(0, 13)}, p.releases) != 0;
  if (falls_back || p.job.on(flag::load_checkpoint_loosely) || p.job.on(flag::lora_target_modules)) {
    mismatch.severity = Severity::warning;
    mismatch.note = "a load that is not strict may skip the weights that do not fit, and leave those layers random";
  }
}

Mismatch& report_size(Pair& p, IntFlag flag, std::string_view tool_flag, std::string_view what, Int written) {
  const Int wanted = p.job[flag];
  Mismatch& mismatch = p.report(
    flag, tool_flag,
    fmt::format("the job has {} {}, and its weights are converted for {} {}", what, wanted, what, written));
  mismatch.edit = Edit(flag, written);
  mismatch.change = {tool_flag, std::to_string(wanted.value())};
  return mismatch;
}

/// Megatron-LM's savers keep the source's size, which for Hugging Face's files is 1.
Int size_from(const ToolReader& tool, std::string_view flag) {
  if (!tool.has(flag) && !reads_hugging_face(tool)) {
    throw Undecided{};
  }
  return tool.number(flag, 1);
}

void compare_tp(Pair& p) {
  require_plain_loading(p);
  if (const Int written = size_from(p.tool, k_tp); written != p.job[flag::tensor_model_parallel_size]) {
    report_size(p, flag::tensor_model_parallel_size, k_tp, "TP", written);
  }
}

/// With fewer ranks than the weights have, but more than one, each rank still finds a file of its name.
void compare_ranks(Pair& p, IntFlag flag, std::string_view tool_flag, std::string_view what) {
  const Int written = size_from(p.tool, tool_flag);
  if (const Int wanted = p.job[flag]; written != wanted) {
    Mismatch& mismatch = report_size(p, flag, tool_flag, what, written);
    if (wanted > 1 && wanted < written) {
      weigh_by_strictness(p, mismatch);
    }
  }
}

void compare_pp(Pair& p) {
  require_plain_loading(p);
  compare_ranks(p, flag::pipeline_model_parallel_size, k_pp, "PP");
}

void compare_ep(Pair& p) {
  require_common_model(p);
  compare_ranks(p, flag::expert_model_parallel_size, k_ep, "EP");
}

/// Whether both sides have experts and the same tensor-parallel ranks to spread them over.
bool can_split_experts(Pair& p) {
  require_common_model(p);
  const Int tp = p.job[flag::tensor_model_parallel_size];
  return p.job.on(flag::num_experts) && tp > 1 && tp == size_from(p.tool, k_tp);
}

void compare_expert_tp(Pair& p) {
  if (!can_split_experts(p) || p.job.on(flag::moe_tp_extend_ep) || p.tool.on(k_extend_ep)) {
    return;
  }
  const Int written = p.tool.number(k_expert_tp, size_from(p.tool, k_tp));
  if (written != p.job[flag::expert_tensor_parallel_size]) {
    report_size(p, flag::expert_tensor_parallel_size, k_expert_tp, "expert TP", written);
  }
}

std::string listed(const std::vector<Int>& numbers) {
  std::vector<std::string> items;
  items.reserve(numbers.size());
  for (const Int number : numbers) {
    items.push_back(std::to_string(number.value()));
  }
  return join(items, ",");
}

/// Gives each side the other's text, or takes the flag away for an empty one.
void offer_texts(Mismatch& mismatch, const std::string& wanted, const std::string& written) {
  mismatch.edit = Edit(mismatch.flag, written.empty() ? Value() : Value(written));
  mismatch.change = wanted.empty() ? ToolChange::removal(mismatch.tool_flag) : ToolChange{mismatch.tool_flag, wanted};
}

bool has_same_schedule(Pair& p) {
  require_common_model(p);
  return uses_dualpipev(p.job) == p.tool.on(k_schedule);
}

void compare_schedule(Pair& p) {
  if (has_same_schedule(p)) {
    return;
  }
  const bool is_wanted = uses_dualpipev(p.job);
  Mismatch& mismatch = p.report(flag::schedules_method, k_schedule,
                                is_wanted ? "the job runs DualPipeV, and its weights are not converted for that"
                                          : "the job does not run DualPipeV, and its weights are converted for that");
  offer_texts(mismatch, is_wanted ? "dualpipev" : "", is_wanted ? "" : "dualpipev");
  weigh_by_strictness(p, mismatch);
}

std::vector<Int> written_noop_layers(const ToolReader& tool) {
  std::vector<Int> layers = tool.numbers(k_noop);
  std::ranges::sort(layers);
  return layers;
}

void compare_noop_layers(Pair& p) {
  require_common_model(p);
  const std::string wanted = listed(noop_layers(p.job));
  if (const std::string written = listed(written_noop_layers(p.tool)); wanted != written) {
    const auto phrase = [](const std::string& list) { return list.empty() ? "no noop layers" : "noop layers " + list; };
    Mismatch& mismatch = p.report(
      flag::noop_layers, k_noop,
      fmt::format("the job has {}, and its weights are converted with {}", phrase(wanted), phrase(written)));
    offer_texts(mismatch, wanted, written);
    weigh_by_strictness(p, mismatch);
  }
}

/// The layers of one virtual stage on each side, or 0 without virtual stages.
std::pair<Int, Int> chunk_sizes(Pair& p) {
  const Int stage = p.job[flag::num_layers] / p.job[flag::pipeline_model_parallel_size];
  const Int chunks = chunks_in_stage(p.job);
  const Int written = p.tool.number(k_chunk);
  return {chunks > 1 ? stage / chunks : 0, p.tool.is(Tool::llm_converter) && written == stage ? 0 : written};
}

void compare_virtual_stages(Pair& p) {
  if (!has_same_schedule(p) || uses_dualpipev(p.job)) {
    return;
  }
  const auto [wanted, written] = chunk_sizes(p);
  if (wanted == written) {
    return;
  }
  const auto phrase = [](Int size) {
    return size == 0 ? "no virtual stages" : "virtual stages of " + counted(size.value(), "layer");
  };
  const bool is_by_count = p.job.is_given(flag::num_virtual_stages_per_pipeline_rank);
  Mismatch& mismatch = p.report(
    is_by_count ? flag::num_virtual_stages_per_pipeline_rank : flag::num_layers_per_virtual_pipeline_stage, k_chunk,
    fmt::format("the job has {}, and its weights are converted with {}", phrase(wanted), phrase(written)));
  offer_texts(mismatch, wanted == 0 ? "" : std::to_string(wanted.value()), "");
  if (written != 0 && !is_by_count) {
    mismatch.edit = Edit(mismatch.flag, written);
  }
  // A job without virtual stages looks for its weights under a name that the file lacks.
  if (wanted != 0) {
    weigh_by_strictness(p, mismatch);
  }
}

void compare_stage_sizes(Pair& p) {
  if (!has_same_schedule(p) || chunks_in_stage(p.job) > 1 || chunk_sizes(p).second != 0 || p.tool.on(k_noop) ||
      !noop_layers(p.job).empty() || (p.tool.is(Tool::llm_converter) && !reads_hugging_face(p.tool))) {
    return;
  }
  std::vector<Int> wanted;
  for (const std::vector<ChunkLayers>& stage : place_layers(p.job)) {
    wanted.push_back(stage.front().count);
  }
  const std::vector<Int> written = p.tool.numbers(k_list);
  const bool is_even = std::ranges::count(wanted, wanted.front()) == std::ssize(wanted);
  if (written.empty() ? is_even : written == wanted) {
    return;
  }
  const auto* uneven = std::ranges::find_if(k_uneven_split_flags, [&](Flag each) { return p.job.is_given(each); });
  Mismatch& mismatch = p.report(
    uneven != std::end(k_uneven_split_flags) ? *uneven : Flag(flag::num_layer_list), k_list,
    fmt::format("the job's stages have {} layers, and its weights are converted for {}", abridged(listed(wanted)),
                written.empty() ? "stages of one size" : abridged(listed(written))));
  offer_texts(mismatch, is_even ? "" : listed(wanted), listed(written));
  if (mismatch.flag != Flag(flag::num_layer_list)) {
    mismatch.edit.reset();
  }
  weigh_by_strictness(p, mismatch);
}

void compare_depth(Pair& p) {
  require_common_model(p);
  if (!p.tool.is(Tool::llm_converter_v2) || !p.tool.has("--num-layers") ||
      noop_layers(p.job) != written_noop_layers(p.tool)) {
    return;
  }
  const Int wanted = p.job[flag::num_layers] - std::ssize(noop_layers(p.job));
  if (const Int written = p.tool.number("--num-layers"); wanted != written) {
    Mismatch& mismatch = p.report(flag::num_layers, "--num-layers",
                                  fmt::format("the job has {} with weights, and the converter writes {}",
                                              counted(wanted.value(), "layer"), written));
    mismatch.change = {"--num-layers", std::to_string(wanted.value())};
    weigh_by_strictness(p, mismatch);
  }
}

/// Null if both sides agree.
Mismatch* compare_switch(Pair& p, BoolFlag flag, std::string_view tool_flag) {
  const bool is_wanted = p.job.on(flag);
  if (is_wanted == p.tool.on(tool_flag)) {
    return nullptr;
  }
  Mismatch& mismatch = p.report(flag, tool_flag,
                                fmt::format("the job runs {} {}, and its weights are converted {} it",
                                            is_wanted ? "with" : "without", tool_flag, is_wanted ? "without" : "with"));
  mismatch.edit = Edit(flag, Value(!is_wanted));
  mismatch.change = is_wanted ? ToolChange{tool_flag} : ToolChange::removal(tool_flag);
  return &mismatch;
}

/// Megatron-LM's converter takes the form of the layers from its source.
bool chooses_form_of_layers(Pair& p) {
  require_common_model(p);
  return !p.tool.is(Tool::megatron_converter);
}

void compare_grouped_gemm(Pair& p) {
  if (chooses_form_of_layers(p) && p.job.on(flag::num_experts)) {
    if (Mismatch* mismatch = compare_switch(p, flag::moe_grouped_gemm, "--moe-grouped-gemm")) {
      weigh_by_strictness(p, *mismatch);
    }
  }
}

void compare_extended_ep(Pair& p) {
  if (Mismatch* mismatch = can_split_experts(p) ? compare_switch(p, flag::moe_tp_extend_ep, k_extend_ep) : nullptr) {
    mismatch->severity = Severity::warning;
    mismatch->note = "grouped experts have the same shape either way, so they load without a word, and are scrambled";
  }
}

void compare_mla_split(Pair& p) {
  if (chooses_form_of_layers(p) && p.job.on(flag::multi_latent_attention)) {
    if (Mismatch* mismatch = compare_switch(p, flag::mla_mm_split, "--mla-mm-split")) {
      weigh_by_strictness(p, *mismatch);
    }
  }
}

void compare_mtp(Pair& p) {
  if (!chooses_form_of_layers(p)) {
    return;
  }
  const Int wanted = p.job.value_or(flag::mtp_num_layers, 0);
  if (const Int written = p.tool.number(k_mtp); wanted != written) {
    Mismatch& mismatch = p.report(flag::mtp_num_layers, k_mtp,
                                  fmt::format("the job has {}, and its weights are converted with {}",
                                              counted(wanted.value(), "MTP layer"), written));
    offer_texts(mismatch, wanted == 0 ? "" : std::to_string(wanted.value()), "");
    if (written != 0) {
      mismatch.edit = Edit(flag::mtp_num_layers, written);
    }
    weigh_by_strictness(p, mismatch);
  }
}

constexpr Comparison k_layout[] = {compare_tp, compare_pp, compare_ep, compare_expert_tp};
constexpr Comparison k_stages[] = {compare_schedule, compare_noop_layers, compare_virtual_stages, compare_stage_sizes,
                                   compare_depth};
constexpr Comparison k_form[] = {compare_grouped_gemm, compare_extended_ep, compare_mla_split, compare_mtp};

constexpr std::string_view k_loading = "Megatron-LM:megatron/training/checkpointing.py:load_checkpoint";
constexpr std::string_view k_when_loading = "when it loads the checkpoint";

constexpr PairRule k_weight_rules[] = {
  {script_step({
     .name = "converted-layout-differs",
     .moment = Moment::train,
     .when = k_when_loading,
     .why = "A converter writes a file for each tensor, pipeline and expert rank, and the job does not reshard those. "
            "It is a warning where the job may load what fits and skip the rest.",
     .upstream = k_loading,
     .bad = "python tools/checkpoint/convert.py --model-type GPT --loader core --saver core --load-dir old \\\n"
            "  --save-dir ckpt --target-tensor-parallel-size 4\n"
            "torchrun --nproc-per-node 8 pretrain_gpt.py --load ckpt --tensor-model-parallel-size 2\n",
     .good = "python tools/checkpoint/convert.py --model-type GPT --loader core --saver core --load-dir old \\\n"
             "  --save-dir ckpt --target-tensor-parallel-size 2\n"
             "torchrun --nproc-per-node 8 pretrain_gpt.py --load ckpt --tensor-model-parallel-size 2\n",
   }),
   k_layout},
  {script_step({
     .name = "converted-stages-differ",
     .moment = Moment::train,
     .when = k_when_loading,
     .why = "A checkpoint numbers layers within each virtual stage, so the converter must place them as the job does: "
            "with the same schedule, virtual stages, layer list and noop layers.",
     .upstream = k_loading,
     .bad =
       "python convert_ckpt_v2.py --load-dir hf --save-dir ckpt --target-pipeline-parallel-size 2\n"
       "torchrun --nproc-per-node 8 pretrain_gpt.py --load ckpt --num-layers 8 --pipeline-model-parallel-size 2 \\\n"
       "  --num-layers-per-virtual-pipeline-stage 2\n",
     .good =
       "python convert_ckpt_v2.py --load-dir hf --save-dir ckpt --target-pipeline-parallel-size 2\n"
       "torchrun --nproc-per-node 8 pretrain_gpt.py --load ckpt --num-layers 8 --pipeline-model-parallel-size 2\n",
   }),
   k_stages},
  {script_step({
     .name = "converted-weights-differ",
     .moment = Moment::train,
     .when = k_when_loading,
     .why = "Grouped GEMM, --moe-tp-extend-ep, --mla-mm-split and MTP layers change the names or the order of weights, "
            "so the converter needs each exactly if the job has it.",
     .upstream = k_loading,
     .bad = "python convert_ckpt_v2.py --load-dir hf --save-dir ckpt --model-type-hf qwen3-moe\n"
            "torchrun --nproc-per-node 8 pretrain_gpt.py --load ckpt --bf16 --num-experts 8 --moe-grouped-gemm\n",
     .good = "python convert_ckpt_v2.py --load-dir hf --save-dir ckpt --model-type-hf qwen3-moe --moe-grouped-gemm\n"
             "torchrun --nproc-per-node 8 pretrain_gpt.py --load ckpt --bf16 --num-experts 8 --moe-grouped-gemm\n",
   }),
   k_form},
};

}  // namespace
}  // namespace trainplan::converter

namespace trainplan {

std::span<const PairRule> weight_rules() {
  return converter::k_weight_rules;
}

}  // namespace trainplan
