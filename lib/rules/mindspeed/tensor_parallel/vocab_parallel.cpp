// An embedding lookup that masks by multiplication, which suits the NPU better than indexed writes.

#include "engine/context.hpp"

namespace trainplan::features::vocab_parallel {
namespace {

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch("megatron.core.tensor_parallel.layers.VocabParallelEmbedding.forward",
                "mindspeed_vocab_parallel_embedding_forward");
      },
  },
};

const Registration k_registration({
  .id = feature::vocab_parallel,
  .is_installed = [](Reader& c) { return c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::vocab_parallel
