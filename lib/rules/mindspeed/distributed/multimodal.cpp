// MindSpeed's features for multimodal models: --dist-train and the LLaVA patch.

#include "engine/context.hpp"
#include "engine/resolution.hpp"

namespace trainplan::features::multimodal {
namespace {

// Its patches name their targets through `megatron.core.mpu`, as no other feature does, so they cannot collide.
constexpr Step k_dist_train_steps[] = {
  Rule{
    .name = "dist-train-without-mindspeed-mm",
    .why = "The feature gives each sub-model a layout of its own, read from the --mm-model file. Only MindSpeed-MM's "
           "entry scripts have that flag.",
    .upstream = "MindSpeed:mindspeed/features_manager/dist_train/dist_train_feature.py:validate_args",
    .bad = "--dist-train",
    .good = "pretrain_vlm.py --dist-train",
    .check =
      [](Context& c) {
        if (c.on(flag::dist_train) && !c.resolution().job->entry.may_add_flags) {
          c.report(flag::dist_train, "--dist-train works only with an entry script of MindSpeed-MM")
            .fix_by_removing(flag::dist_train);
        }
      },
  },
};

const Registration k_dist_train({
  .id = feature::dist_train,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::dist_train); },
  .steps = k_dist_train_steps,
});

const Registration k_llava({.id = feature::llava_multimodal, .is_installed = always});

}  // namespace
}  // namespace trainplan::features::multimodal
