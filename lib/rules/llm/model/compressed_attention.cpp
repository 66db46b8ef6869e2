// DeepSeek-V4's attention: a window of recent keys, and compressed ones for the rest of the sequence.

#include <algorithm>
#include <vector>

#include "base/limits.hpp"
#include "engine/context.hpp"
#include "rules/llm/model/deepseek4.hpp"

namespace trainplan::features::compressed_attention {
namespace {

using deepseek4::has_layers;

constexpr IntFlag k_table_length = flag::rope_scaling_original_max_position_embeddings;
constexpr std::string_view k_constructor =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/deepseek4/csa.py:DeepSeek4SelfAttention.__init__";
constexpr std::string_view k_forward =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/deepseek4/csa.py:DeepSeek4SelfAttention.forward";

/// The layers, from 0, that look up their ratio. Empty where a layer's number depends on how the pipeline is cut.
std::vector<Int> attending_layers(Reader& c, Int from, Int to) {
  std::vector<Int> layers;
  if (c.on(flag::num_layer_list) || c.has(flag::schedules_method) || c.has(flag::pipeline_num_transformer_layers)) {
    return layers;
  }
  const std::vector<Int> noop = c.integers(flag::noop_layers);
  for (Int layer = from; layer < std::min({to, c[flag::num_layers], Int(limits::k_layers)}); ++layer) {
    if (std::ranges::count(noop, layer) == 0) {
      layers.push_back(layer);
    }
  }
  return layers;
}

void check_sizes_are_given(Context& c) {
  if (!has_layers(c)) {
    return;
  }
  for (const Flag needed : std::initializer_list<Flag>{flag::q_lora_rank, flag::compress_ratios}) {
    if (!c.has(needed)) {
      c.report(flag::spec, "DeepSeek-V4's layers need {}", c.spelling(needed))
        .missing(needed)
        .invalidates(needed)
        .help(fmt::format("add {} with the value from the model's config.json", c.spelling(needed)));
    }
  }
}

void check_ratio_count(Context& c) {
  if (!has_layers(c)) {
    return;
  }
  const Int count = c[flag::compress_ratios].size();
  if (const std::vector<Int> beyond = attending_layers(c, count, c[flag::num_layers]); !beyond.empty()) {
    c.report(flag::compress_ratios, "--compress-ratios has {} entries, but the model needs {}", count,
             beyond.back() + 1)
      .help("give one ratio for each layer, with 0 for a layer that compresses nothing");
  }
}

void check_indexer(Context& c) {
  if (!has_layers(c)) {
    return;
  }
  const std::vector<Int> ratios = c[flag::compress_ratios];
  const auto picks_keys = [&](Int layer) { return ratios[static_cast<std::size_t>(layer.value())] == 4; };
  if (!std::ranges::any_of(attending_layers(c, 0, ratios.size()), picks_keys)) {
    return;
  }
  for (const Flag needed : {flag::enable_dsa_indexer, flag::kv_compress}) {
    if (!c.on(needed)) {
      c.report(flag::compress_ratios, "a layer with a compression ratio of 4 needs {}", c.spelling(needed))
        .missing(needed)
        .fix(needed, true);
    }
  }
}

void check_positions(Context& c) {
  if (!has_layers(c) || !deepseek4::builds_model(c)) {
    return;
  }
  c.require_one_of(flag::spec, flag::position_embedding_type, {"deepseek4"});
  if (!c.has(k_table_length)) {
    c.report(flag::spec, "DeepSeek-V4's layers need {}", c.spelling(k_table_length))
      .missing(k_table_length)
      .fix(k_table_length, c[flag::seq_length]);
  } else if (c[k_table_length] < c[flag::seq_length] && !c.on(flag::no_pad_to_seq_lengths)) {
    c.report(k_table_length, "the rotary table has {} positions, for sequences of {}", c[k_table_length],
             c[flag::seq_length])
      .fix(k_table_length, c[flag::seq_length]);
  }
}

void check_output_groups(Context& c) {
  if (!has_layers(c)) {
    return;
  }
  c.require_at_least(flag::spec, flag::o_groups, 1);
  if (c[flag::o_groups] >= 1) {
    c.require_multiple(flag::o_groups, flag::tensor_model_parallel_size);
    c.require_multiple(flag::num_attention_heads, flag::o_groups);
    c.require_multiple(flag::qk_head_dim, flag::o_groups);
  }
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::apply_rope_fusion},
    .because = "MindSpeed-LLM shows Megatron ordinary rotary positions when the model has prediction layers",
    .apply =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "deepseek4") && c.on(flag::mtp_num_layers) &&
            c[flag::context_parallel_size] == 1) {
          c.set(flag::apply_rope_fusion, c.parsed(flag::apply_rope_fusion));
        }
      },
  },
  Rule{
    .name = "deepseek4-as-legacy-model",
    .moment = Moment::model,
    .why = "The DeepSeek-V4 model exists only in Megatron Core.",
    .upstream = "MindSpeed-LLM:pretrain_deepseek4.py:model_provider",
    .bad = "pretrain_deepseek4.py --use-legacy-models --ckpt-format torch",
    .good = "pretrain_deepseek4.py",
    .check =
      [](Context& c) {
        if (c.on(flag::use_legacy_models) && deepseek4::builds_model(c)) {
          c.report(flag::use_legacy_models, "DeepSeek-V4 has no legacy model").fix_by_removing(flag::use_legacy_models);
        }
      },
  },
  Rule{
    .name = "deepseek4-size-missing",
    .moment = Moment::model,
    .why = "The attention is built from the rank of its queries and its layer's compression ratio. Both default to "
           "None, and no validator asks for them.",
    .upstream = k_constructor,
    .bad = "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec "
           "--multi-latent-attention --use-flash-attn --position-embedding-type deepseek4 "
           "--rope-scaling-original-max-position-embeddings 4096 --q-lora-rank 256",
    .good =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128",
    .check = check_sizes_are_given,
  },
  Rule{
    .name = "compress-ratios-too-few",
    .moment = Moment::model,
    .why = "Each layer looks up its ratio by its own number.",
    .upstream = k_constructor,
    .bad = "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec "
           "--multi-latent-attention --use-flash-attn --position-embedding-type deepseek4 "
           "--rope-scaling-original-max-position-embeddings 4096 --q-lora-rank 256 --compress-ratios 0 0 128",
    .good =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128",
    .check = check_ratio_count,
  },
  Rule{
    .name = "deepseek4-layers-in-gpt-model",
    .moment = Moment::tokenizer,
    .when = "in the first forward pass",
    .why = "These layers pick one of two rotary tables, which only the DeepSeek-V4 model makes.",
    .upstream = k_forward,
    .bad = "pretrain_gpt.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
           "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
           "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128",
    .good =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128",
    .check =
      [](Context& c) {
        if (has_layers(c) && deepseek4::builds_plain_gpt(c)) {
          c.report(flag::spec, "{} builds a GPT model, which cannot run DeepSeek-V4's layers", c.entry())
            .help(std::string(deepseek4::k_how_to_build_model));
        }
      },
  },
  Rule{
    .name = "deepseek4-rotary-table-unusable",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The layers need the rotary tables of --position-embedding-type deepseek4. Those have as many rows as the "
           "original length says, and are not extended for a longer sequence.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/deepseek4/deepseek4_model.py:DeepSeek4Model.forward",
    .upstream_names = "position_embedding_type",
    .bad =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 2048 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128",
    .good =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128",
    .check = check_positions,
  },
  Rule{
    .name = "deepseek4-positions-in-gpt-model",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The parser accepts this kind of position for every script, but the GPT model has no branch for it.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .upstream_names = "position_embedding_type",
    .bad = "pretrain_gpt.py --position-embedding-type deepseek4",
    .good = "pretrain_gpt.py --position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "deepseek4") && !has_layers(c) && deepseek4::builds_plain_gpt(c)) {
          c.report(flag::position_embedding_type, "{} builds a model with no positions at all for {}", c.entry(),
                   c.shown(flag::position_embedding_type))
            .fix(flag::position_embedding_type, "rope");
        }
      },
  },
  Rule{
    .name = "compress-ratio-4-without-indexer",
    .moment = Moment::train,
    .during = During::forward,
    .why = "At a ratio of 4 an indexer picks among the compressed keys, and it needs a compressor of its own to rank "
           "them.",
    .upstream = k_forward,
    .bad =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 4 128 4 128 4 128",
    .good =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 4 128 4 128 4 128 --enable-dsa-indexer --kv-compress",
    .check = check_indexer,
  },
  Rule{
    .name = "deepseek4-output-groups-do-not-divide",
    .moment = Moment::train,
    .during = During::forward,
    .when = "by the first step",
    .why = "The output projection works on groups of heads, and each tensor-parallel rank holds whole groups. Its "
           "weight is reshaped by a head's width over the groups.",
    .upstream = k_forward,
    .bad =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128 --o-groups 3",
    .good =
      "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention "
      "--use-flash-attn --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 "
      "--q-lora-rank 256 --compress-ratios 0 0 128 128 128 128 128 128 --o-groups 4",
    .check = check_output_groups,
  },
};

const Registration k_registration({
  .id = feature::compressed_attention,
  .is_installed = has_layers,
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::compressed_attention
