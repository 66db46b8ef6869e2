// --layerwise-disaggregated-training: the first pipeline rank holds both ends of the model, so that samples stay on it.

#include "engine/context.hpp"

namespace trainplan::features::u_shaped_split {
namespace {

constexpr BoolFlag k_switch = flag::layerwise_disaggregated_training;

constexpr PatchRow k_patches[] = {
  {"megatron.training.utils.print_rank_last", "print_rank_0"},
  {"megatron.core.pipeline_parallel.schedules.get_forward_backward_func", "get_forward_backward_func"},
  {"megatron.core.pipeline_parallel.schedules.forward_backward_pipelining_without_interleaving",
   "forward_backward_pipelining_without_interleaving"},
  {"megatron.core.parallel_state.initialize_model_parallel", "initialize_model_parallel_wrapper"},
  {"megatron.core.pipeline_parallel.p2p_communication._communicate", "_communicate"},
  {"megatron.core.pipeline_parallel.p2p_communication.send_backward", "send_backward"},
  {"megatron.core.pipeline_parallel.p2p_communication.send_forward", "send_forward"},
  {"megatron.training.training.get_model", "get_model"},
  {"megatron.training.training.train_step", "train_step"},
  {"megatron.training.initialize.initialize_megatron", "initialize_megatron"},
};

constexpr PatchRow k_recompute_patches[] = {
  {"mindspeed.core.memory.recompute.recompute_common.should_recompute", "should_recompute"},
  {"mindspeed.core.memory.swap_attention.adaptor.AdaptiveRecomputeSwap.granular_module_allocation",
   "granular_module_allocation"},
};

bool splits_by_list(Reader& c) {
  return c.on(k_switch) && c.on(flag::num_layer_list);
}

bool has_two_chunks(Reader& c) {
  return c.on(k_switch) && c.value_or(flag::virtual_pipeline_model_parallel_size, 1) == 2;
}

void check_idle_chunks(Context& c) {
  if (has_two_chunks(c) && !c.on(flag::num_layer_list)) {
    const Int stages = c[flag::pipeline_model_parallel_size];
    c.report(k_switch, "without --num-layer-list, {} of the model's {} layers are never run",
             c[flag::num_layers] / stages / 2 * (stages - 1), c[flag::num_layers])
      .missing(flag::num_layer_list)
      .help(fmt::format("add --num-layer-list with {} numbers, the first and the last for the first rank", stages + 1));
  }
}

void check_trainer(Context& c) {
  if (!splits_by_list(c) || !c.is_installed(feature::num_layer_list)) {
    return;
  }
  if (c.is_entry_given() && c.program().role == Program::Role::pretraining) {
    c.report(k_switch, "{} cannot read the layer list of a U-shaped split", c.entry())
      .help("run posttrain_gpt.py with --stage sft");
  } else if (c.trains()) {
    c.require_one_of(k_switch, flag::stage, {"sft"});
  }
}

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch(k_patches);
        if (c.has(flag::num_layer_list)) {
          c.patch("megatron.core.transformer.transformer_block._get_block_submodules", "_get_block_submodules");
        }
      },
  },
  Patches{.since = release::llm(26, 1), .apply = [](Context& c) { c.patch(k_recompute_patches); }},
  Rule{
    .name = "u-shaped-split-outside-sft",
    .moment = Moment::config,
    .why = "Only the fine-tuning trainer knows that the list has one entry more than there are stages. Elsewhere that "
           "entry raises an IndexError.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/arguments.py:get_layer_offset",
    .bad = "--layerwise-disaggregated-training --pipeline-model-parallel-size 2 --num-layer-list 2,4,2 "
           "--num-virtual-stages-per-pipeline-rank 2 --position-embedding-type rope",
    .good = "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
            "--untie-embeddings-and-output-weights --num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 "
            "--is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF --tokenizer-name-or-path . "
            "--position-embedding-type rope without --mock-data",
    .check = check_trainer,
  },
  Rule{
    .name = "u-shaped-split-without-two-chunks",
    .moment = Moment::model,
    .why = "The two ends of the model are the first rank's two virtual stages, and the layer list is indexed by them.",
    .upstream =
      "MindSpeed-LLM:mindspeed_llm/core/layerwise_disaggregated_training/num_layer_list.py:get_num_layers_to_build",
    .bad =
      "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
      "--untie-embeddings-and-output-weights --num-layer-list 2,4,2 --is-instruction-dataset --data-path alpaca "
      "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
            "--untie-embeddings-and-output-weights --num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 "
            "--is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF --tokenizer-name-or-path . "
            "--position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (splits_by_list(c)) {
          c.require_equal(k_switch, flag::num_virtual_stages_per_pipeline_rank, 2);
        }
      },
  },
  Rule{
    .name = "u-shaped-split-with-tied-embeddings",
    .moment = Moment::model,
    .why = "Megatron ties the two weights with an all-reduce between the first and the last pipeline rank. Here the "
           "last rank holds neither and never joins it, so the first one waits for ever.",
    .upstream = "Megatron-LM:megatron/core/models/common/language_module/"
                "language_module.py:setup_embeddings_and_output_layer",
    .bad =
      "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
      "--num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 --is-instruction-dataset --data-path alpaca "
      "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
            "--num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 --untie-embeddings-and-output-weights "
            "--is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF --tokenizer-name-or-path . "
            "--position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (has_two_chunks(c)) {
          c.require_on(k_switch, flag::untie_embeddings_and_output_weights);
        }
      },
  },
  Rule{
    .name = "u-shaped-split-without-layer-list",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "Without the list every rank builds two equal chunks, and the schedule runs the second one only on the "
           "first rank.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/layerwise_disaggregated_training/"
                "schedules.py:forward_backward_pipelining_without_interleaving",
    .bad = "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
           "--num-virtual-stages-per-pipeline-rank 2 --untie-embeddings-and-output-weights --is-instruction-dataset "
           "--data-path alpaca --tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type "
           "rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
            "--num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 --untie-embeddings-and-output-weights "
            "--is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF --tokenizer-name-or-path . "
            "--position-embedding-type rope without --mock-data",
    .check = check_idle_chunks,
  },
  Rule{
    .name = "u-shaped-split-with-unsupported-model",
    .severity = Severity::warning,
    .why = "The manual says that the split does not yet support experts or LoRA, and nothing checks it.",
    .upstream = "MindSpeed-LLM:docs/zh/pytorch/features/mcore/layerwise_disaggregated_training.md",
    .bad =
      "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
      "--untie-embeddings-and-output-weights --num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 "
      "--num-experts 8 --disable-bias-linear --swiglu --is-instruction-dataset --data-path alpaca --tokenizer-type "
      "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --pipeline-model-parallel-size 2 "
            "--untie-embeddings-and-output-weights --num-layer-list 2,4,2 --num-virtual-stages-per-pipeline-rank 2 "
            "--is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF --tokenizer-name-or-path . "
            "--position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_off(k_switch, flag::num_experts);
          c.require_off(k_switch, flag::lora_target_modules);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::u_shaped_split,
  .is_installed = [](Reader& c) { return c.on(k_switch); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::u_shaped_split
