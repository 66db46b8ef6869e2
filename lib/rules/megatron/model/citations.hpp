#pragma once

#include <string_view>

#include "engine/feature.hpp"
#include "rules/variant.hpp"

/// Code that many rules about the model cite, and where later releases keep it.
namespace trainplan::features::cited {

inline constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

inline constexpr std::string_view k_from_args =
  "Megatron-LM:megatron/training/arguments.py:core_transformer_config_from_args";
inline constexpr Release k_from_args_moved = release::megatron(0, 18);

/// The sequel of a rule that cites k_from_args and ends at k_from_args_moved.
constexpr Rule in_argument_utils(const Rule& rule) {
  return variant_of(rule, {
                            .stacks = rule.stacks,
                            .since = k_from_args_moved,
                            .upstream = "Megatron-LM:megatron/training/argument_utils.py:"
                                        "core_transformer_config_from_args",
                            .upstream_names = rule.upstream_names,
                          });
}

inline constexpr std::string_view k_provider = "Megatron-LM:pretrain_gpt.py:model_provider";
inline constexpr std::string_view k_builder = "Megatron-LM:gpt_builders.py:gpt_builder";
inline constexpr Release k_provider_moved = release::megatron(0, 15);
inline constexpr Release k_builder_moved = release::megatron(0, 19);

/// The two sequels of a rule that cites k_provider and ends at k_provider_moved.
constexpr Rule in_builder(const Rule& rule) {
  return variant_of(
    rule, {.stacks = rule.stacks, .since = k_provider_moved, .before = k_builder_moved, .upstream = k_builder});
}

constexpr Rule in_model_config(const Rule& rule) {
  return variant_of(rule, {
                            .stacks = rule.stacks,
                            .since = k_builder_moved,
                            .upstream = "Megatron-LM:megatron/training/argument_utils.py:gpt_config_from_args",
                          });
}

}  // namespace trainplan::features::cited
