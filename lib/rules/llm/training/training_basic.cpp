// MindSpeed-LLM's training loop: where the attention mask is made, and interleaving on two pipeline stages.

#include "engine/context.hpp"
#include "job/training_data.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::training_basic {
namespace {

constexpr std::string_view k_pre_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/megatron_basic/training_basic.py:pre_validate_args";
constexpr std::string_view k_post_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/megatron_basic/training_basic.py:post_validate_args";

/// The switch that packs several documents into one sequence.
BoolFlag packing_switch(const Reader& c) {
  return c.is_since(release::llm(2, 3)) ? flag::reset_attention_mask : flag::reset_position_ids;
}

bool needs_mask_from_loader(Reader& c) {
  const bool is_general = c.is(flag::attention_mask_type, "general");
  if (c.on(flag::reset_attention_mask)) {
    if (!is_general || (c.is_since(release::llm(2, 3)) && c.is(flag::context_parallel_algo, "ulysses_cp_algo"))) {
      return false;
    }
    if (!c.is_since(release::llm(26, 0))) {
      return true;
    }
  } else if (is_general && c.is_since(release::llm(26, 0))) {
    return true;
  }
  return (c.is(flag::position_embedding_type, "alibi") && !c.on(flag::use_flash_attn)) ||
         c.is(flag::tokenizer_padding_side, "left");
}

/// Megatron then validates as if there were no interleaving, and this feature works the chunks out itself.
bool interleaves_two_stages(Reader& c) {
  return c.has(flag::num_layers_per_virtual_pipeline_stage) && c[flag::pipeline_model_parallel_size] == 2 &&
         c[flag::num_layers_per_virtual_pipeline_stage] != 0;
}

constexpr Rule k_neat_pack{
  .name = "neat-pack-without-mask-reset",
  .moment = Moment::pre_validate,
  .since = release::llm(2, 3),
  .why = "Neat packing keeps the samples of a pack from attending to each other, which takes a mask per sample.",
  .upstream = k_pre_validator,
  .bad = "--neat-pack",
  .good = "--neat-pack --reset-attention-mask --use-flash-attn",
  .check =
    [](Context& c) {
      if (c.on(flag::neat_pack)) {
        c.require_on(flag::neat_pack, packing_switch(c));
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch("megatron.training.training.build_pretraining_data_loader", "build_pretraining_data_loader");
              c.patch("megatron.training.training.train", "train");
              if (!c.is_since(release::llm(2, 3)) || !c.on(flag::reset_attention_mask)) {
                c.patch("megatron.training.utils.get_batch_on_this_tp_rank", "get_batch_on_this_tp_rank");
              }
            }},
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::shape_order},
    .because = "packed documents reach attention as one run of tokens",
    .apply =
      [](Context& c) {
        if (c.on(packing_switch(c))) {
          c.set(flag::shape_order, Value("TND"));
        }
      },
  },
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::create_attention_mask_in_dataloader},
    .because = "MindSpeed-LLM has the loader make a mask only where attention cannot make its own",
    .apply = [](Context& c) { c.set(flag::create_attention_mask_in_dataloader, needs_mask_from_loader(c)); },
  },
  k_neat_pack,
  variant_of(k_neat_pack, {.before = release::llm(2, 3), .good = "--neat-pack --reset-position-ids --use-flash-attn"}),
  Rule{
    .name = "two-stage-interleaving-with-layer-list",
    .moment = Moment::post_validate,
    .since = release::llm(2, 3),
    .why = "Interleaving cuts every stage into equal chunks, so the stages cannot have sizes of their own.",
    .upstream = k_post_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --num-layer-list 4,4",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(flag::num_layer_list) && interleaves_two_stages(c)) {
          c.require_off(flag::num_layers_per_virtual_pipeline_stage, flag::num_layer_list);
        }
      },
  },
  Rule{
    .name = "two-stage-chunks-do-not-fit",
    .moment = Moment::post_validate,
    .why = "Each of the two stages must split into at least two whole chunks, or there is nothing to interleave.",
    .upstream = k_post_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 3",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (!interleaves_two_stages(c)) {
          return;
        }
        constexpr IntFlag chunk = flag::num_layers_per_virtual_pipeline_stage;
        const Int stage = c[flag::num_layers] / 2;
        const bool is_uneven = stage % c[chunk] != 0;
        if (is_uneven || 2 * c[chunk] >= c[flag::num_layers]) {
          c.report(chunk, "a stage of {} layers cannot be cut into {} chunks of {}", stage,
                   is_uneven ? "whole" : "two or more", c[chunk])
            .fix_to_divisor(chunk, stage)
            .fix_by_removing(chunk)
            .invalidates(chunk);
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::num_layers_per_virtual_pipeline_stage},
    .because = "MindSpeed-LLM takes chunks of 0 layers on two stages for no interleaving",
    .apply =
      [](Context& c) {
        constexpr IntFlag chunk = flag::num_layers_per_virtual_pipeline_stage;
        if (c.value_or(chunk, 1) == 0 && c[flag::pipeline_model_parallel_size] == 2) {
          c.set(chunk, Value());
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::virtual_pipeline_model_parallel_size},
    .because = "it is a stage's layers over a chunk's",
    .apply =
      [](Context& c) {
        if (interleaves_two_stages(c)) {
          c.set(flag::virtual_pipeline_model_parallel_size,
                c[flag::num_layers] / 2 / c[flag::num_layers_per_virtual_pipeline_stage]);
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::overlap_p2p_comm, flag::align_param_gather},
    .because = "MindSpeed-LLM hides interleaving on two stages from Megatron, and restores only the send overlap",
    .apply =
      [](Context& c) {
        if (interleaves_two_stages(c)) {
          c.set(flag::overlap_p2p_comm, c.parsed(flag::overlap_p2p_comm));
          c.set(flag::align_param_gather, false);
        }
      },
  },
  Rule{
    .name = "checkpoint-args-on-mindspeed-llm",
    .moment = Moment::train,
    .when = "before it validates its arguments",
    .why = "The arguments are read from the checkpoint before the job's own exist, and MindSpeed-LLM's wrapper round "
           "that reading asks for those.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/checkpointing.py:_load_base_checkpoint_wrapper",
    .bad = "--use-checkpoint-args --load ckpt",
    .good = "--load ckpt",
    .check =
      [](Context& c) {
        if (c.on(flag::use_checkpoint_args) && c.has(flag::load)) {
          c.report(flag::use_checkpoint_args, "MindSpeed-LLM cannot take its arguments from a checkpoint")
            .help("remove --use-checkpoint-args, and give the model's flags");
        }
      },
  },
  Rule{
    .name = "skipped-training-cannot-validate",
    .moment = Moment::train,
    .during = During::evaluation,
    .before = release::llm(26, 0),
    .why = "The validation set's iterator is unpacked only after training, so a job that skips training has none.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/training.py:pretrain",
    .bad = "--skip-train --eval-iters 1",
    .good = "--eval-iters 1",
    .check =
      [](Context& c) {
        if (c.on(flag::skip_train) && c.entry() == "pretrain_gpt.py" && c[flag::eval_iters] > 0 &&
            (c.on(flag::mock_data) || c.has(flag::valid_data_path) ||
             (c.has(flag::split) && training_data::shares_of(c[flag::split]).size() > 1 &&
              training_data::shares_of(c[flag::split])[1] > 0))) {
          c.report(flag::skip_train, "with --skip-train this release cannot evaluate the validation set")
            .help("evaluate it as the test set, or move to 26.0");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::training_basic,
  .is_installed = always,
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::training_basic
