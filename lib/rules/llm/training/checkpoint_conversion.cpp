// --enable-hf2mg-convert and --enable-mg2hf-convert: a job that loads or saves Hugging Face weights itself.

#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::checkpoint_conversion {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/convert_checkpoint/convert_checkpoint.py:validate_args";

constexpr std::string_view k_converter =
  "MindSpeed-LLM:mindspeed_llm/training/initialize.py:initialize_megatron_wrapper";

bool converts_at_start(Reader& c) {
  // Some of these names are not in every release, whose parser then refuses them.
  return c.is_one_of(flag::model_type_hf,
                     {"llama2", "qwen3", "qwen3-moe", "qwen3-next", "deepseek2-lite", "deepseek3", "deepseek32",
                      "glm45-moe", "glm45", "glm45-air", "bailing_mini", "seed-oss", "magistral", "mamba2"});
}

constexpr Rule k_without_folder{
  .name = "conversion-without-folder",
  .since = release::llm(26, 0),
  .why = "Hugging Face weights are read from the folder in --load, and written from the checkpoints in --save.",
  .upstream = k_validator,
  .bad = "--enable-hf2mg-convert",
  .good = "--enable-hf2mg-convert --load qwen3 --ckpt-format torch",
  .check =
    [](Context& c) {
      if (c.on(flag::enable_hf2mg_convert)) {
        c.require_on(flag::enable_hf2mg_convert, flag::load);
      }
      if (c.on(flag::enable_mg2hf_convert)) {
        c.require_on(flag::enable_mg2hf_convert, flag::save);
      }
    },
};

/// 2.3 has no validator, and trips over the missing path when it comes to convert.
constexpr Rule unvalidated_folder_rule() {
  Rule rule = variant_of(k_without_folder, {
                                             .before = release::llm(26, 0),
                                             .when = "before the model is built",
                                             .why = "Hugging Face weights are read from the folder in --load.",
                                             .upstream = k_converter,
                                           });
  rule.moment = Moment::tokenizer;
  return rule;
}

constexpr Step k_steps[] = {
  Rule{
    .name = "conversion-with-distributed-checkpoint",
    .since = release::llm(26, 1),
    .why = "The converter writes the per-rank torch format. Megatron's default format is torch_dist, which earlier "
           "releases of MindSpeed-LLM overwrote.",
    .upstream = k_validator,
    .bad = "--enable-hf2mg-convert --load qwen3",
    .good = "--enable-hf2mg-convert --load qwen3 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_hf2mg_convert) && c.is(flag::ckpt_format, "torch_dist")) {
          c.require_one_of(flag::enable_hf2mg_convert, flag::ckpt_format, {"torch"});
        }
      },
  },
  k_without_folder,
  unvalidated_folder_rule(),
  Rule{
    .name = "conversion-to-hf-with-lora",
    .since = release::llm(26, 0),
    .why = "The converter that runs at each save does not know adapters. Merge them with the conversion tool after "
           "training.",
    .upstream = k_validator,
    .bad = "--enable-mg2hf-convert --save out --save-interval 50 --lora-target-modules linear_qkv",
    .good = "--save out --save-interval 50 --lora-target-modules linear_qkv",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_mg2hf_convert)) {
          c.require_off(flag::enable_mg2hf_convert, flag::lora_target_modules);
        }
      },
  },
  Rewrite{
    .sets = {flag::hf_cfg_dir},
    .because = "the loaded model's config and tokenizer are copied beside the converted weights",
    .apply =
      [](Context& c) {
        if (c.on(flag::enable_hf2mg_convert) && c.on(flag::enable_mg2hf_convert) && !c.on(flag::hf_cfg_dir)) {
          c.set(flag::hf_cfg_dir, c.value(flag::load));
        }
      },
  },
  Rule{
    .name = "conversion-model-type-unsupported",
    .moment = Moment::tokenizer,
    .when = "before the model is built",
    .why = "The parser accepts every type that the conversion tool knows, but a job can convert only some of them "
           "while it starts.",
    .upstream = k_converter,
    .bad = "--enable-hf2mg-convert --load mixtral --model-type-hf mixtral",
    .good = "--enable-hf2mg-convert --load qwen3 --model-type-hf qwen3 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_hf2mg_convert) && c.has(flag::model_type_hf) && !converts_at_start(c)) {
          c.report(flag::model_type_hf, "--enable-hf2mg-convert cannot convert a {} model", c[flag::model_type_hf])
            .also(flag::enable_hf2mg_convert)
            .help("convert the weights beforehand, and point --load at the result");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::checkpoint_conversion,
  .flag_group = "checkpoint",
  .is_installed = always,
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::checkpoint_conversion
