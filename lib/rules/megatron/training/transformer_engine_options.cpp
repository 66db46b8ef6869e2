// Options that call into Transformer Engine's own package, where it is only a stand-in or cannot be trusted.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/training_run.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::transformer_engine_options {
namespace {

constexpr std::string_view k_loss =
  "Megatron-LM:megatron/core/models/common/language_module/language_module.py:compute_language_model_loss";

bool uses_engine_cross_entropy(Reader& c) {
  return c.on(flag::cross_entropy_loss_fusion) && c.is(flag::cross_entropy_fusion_impl, "te");
}

constexpr Step k_steps[] = {
  Rule{
    .name = "tp-comm-overlap-on-ascend",
    .moment = Moment::tokenizer,
    .stacks = k_ascend,
    .when = "at start-up",
    .why = "The overlap runs on Transformer Engine's user buffers, which MindSpeed's stand-in for that package lacks.",
    .upstream = "Megatron-LM:megatron/training/initialize.py:_initialize_tp_communicators",
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --tp-comm-overlap",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2",
    .check =
      [](Context& c) {
        if (c.on(flag::tp_comm_overlap) && c.on(flag::sequence_parallel)) {
          c.report(flag::tp_comm_overlap, "--tp-comm-overlap needs a part of Transformer Engine that NPUs lack")
            .note("--use-ascend-mc2 and --use-ascend-coc overlap the same communication")
            .fix_by_removing(flag::tp_comm_overlap);
        }
      },
  },
  Rule{
    .name = "precision-aware-optimizer-on-ascend",
    .moment = Moment::train,
    .during = During::optimizer,
    .stacks = k_ascend,
    .why = "The narrow states live in Transformer Engine's FusedAdam, which MindSpeed's stand-in for that package "
           "lacks. Only the optimizer that is offloaded to the host does without it.",
    .upstream = "Megatron-LM:megatron/core/optimizer/optimizer_config.py:OptimizerConfig.__post_init__",
    .bad = "--use-distributed-optimizer --use-precision-aware-optimizer",
    .good = "--use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::use_precision_aware_optimizer) && c.on(flag::use_distributed_optimizer) &&
            !c.on(flag::optimizer_cpu_offload) && training_run::checks_optimizer_config(c)) {
          Finding& finding = c.report(
            flag::use_precision_aware_optimizer,
            "--use-precision-aware-optimizer needs a part of Transformer Engine that NPUs lack");
          finding.fix_by_removing(flag::use_precision_aware_optimizer);
          if (c.has_flag(flag::quant_states)) {
            finding.note("--quant-states and --quant-grads are MindSpeed's way to narrow the optimizer");
          }
        }
      },
  },
  Rule{
    .name = "engine-cross-entropy-on-ascend",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_ascend,
    .why = "The `te` kernel is Transformer Engine's, and MindSpeed's stand-in for that package lacks it.",
    .upstream = k_loss,
    .bad = "--cross-entropy-loss-fusion --cross-entropy-fusion-impl te",
    .good = "--cross-entropy-loss-fusion --cross-entropy-fusion-impl native",
    .check =
      [](Context& c) {
        // MindSpeed-LLM's fine-tuning and its chunked loss may take the logits and compute the loss themselves.
        if (uses_engine_cross_entropy(c) && c.entry() == "pretrain_gpt.py" && architecture::builds_gpt(c) &&
            !c.is(flag::loss_compute_mode, "chunk")) {
          c.report(flag::cross_entropy_fusion_impl,
                   "--cross-entropy-fusion-impl te needs a part of Transformer Engine that NPUs lack")
            .fix_by_removing(flag::cross_entropy_fusion_impl);
        }
      },
  },
  Rule{
    .name = "engine-cross-entropy-unstable",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_megatron,
    .before = release::megatron(0, 18),
    .when = "during training",
    .why = "Megatron-LM 0.18 and later refuse this kernel because it makes training unstable. Older releases run it.",
    .upstream = k_loss,
    .bad = "--cross-entropy-loss-fusion --cross-entropy-fusion-impl te",
    .good = "--cross-entropy-loss-fusion --cross-entropy-fusion-impl native",
    .check =
      [](Context& c) {
        if (uses_engine_cross_entropy(c)) {
          c.report(flag::cross_entropy_fusion_impl, "the loss may diverge with --cross-entropy-fusion-impl te")
            .note("Megatron-LM 0.18 and later refuse this kernel as unstable")
            .fix(flag::cross_entropy_fusion_impl, "native");
        }
      },
  },
  Rule{
    .name = "engine-cross-entropy-refused",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "Transformer Engine's fused kernel makes training unstable, so validation no longer allows it.",
    .upstream = k_validate_args,
    .upstream_names = "cross_entropy_fusion_impl",
    .bad = "--cross-entropy-loss-fusion --cross-entropy-fusion-impl te",
    .good = "--cross-entropy-loss-fusion --cross-entropy-fusion-impl native",
    .check =
      [](Context& c) {
        if (uses_engine_cross_entropy(c)) {
          c.require_one_of(flag::cross_entropy_loss_fusion, flag::cross_entropy_fusion_impl, {"native"});
        }
      },
  },
};

const Registration k_registration(part::transformer_engine_options, k_steps);

}  // namespace
}  // namespace trainplan::features::transformer_engine_options
