#pragma once

#include "engine/reader.hpp"
#include "flags/handles.hpp"

/// DeepSeek-V4 has a layer spec and a model class, and a launch chooses the two separately.
namespace trainplan::features::deepseek4 {

inline bool has_layers(Reader& c) {
  return c.on(flag::spec) && c[flag::spec].front() == "mindspeed_llm.tasks.models.spec.deepseek4_spec" &&
         !c.on(flag::use_legacy_models) && !c.has(flag::yaml_cfg);
}

inline bool builds_model(Reader& c) {
  return c.entry() == "pretrain_deepseek4.py" || c.entry() == "inference_deepseek4.py" ||
         (c.program().role == Program::Role::post_training && c.is(flag::stage, "sft") &&
          c.is(flag::prompt_type, "deepseek4") && !c.on(flag::layerwise_disaggregated_training));
}

/// Whether the launch names one of the stack's own scripts, and that builds the ordinary GPT model.
inline bool builds_plain_gpt(Reader& c) {
  return c.is_entry_given() && c.program().is_known() && c.program().model == Program::Model::gpt &&
         !c.on(flag::use_legacy_models) && !builds_model(c);
}

inline constexpr std::string_view k_how_to_build_model =
  "launch pretrain_deepseek4.py or inference_deepseek4.py, or posttrain_gpt.py with --stage sft and --prompt-type "
  "deepseek4";

}  // namespace trainplan::features::deepseek4
