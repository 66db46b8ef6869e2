#pragma once

#include <string_view>

#include "check/tools/tool_rule.hpp"

/// What the three converters have in common.
namespace trainplan::converter {

inline constexpr std::string_view k_tp = "--target-tensor-parallel-size";
inline constexpr std::string_view k_pp = "--target-pipeline-parallel-size";
inline constexpr std::string_view k_ep = "--target-expert-parallel-size";
inline constexpr std::string_view k_expert_tp = "--expert-tensor-parallel-size";
inline constexpr std::string_view k_chunk = "--num-layers-per-virtual-pipeline-stage";
inline constexpr std::string_view k_list = "--num-layer-list";
inline constexpr std::string_view k_noop = "--noop-layers";
inline constexpr std::string_view k_schedule = "--schedules-method";
inline constexpr std::string_view k_extend_ep = "--moe-tp-extend-ep";
inline constexpr std::string_view k_mtp = "--mtp-num-layers";

/// Whether it writes a checkpoint that a job can load, as against Hugging Face's files.
bool writes_checkpoint(const ToolReader& c);
/// Whether it starts from Hugging Face's files.
bool reads_hugging_face(const ToolReader& c);
/// convert_ckpt_v2.py hands a few families to classes of their own, which have other checks and read other flags.
bool has_class_of_its_own(const ToolReader& c);

}  // namespace trainplan::converter
