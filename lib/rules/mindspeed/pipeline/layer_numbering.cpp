// What goes wrong because layers are numbered as if the pipeline were split evenly, when MindSpeed splits it otherwise.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/mindspeed/pipeline/stacked_layers.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::layer_numbering {
namespace {

constexpr TextFlag k_matrix = flag::pipeline_num_transformer_layers;
constexpr std::string_view k_checkpoint =
  "Megatron-LM:megatron/core/transformer/transformer_block.py:sharded_state_dict";

std::vector<ChunkLayers> all_chunks(Reader& c) {
  std::vector<ChunkLayers> chunks;
  for (const std::vector<ChunkLayers>& stage : place_layers(c)) {
    chunks.insert(chunks.end(), stage.begin(), stage.end());
  }
  return chunks;
}

/// The first layer for which the test answers differently by its real number and by the one that the builder assumes.
template <typename Test>
std::optional<Int> first_mistaken_layer(Reader& c, const Test& test) {
  for (const ChunkLayers& chunk : all_chunks(c)) {
    for (Int index = 0; chunk.first != chunk.even_first && index < chunk.count; ++index) {
      if (test(chunk.first + index) != test(chunk.even_first + index)) {
        return chunk.first + index;
      }
    }
  }
  return std::nullopt;
}

/// The first of Megatron's own flags for an uneven split that is given. Megatron's numbering follows these.
std::optional<Flag> megatron_split(Reader& c) {
  for (const Flag split : k_uneven_split_flags) {
    if (c.is_given(split)) {
      return split;
    }
  }
  return std::nullopt;
}

bool is_split_by(Reader& c, FeatureId feature) {
  return c.is_installed(feature) && !c.on(flag::use_legacy_models) && !megatron_split(c) &&
         !c.on(flag::layerwise_disaggregated_training);
}

/// How many layers get a number beyond the model's last.
Int layers_beyond_the_end(Reader& c) {
  Int beyond = 0;
  for (const ChunkLayers& chunk : all_chunks(c)) {
    beyond += std::max<Int>(chunk.even_first + chunk.count - c[flag::num_layers], 0);
  }
  return beyond;
}

bool logs_loss_of_every_layer(Reader& c) {
  const bool has_balancing_loss = c.on(flag::moe_aux_loss_coeff) &&
                                  c.is_one_of(flag::moe_router_load_balancing_type, {"aux_loss", "seq_aux_loss"}) &&
                                  !c.on(flag::use_global_aux_loss);
  return c.on(flag::num_experts) && (has_balancing_loss || c.has(flag::moe_z_loss_coeff)) &&
         (!c.on(flag::first_k_dense_replace) || c.value(flag::moe_layer_freq) == Value(1));
}

void check_noop_positions(Context& c) {
  const std::optional<Flag> split = megatron_split(c);
  if (!split || !c.is_installed(feature::noop_layers) || uses_dualpipev(c) || c.on(flag::use_legacy_models)) {
    return;
  }
  const std::vector<Int> noop = c.integers(flag::noop_layers);
  const auto is_noop = [&](Int layer) { return std::ranges::binary_search(noop, layer); };
  if (const std::optional<Int> layer = first_mistaken_layer(c, is_noop)) {
    c.report(flag::noop_layers, "with {}, layer {} is built as {} layer", c.spelling(*split), *layer,
             is_noop(*layer) ? "a real" : "a noop")
      .also(*split)
      .help("even out the stages with noop layers alone");
  }
}

void check_dense_positions(Context& c) {
  if (!c.on(flag::first_k_dense_replace) || !c.on(flag::num_experts) || !architecture::is_known_model(c)) {
    return;
  }
  const auto has_experts = [&](Int layer) { return architecture::is_moe_layer(c, layer); };
  if (const std::optional<Int> layer = first_mistaken_layer(c, has_experts)) {
    c.report(flag::first_k_dense_replace, "the stages are uneven, so layer {} is built {} experts", *layer,
             has_experts(*layer) ? "without" : "with")
      .help("keep the dense layers on the first stage with --moe-layer-freq 1, or split evenly and use --noop-layers");
  }
}

void check_loss_slots(Context& c) {
  const bool is_listed = is_split_by(c, feature::num_layer_list);
  if ((is_listed || is_split_by(c, feature::unaligned_pipeline)) && logs_loss_of_every_layer(c) &&
      layers_beyond_the_end(c) > 0) {
    c.report(is_listed ? flag::num_layer_list : k_matrix,
             "this split numbers layers beyond the model's {}, and the balancing loss has no slot for them",
             c[flag::num_layers])
      .help("move layers from the last stages to earlier ones, or split evenly and use --noop-layers");
  }
}

constexpr Step k_noop_steps[] = {
  Rule{
    .name = "noop-layers-with-uneven-split",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "MindSpeed finds the noop layers as if every stage had the same size, so under Megatron's uneven splits it "
           "empties other layers than those listed, or a different number of them.",
    .upstream = "MindSpeed:mindspeed/core/transformer/transformer_block.py:_get_layer_offset",
    .bad = "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 3 --noop-layers 7",
    .good = "--pipeline-model-parallel-size 2 --noop-layers 7",
    .check = check_noop_positions,
  },
  Rule{
    .name = "noop-layers-with-distributed-checkpoint",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_mindspeed,
    .why = "The torch_dist format, which is the default, saves all layers as slices of one tensor. Noop layers leave "
           "holes in it, which its integrity check refuses.",
    .upstream = k_checkpoint,
    .bad = "--noop-layers 7 --save out --save-interval 50",
    .good = "--noop-layers 7 --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::noop_layers) && c.on(flag::noop_layers) && saves_layers_stacked(c)) {
          c.report(flag::noop_layers, "a model with noop layers cannot be saved in the torch_dist format")
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
};

constexpr Rule k_unaligned_checkpoint{
  .name = "unaligned-pipeline-with-distributed-checkpoint",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_mindspeed,
  .why =
    "The torch_dist format, which is the default, saves each layer as a slice of one tensor, under the number "
    "that an even split would give it. Uneven stages leave holes and overlaps, which its integrity check "
    "refuses.",
  .upstream = k_checkpoint,
  .bad =
    "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[5],[3]] --save out "
    "--save-interval 50",
  .good =
    "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[5],[3]] --save out "
    "--save-interval 50 --ckpt-format torch",
  .check =
    [](Context& c) {
      const auto is_misnumbered = [](const ChunkLayers& chunk) { return chunk.first != chunk.even_first; };
      if (is_split_by(c, feature::unaligned_pipeline) && saves_layers_stacked(c) &&
          std::ranges::any_of(all_chunks(c), is_misnumbered)) {
        c.report(k_matrix, "stages of uneven size cannot be saved in the torch_dist format")
          .missing(flag::ckpt_format)
          .fix(flag::ckpt_format, "torch");
      }
    },
};

constexpr Step k_unaligned_steps[] = {
  Rule{
    .name = "unaligned-pipeline-drops-expert-layers",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_mindspeed,
    .why = "A stage of an MoE model takes its layers from a list, starting where an even split would. MindSpeed "
           "patches an offset that Megatron no longer calls, so a larger stage near the end runs off the list.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_decoder_block_spec",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --pipeline-model-parallel-size 2 "
           "--pipeline-num-transformer-layers [[3],[5]]",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --pipeline-model-parallel-size 2 "
            "--pipeline-num-transformer-layers [[5],[3]]",
    .check =
      [](Context& c) {
        if (is_split_by(c, feature::unaligned_pipeline) && c.on(flag::num_experts) && layers_beyond_the_end(c) > 0) {
          c.report(k_matrix, "this MoE model loses {} of the layers that the matrix lists", layers_beyond_the_end(c))
            .help("move layers from the last stages to earlier ones, or split evenly and use --noop-layers");
        }
      },
  },
  Rule{
    .name = "uneven-split-overruns-balancing-loss",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .why = "Each stage numbers its layers from where an even split would start. The router logs its loss under that "
           "number in a table of --num-layers slots, and one beyond it raises an IndexError.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:save_to_aux_losses_tracker",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-aux-loss-coeff 0.01 --pipeline-model-parallel-size 2 "
           "--num-layer-list 3,5",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-aux-loss-coeff 0.01 "
            "--pipeline-model-parallel-size 2 --num-layer-list 5,3",
    .check = check_loss_slots,
  },
  k_unaligned_checkpoint,
  // Before that, MindSpeed-LLM always saves in the torch format.
  variant_of(k_unaligned_checkpoint, {.stacks = k_llm, .since = release::llm(26, 1)}),
};

bool compresses_layers_differently(Reader& c) {
  if (architecture::layer_spec(c) != architecture::Spec::deepseek4) {
    return false;
  }
  std::vector<Int> ratios = c[flag::compress_ratios];
  if (c[flag::num_layers] < ratios.size() && c[flag::num_layers] > 0) {
    ratios.erase(ratios.begin() + c[flag::num_layers].value(), ratios.end());
  }
  // A ratio below 2 compresses nothing.
  return std::ranges::any_of(ratios,
                             [&](Int ratio) { return std::max(ratio, Int(1)) != std::max(ratios.front(), Int(1)); });
}

/// The flag that makes MindSpeed-LLM's layers differ from each other, or misnumbers them, without Megatron's knowing.
std::optional<Flag> cause_of_unlike_layers(Reader& c) {
  if (c.on(flag::noop_layers)) {
    return flag::noop_layers;
  }
  if (c.on(flag::first_k_dense_replace) && architecture::has_moe_layers(c) && architecture::has_dense_layers(c)) {
    return flag::first_k_dense_replace;
  }
  if (const Int interval = c[flag::full_attention_interval]; interval > 1 && interval <= c[flag::num_layers]) {
    return flag::full_attention_interval;
  }
  if (c.on(flag::num_experts) && c[flag::n_hash_layers] >= 1 && c[flag::n_hash_layers] < c[flag::num_layers]) {
    return flag::n_hash_layers;
  }
  if (compresses_layers_differently(c)) {
    return flag::compress_ratios;
  }
  const auto is_misnumbered = [](const ChunkLayers& chunk) { return chunk.first != chunk.even_first; };
  if (is_split_by(c, feature::num_layer_list) && std::ranges::any_of(all_chunks(c), is_misnumbered)) {
    return flag::num_layer_list;
  }
  return std::nullopt;
}

constexpr Step k_block_steps[] = {
  Rule{
    .name = "unlike-layers-with-distributed-checkpoint",
    .moment = Moment::train,
    .during = During::saving,
    .since = release::llm(26, 1),
    .why =
      "MindSpeed-LLM no longer overrides Megatron's default format, torch_dist. That saves all layers as slices of "
      "one tensor, and refuses the holes left by layers that are missing, misnumbered or of another kind.",
    .upstream = k_checkpoint,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 1 --save out --save-interval 50",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 1 --save out --save-interval 50 "
            "--ckpt-format torch",
    .check =
      [](Context& c) {
        if (!architecture::builds_gpt(c) || !saves_layers_stacked(c)) {
          return;
        }
        if (const std::optional<Flag> cause = cause_of_unlike_layers(c)) {
          c.report(*cause, "a model with {} cannot be saved in the torch_dist format", c.spelling(*cause))
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
  Rule{
    .name = "first-k-dense-with-uneven-split",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "MindSpeed-LLM chooses between a dense and an expert layer as if every stage had the same size. With uneven "
           "stages it can build another model than the flags describe, which that model's weights do not fit.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/transformer_block.py:_transformer_block_build_layers",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 3 --moe-layer-freq 1 "
           "--pipeline-model-parallel-size 2 --num-layer-list 2,6",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 3 --moe-layer-freq 1 "
            "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check = check_dense_positions,
  },
};

const Registration k_block(part::transformer_block_numbering, k_block_steps);
const Registration k_noop_layers(part::noop_layers_numbering, k_noop_steps);
const Registration k_unaligned(part::unaligned_pipeline_numbering, k_unaligned_steps);

}  // namespace
}  // namespace trainplan::features::layer_numbering
