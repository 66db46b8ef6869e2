// Qwen3-Next: linear attention between full attention layers, and its global load-balancing loss.

#include <algorithm>

#include "base/limits.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/basic/early_parse.hpp"

namespace trainplan::features::qwen3_next_attention {
namespace {

constexpr std::string_view k_installer =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/qwen3_next_attention/qwen3_next_feature.py:"
  "register_patches";
constexpr std::string_view k_linear_attention =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/qwen3_next_gated_deltanet_attention.py:__init__";

constexpr PatchRow k_global_loss[] = {
  {"megatron.core.transformer.moe.router.TopKRouter.forward", "global_aux_loss_topk_router_forward"},
  {"megatron.core.transformer.moe.router.TopKRouter.aux_loss_load_balancing", "global_aux_loss_load_balancing"},
  {"megatron.core.pipeline_parallel.schedules.forward_step", "global_aux_loss_forward_step"},
};

constexpr Flag k_moe_overlaps[] = {flag::moe_alltoall_overlap_comm, flag::moe_allgather_overlap_comm,
                                   flag::moe_fb_overlap};

void patch(Context& c) {
  c.patch("megatron.core.transformer.attention.SelfAttention.__init__", "self_attention_init");
  if (c.on(flag::use_global_aux_loss)) {
    c.patch(k_global_loss);
  }
}

void check_single_stage(Context& c) {
  if (!c.on(flag::use_global_aux_loss)) {
    return;
  }
  constexpr IntFlag k_stages = flag::pipeline_model_parallel_size;
  if (c.is_given(k_stages)) {
    if (is_joined_to_value(c, k_stages) && c[k_stages] == 1) {
      c.report(k_stages, "--use-global-aux-loss needs a blank after --pipeline-model-parallel-size, not an equals sign")
        .help("write --pipeline-model-parallel-size 1");
    }
    c.require_equal(flag::use_global_aux_loss, k_stages, 1);
    return;
  }
  c.report(flag::use_global_aux_loss, "--use-global-aux-loss needs --pipeline-model-parallel-size 1 to be written out")
    .note("the check runs before Megatron's defaults exist, and dies with an AttributeError")
    .missing(flag::pipeline_model_parallel_size)
    .fix(flag::pipeline_model_parallel_size, 1);
}

/// Every layer whose number is no multiple of the interval is linear, so the first is unless the interval is 1.
bool has_linear_layers(Reader& c) {
  const Int interval = c[flag::full_attention_interval];
  return (interval > 1 || interval < -1) && !c.on(flag::use_legacy_models);
}

void check_linear_sizes(Context& c) {
  if (!has_linear_layers(c)) {
    return;
  }
  for (const IntFlag size : {flag::linear_num_key_heads, flag::linear_key_head_dim, flag::linear_num_value_heads,
                             flag::linear_value_head_dim}) {
    c.require_at_least(flag::full_attention_interval, size, 1);
  }
}

/// The flag that gives the model a layer of Qwen3-Next's full attention. The interval does so under any spec.
std::optional<Flag> source_of_full_layers(Reader& c) {
  if (!c.on(flag::full_attention_interval)) {
    return architecture::layer_spec(c) == architecture::Spec::qwen3_next ? std::optional<Flag>(flag::spec)
                                                                         : std::nullopt;
  }
  const std::vector<Int> noop = c.integers(flag::noop_layers);
  const Int layers = architecture::builds_gpt(c) ? std::min(c[flag::num_layers], Int(limits::k_layers)) : Int(0);
  for (Int layer = 0; layer < layers; ++layer) {
    if ((layer + 1) % c[flag::full_attention_interval] == 0 && std::ranges::count(noop, layer) == 0) {
      return flag::full_attention_interval;
    }
  }
  return std::nullopt;
}

constexpr Step k_steps[] = {
  Patches{.apply = patch},
  // From 26.1 the global loss never starts, because its patch of the router collides with the one that every job has.
  Rule{
    .name = "global-aux-loss-with-pipeline",
    .moment = Moment::patch,
    .since = release::llm(26, 0),
    .before = release::llm(26, 1),
    .why = "The loss is computed from the router scores of all layers together, so one rank must hold them all.",
    .upstream = k_installer,
    .bad = "--use-global-aux-loss --pipeline-model-parallel-size 2",
    .good = "--use-global-aux-loss --pipeline-model-parallel-size 1",
    .check = check_single_stage,
  },
  Rule{
    .name = "global-aux-loss-with-moe-overlap",
    .moment = Moment::patch,
    .since = release::llm(26, 0),
    .before = release::llm(26, 1),
    .why =
      "The overlapped MoE layers run their own backward pass, which a loss added at the end of the model bypasses.",
    .upstream = k_installer,
    .bad = "--use-global-aux-loss --pipeline-model-parallel-size 1 --moe-alltoall-overlap-comm",
    .good = "--use-global-aux-loss --pipeline-model-parallel-size 1",
    .check =
      [](Context& c) {
        if (c.on(flag::use_global_aux_loss)) {
          for (const Flag overlap : k_moe_overlaps) {
            c.require_off(flag::use_global_aux_loss, overlap);
          }
        }
      },
  },
  Rule{
    .name = "linear-attention-with-tp-or-cp",
    .moment = Moment::model,
    .since = release::llm(26, 0),
    .why = "The gated delta-net layer keeps all its heads and the whole sequence on one device.",
    .upstream = k_linear_attention,
    .bad = "--full-attention-interval 4 --tensor-model-parallel-size 2",
    .good = "--full-attention-interval 4 --linear-num-key-heads 8 --linear-key-head-dim 64 --linear-num-value-heads 16 "
            "--linear-value-head-dim 64 --no-enable-linear-qkv --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (has_linear_layers(c)) {
          c.require_equal(flag::full_attention_interval, flag::tensor_model_parallel_size, 1);
          c.require_equal(flag::full_attention_interval, flag::context_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "qwen3-next-with-fused-qkv",
    .moment = Moment::model,
    .why = "Qwen3-Next's full attention has three separate projections, and its spec names no module for the fused "
           "one. Building that all the same is an AttributeError.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/attention.py:self_attention_init",
    .bad = "--full-attention-interval 1",
    .good = "--full-attention-interval 1 --no-enable-linear-qkv --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (const std::optional<Flag> source = source_of_full_layers(c)) {
          c.require_on(*source, flag::no_enable_linear_qkv);
        }
      },
  },
  Rule{
    .name = "linear-attention-size-missing",
    .moment = Moment::train,
    .during = During::forward,
    .when = "by the first step",
    .why = "The four sizes of the linear attention layers default to 0, and no validator asks for them.",
    .upstream = k_linear_attention,
    .bad = "--full-attention-interval 4",
    .good = "--full-attention-interval 4 --linear-num-key-heads 8 --linear-key-head-dim 64 --linear-num-value-heads 16 "
            "--linear-value-head-dim 64 --no-enable-linear-qkv --num-experts 8 --disable-bias-linear",
    .check = check_linear_sizes,
  },
};

const Registration k_registration({.id = feature::qwen3_next_attention, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::qwen3_next_attention
