// Checks that Megatron has dropped, but that the TransformerConfig of --tp-2d and --unaligned-linear still makes.

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::replaced_config_recompute {
namespace {

using architecture::runs_stock_config_checks;

constexpr std::string_view k_post_init =
  "MindSpeed:mindspeed/core/transformer/transformer_config.py:transformer_config_post_init";

constexpr Step k_steps[] = {
  Rule{
    .name = "older-config-recompute-with-vpp",
    .moment = Moment::config,
    .stacks = k_mindspeed | k_llm,
    .why = "--tp-2d and --unaligned-linear bring an older TransformerConfig. With recompute it divides the layers by "
           "the virtual stages, and does not know that the embedding or the loss can take a layer's slot.",
    .upstream = k_post_init,
    .bad = "--tp-2d --pipeline-model-parallel-size 4 --num-layers 7 "
           "--num-layers-per-virtual-pipeline-stage 1 --account-for-loss-in-pipeline-split "
           "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .good = "--tp-2d --pipeline-model-parallel-size 4 --num-layers 7 "
            "--num-layers-per-virtual-pipeline-stage 1 --account-for-loss-in-pipeline-split",
    .check =
      [](Context& c) {
        constexpr IntFlag k_chunks = flag::virtual_pipeline_model_parallel_size;
        if (c.has(flag::recompute_granularity) && !runs_stock_config_checks(c) && c.has(k_chunks) &&
            c[flag::num_layers] % c[k_chunks] != 0) {
          c.report(flag::num_layers, "with recompute, the {} layers must be a multiple of the {} virtual stages",
                   c[flag::num_layers], c[k_chunks])
            .invalidates(k_chunks);
        }
      },
  },
};

const Registration k_registration(part::replaced_config_recompute, k_steps);

}  // namespace
}  // namespace trainplan::features::replaced_config_recompute
