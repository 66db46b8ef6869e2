// Flags that make the stack take the values of other flags from a file.

#include <cstdint>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::argument_files {
namespace {

constexpr std::string_view k_parse_and_validate = "Megatron-LM:megatron/training/arguments.py:parse_and_validate_args";
constexpr std::string_view k_initialize = "Megatron-LM:megatron/training/initialize.py:initialize_megatron";

/// Makes the flags unknown. A flag that the user gave is taken to agree with the file.
void leave_to_file(Context& c, const FlagList& flags, std::string_view file) {
  for (const Flag flag : flags.flags()) {
    // The checkpoint holds the padded vocabulary even on releases that have no flag for it.
    if (!c.is_given(flag) && (c.has_flag(flag) || flag == flag::padded_vocab_size)) {
      c.set(flag, Value::unknown(file));
    }
  }
}

/// From that release of Megatron-LM on.
template <const FlagList& k_flags, std::uint8_t k_minor = 0>
constexpr Rewrite k_from_checkpoint{
  .moment = Moment::pre_validate,
  .since = release::megatron(0, k_minor),
  .sets = k_flags,
  .because = "--use-checkpoint-args takes it from the checkpoint",
  .apply =
    [](Context& c) {
      if (c.on(flag::use_checkpoint_args)) {
        leave_to_file(c, k_flags, "the arguments that are saved in the checkpoint");
      }
    },
};

template <const FlagList& k_flags>
constexpr Rewrite k_from_retro_project{
  .moment = Moment::pre_validate,
  .sets = k_flags,
  .because = "Retro takes it from its project directory",
  .apply =
    [](Context& c) {
      if (c.has(flag::retro_project_dir)) {
        leave_to_file(c, k_flags, "config.json in --retro-project-dir");
      }
    },
};

constexpr FlagList k_shape = {flag::num_layers,
                              flag::hidden_size,
                              flag::ffn_hidden_size,
                              flag::seq_length,
                              flag::num_attention_heads,
                              flag::num_query_groups,
                              flag::group_query_attention,
                              flag::kv_channels,
                              flag::max_position_embeddings,
                              flag::untie_embeddings_and_output_weights};
constexpr FlagList k_positions = {
  flag::position_embedding_type, flag::add_position_embedding, flag::use_rotary_position_embeddings, flag::rotary_base,
  flag::rotary_percent,          flag::rotary_interleaved};
constexpr FlagList k_layers = {flag::add_bias_linear,
                               flag::add_qkv_bias,
                               flag::squared_relu,
                               flag::swiglu,
                               flag::apply_layernorm_1p,
                               flag::normalization,
                               flag::apply_query_key_layer_scaling,
                               flag::attention_dropout,
                               flag::hidden_dropout,
                               flag::spec};
constexpr FlagList k_experts = {flag::num_experts,
                                flag::moe_layer_freq,
                                flag::moe_ffn_hidden_size,
                                flag::moe_router_topk,
                                flag::moe_token_dispatcher_type,
                                flag::moe_router_pre_softmax,
                                flag::moe_grouped_gemm,
                                flag::moe_shared_expert_intermediate_size};
constexpr FlagList k_hybrid = {flag::hybrid_override_pattern, flag::hybrid_attention_ratio, flag::hybrid_mlp_ratio,
                               flag::mamba_state_dim,         flag::mamba_head_dim,         flag::mamba_num_groups,
                               flag::is_hybrid_model};
constexpr FlagList k_mamba_heads = {flag::mamba_num_heads};
constexpr FlagList k_router = {flag::moe_router_score_function, flag::moe_router_enable_expert_bias,
                               flag::moe_router_topk_scaling_factor, flag::moe_latent_size};
constexpr FlagList k_pattern = {flag::hybrid_layer_pattern, flag::mtp_hybrid_override_pattern, flag::mtp_num_layers,
                                flag::mtp_use_repeated_layer};
constexpr FlagList k_grouped_weights = {flag::moe_single_grouped_weight, flag::moe_single_grouped_bias};
constexpr FlagList k_tokenizer = {flag::tokenizer_type, flag::tokenizer_model, flag::tiktoken_pattern,
                                  flag::padded_vocab_size};
constexpr FlagList k_parallel = {flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size,
                                 flag::expert_model_parallel_size, flag::num_layers_per_virtual_pipeline_stage};
constexpr FlagList k_retro_run = {
  flag::eval_interval, flag::eval_iters, flag::global_batch_size, flag::max_position_embeddings,
  flag::seed,          flag::seq_length, flag::train_samples};
constexpr FlagList k_retro_data = {flag::data_cache_path, flag::data_path,      flag::merge_file,
                                   flag::tokenizer_model, flag::tokenizer_type, flag::vocab_file};

void check_heterogeneous_model(Context& c) {
  const Flag config = c.has(flag::heterogeneous_layers_config_path) ? flag::heterogeneous_layers_config_path
                                                                    : flag::heterogeneous_layers_config_encoded_json;
  if (!c.has(config)) {
    return;
  }
  std::vector<Edit> edits;
  std::vector<std::string> needs;
  const auto expect = [&](Flag flag, const Value& wanted) {
    if (c.value(flag) != wanted) {
      edits.emplace_back(flag, wanted);
      const bool is_switch = wanted.type() == Value::Type::boolean;
      needs.push_back(std::string(c.spelling(flag)) + (is_switch ? "" : " " + wanted.to_string()));
    }
  };
  for (const Flag flag :
       {flag::swiglu, flag::group_query_attention, flag::use_rope_scaling, flag::use_rotary_position_embeddings}) {
    expect(flag, true);
  }
  expect(flag::normalization, "RMSNorm");
  expect(flag::position_embedding_type, "rope");
  expect(flag::rotary_percent, 1.0);
  if (!edits.empty()) {
    c.report(config, "{} needs {}", c.spelling(config), join_prose(needs, "and"))
      .missing(edits.front().flag)
      .fix(edits);
  }
}

constexpr Rule k_args_without_load{
  .name = "checkpoint-args-without-load",
  .moment = Moment::pre_validate,
  .before = release::megatron(0, 18),
  .why = "The arguments are read from the checkpoint that --load names.",
  .upstream = k_initialize,
  .bad = "--use-checkpoint-args",
  .good = "--load ckpt",
  .check =
    [](Context& c) {
      const bool has_other = c.is_since(release::megatron(0, 16)) && c.has(flag::pretrained_checkpoint);
      if (c.on(flag::use_checkpoint_args) && !c.has(flag::load) && !has_other) {
        c.require_on(flag::use_checkpoint_args, flag::load);
      }
    },
};

constexpr Rule k_args_with_local_checkpoints{
  .name = "checkpoint-args-with-local-checkpoints",
  .moment = Moment::pre_validate,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 18),
  .why = "Local checkpoints can be found only after the job has started, and the arguments are needed before that.",
  .upstream = k_initialize,
  .bad = "--use-checkpoint-args --load ckpt --non-persistent-ckpt-type local --non-persistent-local-ckpt-dir /scratch",
  .good = "--use-checkpoint-args --load ckpt",
  .check =
    [](Context& c) {
      if (c.on(flag::use_checkpoint_args) && c.is(flag::non_persistent_ckpt_type, "local")) {
        c.report(flag::use_checkpoint_args,
                 "--use-checkpoint-args cannot be used with --non-persistent-ckpt-type local");
      }
    },
};

constexpr Rule k_conversion_incomplete{
  .name = "checkpoint-conversion-incomplete",
  .moment = Moment::pre_validate,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 18),
  .why = "A conversion reads the checkpoint of --load and writes it under --ckpt-convert-save.",
  .upstream = k_initialize,
  .bad = "--ckpt-convert-format torch --load ckpt",
  .good = "--ckpt-convert-format torch --load ckpt --ckpt-convert-save converted",
  .check =
    [](Context& c) {
      if (!c.has(flag::ckpt_convert_format)) {
        return;
      }
      for (const Flag path : {flag::load, flag::ckpt_convert_save}) {
        if (!c.has(path)) {
          c.require_on(flag::ckpt_convert_format, path);
        }
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "yaml-cfg-replaces-flags",
    .severity = Severity::warning,
    .moment = Moment::parse,
    .why = "Megatron throws the parsed command line away and takes every value from the file, which has a format of "
           "its own.",
    .upstream = "Megatron-LM:megatron/training/arguments.py:parse_args",
    .bad = "--yaml-cfg gpt.yaml",
    .good = "--num-layers 8",
    .check =
      [](Context& c) {
        if (c.has(flag::yaml_cfg)) {
          c.report(flag::yaml_cfg, "--yaml-cfg makes the stack ignore every other flag")
            .note("trainplan does not read that file, so nothing else about this job has been checked");
        }
      },
  },
  Rule{
    .name = "yaml-cfg-with-legacy-models",
    .moment = Moment::parse,
    .before = release::megatron(0, 18),
    .why = "The YAML format describes only Megatron Core's models.",
    .upstream = "Megatron-LM:megatron/training/arguments.py:parse_args",
    .bad = "--yaml-cfg gpt.yaml --use-legacy-models",
    .good = "--yaml-cfg gpt.yaml",
    .check =
      [](Context& c) {
        if (c.has(flag::yaml_cfg)) {
          c.require_off(flag::yaml_cfg, flag::use_legacy_models);
        }
      },
  },
  k_args_without_load,
  variant_of(k_args_without_load, {.since = release::megatron(0, 18), .upstream = k_parse_and_validate}),
  k_args_with_local_checkpoints,
  variant_of(k_args_with_local_checkpoints,
             {.stacks = k_megatron | k_mindspeed, .since = release::megatron(0, 18), .upstream = k_parse_and_validate}),
  k_conversion_incomplete,
  variant_of(k_conversion_incomplete, {.stacks = k_megatron | k_mindspeed,
                                       .since = release::megatron(0, 18),
                                       .upstream = k_validate_args,
                                       .upstream_names = "ckpt_convert_format"}),
  Rewrite{
    .moment = Moment::pre_validate,
    .stacks = k_megatron | k_mindspeed,
    .sets = {flag::exit_on_missing_checkpoint},
    .because = "there is a checkpoint to convert",
    .apply =
      [](Context& c) {
        if (c.has(flag::ckpt_convert_format)) {
          c.set(flag::exit_on_missing_checkpoint, true);
        }
      },
  },
  k_from_checkpoint<k_shape>,
  k_from_checkpoint<k_positions>,
  k_from_checkpoint<k_layers>,
  k_from_checkpoint<k_experts>,
  k_from_checkpoint<k_hybrid>,
  k_from_checkpoint<k_tokenizer>,
  k_from_checkpoint<k_mamba_heads, 13>,
  k_from_checkpoint<k_router, 16>,
  k_from_checkpoint<k_pattern, 17>,
  k_from_checkpoint<k_grouped_weights, 18>,
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = k_parallel,
    .because = "--use-mp-args-from-checkpoint-args takes it from the checkpoint",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_mp_args_from_checkpoint_args) && c.on(flag::use_checkpoint_args)) {
          leave_to_file(c, k_parallel, "the arguments that are saved in the checkpoint");
        }
      },
  },
  k_from_retro_project<k_retro_run>,
  k_from_retro_project<k_retro_data>,
  Rule{
    .name = "heterogeneous-layers-not-llama",
    .moment = Moment::arguments,
    .why = "A heterogeneous config describes a pruned Llama 3, and Megatron insists that the flags describe one too.",
    .upstream = "Megatron-LM:megatron/training/arguments.py:validate_model_config_args_from_heterogeneous_config",
    .bad = "--heterogeneous-layers-config-path config.json",
    .good = "--heterogeneous-layers-config-path config.json --swiglu --group-query-attention --num-query-groups 8 "
            "--use-rope-scaling --use-rotary-position-embeddings --position-embedding-type rope --normalization "
            "RMSNorm --transformer-impl transformer_engine --use-flash-attn",
    .check = check_heterogeneous_model,
  },
};

const Registration k_registration({.id = feature::argument_files, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::argument_files
