// --enable-mhc: DeepSeek-V4's residual stream, which is several copies wide and is mixed in every layer.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/llm/model/deepseek4.hpp"
#include "rules/mindspeed/pipeline/chunk_size.hpp"

namespace trainplan::features::hyper_connections {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/mhc_feature.py:validate_args";
constexpr std::string_view k_interleaving =
  "megatron.core.pipeline_parallel.schedules.forward_backward_pipelining_with_interleaving";

void install(Context& c) {
  c.patch("megatron.core.pipeline_parallel.schedules.get_tensor_shapes", "get_tensor_shapes_in_mhc");
  if (c.is_given(flag::num_layers_per_virtual_pipeline_stage)) {
    c.patch(k_interleaving, "forward_backward_pipelining_with_interleaving_in_mhc");
  }
}

void check_interleaving(Context& c) {
  if (c.on(flag::enable_mhc) && deepseek4::builds_model(c) && c.replacement_of(k_interleaving).empty() &&
      !c.on(flag::layerwise_disaggregated_training)) {
    require_chunk_size(c, flag::enable_mhc);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "mhc-without-companions",
    .why = "The validator asks for what DeepSeek-V4's attention needs: latent attention, the flash kernel, and a "
           "context-parallel algorithm that brings a sequence's keys together.",
    .upstream = k_validator,
    .bad = "--enable-mhc",
    .good = "--enable-mhc --multi-latent-attention --use-flash-attn --position-embedding-type rope",
    .check =
      [](Context& c) {
        if (!c.on(flag::enable_mhc)) {
          return;
        }
        c.require_on(flag::enable_mhc, flag::multi_latent_attention);
        c.require_on(flag::enable_mhc, flag::use_flash_attn);
        if (c[flag::context_parallel_size] > 1) {
          c.require_one_of(flag::enable_mhc, flag::context_parallel_algo, {"kvallgather_cp_algo", "ulysses_cp_algo"});
        }
      },
  },
  Rule{
    .name = "fused-mhc-with-other-sizes",
    .why = "The fused kernel is built for four copies of the stream and twenty rounds of normalization.",
    .upstream = k_validator,
    .bad = "--enable-mhc --multi-latent-attention --use-flash-attn --position-embedding-type rope --use-fused-mhc "
           "--hc-mult 2",
    .good = "--enable-mhc --multi-latent-attention --use-flash-attn --position-embedding-type rope --use-fused-mhc",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_mhc) && c.on(flag::use_fused_mhc)) {
          c.require_equal(flag::use_fused_mhc, flag::hc_mult, 4);
          c.require_equal(flag::use_fused_mhc, flag::hc_sinkhorn_iters, 20);
        }
      },
  },
  Rule{
    .name = "mhc-outside-deepseek4",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Only the DeepSeek-V4 model widens the stream, and only its layers mix it. Any other model merely loses its "
           "final norm, and its pipeline stages expect activations of the wrong shape.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/transformer_block.py:_transformer_block_build_layers",
    .upstream_names = "enable_mhc",
    .bad = "pretrain_gpt.py --enable-mhc --multi-latent-attention --use-flash-attn --position-embedding-type rope",
    .good = "pretrain_gpt.py",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_mhc) && c.is_entry_given() && c.program().is_known() && !deepseek4::has_layers(c) &&
            architecture::is_known_model(c)) {
          c.report(flag::enable_mhc, "--enable-mhc needs DeepSeek-V4's layers, and breaks these")
            .fix_by_removing(flag::enable_mhc);
        }
      },
  },
  Rule{
    .name = "mhc-with-virtual-stage-count",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "The interleaved schedule is adapted to the wider stream only under --num-layers-per-virtual-pipeline-stage. "
      "Megatron's own receives into buffers for a single copy.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/mhc_feature.py:register_patches",
    .bad = "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec "
           "--multi-latent-attention --use-flash-attn --position-embedding-type deepseek4 "
           "--rope-scaling-original-max-position-embeddings 4096 --q-lora-rank 256 --compress-ratios 0 0 128 128 128 "
           "128 128 128 --enable-mhc --pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2",
    .good = "pretrain_deepseek4.py --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec "
            "--multi-latent-attention --use-flash-attn --position-embedding-type deepseek4 "
            "--rope-scaling-original-max-position-embeddings 4096 --q-lora-rank 256 --compress-ratios 0 0 128 128 128 "
            "128 128 128 --enable-mhc --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .check = check_interleaving,
  },
};

const Registration k_registration({
  .id = feature::hyper_connections,
  .is_installed = [](Reader& c) { return c.on(flag::enable_mhc); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::hyper_connections
