// What validation demands of a job that captures CUDA graphs.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::cuda_graphs {
namespace {

constexpr std::string_view k_allocator_variable = "PYTORCH_CUDA_ALLOC_CONF";
constexpr std::string_view k_register_variable = "NCCL_GRAPH_REGISTER";

/// To Megatron-LM 0.16, the graph of a whole iteration serves dynamic batching too, and is then judged otherwise.
bool serves_dynamic_batching(Reader& c) {
  return c.is_since(release::megatron(0, 15)) && !c.is_since(release::megatron(0, 17)) &&
         c.on(flag::inference_dynamic_batching);
}

void check_no_nan_check(Context& c) {
  if (capture::is_whole_iteration(c) && c.on(flag::check_for_nan_in_loss_and_grad) && !serves_dynamic_batching(c)) {
    const Flag scope = capture::scope_flag(c);
    c.report(c.is_given(scope) ? scope : capture::switch_flag(c),
             "a CUDA graph of the whole iteration needs --no-check-for-nan-in-loss-and-grad")
      .missing(flag::check_for_nan_in_loss_and_grad)
      .fix(flag::check_for_nan_in_loss_and_grad, false);
  }
}

void check_inference_block_fp8(Context& c) {
  const bool is_one_graph = c.has_flag(flag::inference_cuda_graph_scope)
                              ? c.is(flag::inference_cuda_graph_scope, "block")
                              : capture::is_local(c) && capture::names(c, "full_iteration_inference");
  if (is_one_graph && c.has(flag::fp8) &&
      !(c.is(flag::transformer_impl, "inference_optimized") && c.is(flag::fp8_recipe, "mxfp8"))) {
    c.report(flag::fp8,
             "one CUDA graph for all of inference takes FP8 only with --transformer-impl "
             "inference_optimized and --fp8-recipe mxfp8")
      .fix_by_removing(flag::fp8);
  }
}

bool captures_expandable_segments(Reader& c) {
  const bool is_any_kind = c.is_since(release::megatron(0, 15)) && !c.is_since(release::megatron(0, 16));
  return (is_any_kind ? capture::is_on(c) : capture::is_by_engine(c)) &&
         contains(c.env(k_allocator_variable).value_or(""), "expandable_segments:True");
}

void check_allocator(Context& c) {
  if (!captures_expandable_segments(c)) {
    return;
  }
  if (!c.is_since(release::megatron(0, 16))) {
    c.report_env(k_allocator_variable, "{} cannot be used with expandable segments", c.shown(capture::switch_flag(c)))
      .help(fmt::format("take expandable_segments:True out of {}", k_allocator_variable));
  } else if (c.env(k_register_variable).value_or("0") != "0") {
    c.report_env(k_register_variable, "{} with expandable segments needs {}=0", c.shown(capture::switch_flag(c)),
                 k_register_variable);
  }
}

void check_delayed_gradients(Context& c) {
  if (!c.on(flag::delay_wgrad_compute) || !c.on(flag::overlap_grad_reduce)) {
    return;
  }
  const bool has_attention = capture::names(c, "attn");
  const bool has_shared_expert = capture::names(c, "moe_router") && c.has(flag::moe_shared_expert_intermediate_size) &&
                                 !c.on(flag::moe_shared_expert_overlap);
  if ((has_attention || has_shared_expert) && !c.on(flag::gradient_accumulation_fusion)) {
    c.report(flag::gradient_accumulation_fusion,
             "--delay-wgrad-compute inside a CUDA graph cannot be used with --no-gradient-accumulation-fusion")
      .fix_by_removing(flag::gradient_accumulation_fusion);
  }
  if (has_attention && c.on(flag::add_qkv_bias)) {
    c.report(flag::delay_wgrad_compute, "--delay-wgrad-compute cannot be used with biases in captured attention")
      .missing(flag::add_bias_linear)
      .fix_by_removing(flag::delay_wgrad_compute);
  }
}

constexpr Rule k_inference_graph_with_fp8{
  .name = "inference-graph-with-fp8",
  .moment = Moment::arguments,
  .since = release::megatron(0, 15),
  .before = release::megatron(0, 17),
  .why = "A single graph for a step of inference cannot hold the scaling that Transformer Engine's FP8 layers do.",
  .upstream = k_validate_args,
  .upstream_names = "fp8",
  .bad = "--cuda-graph-impl local --cuda-graph-scope full_iteration --inference-dynamic-batching --fp8-format e4m3",
  .good = "--cuda-graph-impl local --fp8-format e4m3",
  .check =
    [](Context& c) {
      if (capture::is_whole_iteration(c) && c.on(flag::inference_dynamic_batching) && c.has(flag::fp8)) {
        c.report(flag::fp8, "a CUDA graph of the whole iteration cannot serve dynamic batching in FP8")
          .fix_by_removing(flag::fp8);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "iteration-graph-with-nan-check",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "The check, which is on by default, reads the loss on the host, and a graph cannot wait for the host.",
    .upstream = k_validate_args,
    .upstream_names = "check_for_nan_in_loss_and_grad",
    .bad = "--enable-cuda-graph --cuda-graph-scope full_iteration",
    .good = "--enable-cuda-graph --cuda-graph-scope full_iteration --no-check-for-nan-in-loss-and-grad",
    .check = check_no_nan_check,
  },
  Rule{
    .name = "iteration-graph-with-modules",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "A graph of the whole iteration holds every module, so there are none to choose.",
    .upstream = k_validate_args,
    .upstream_names = "cuda_graph_modules",
    .bad = "--cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad --cuda-graph-modules attn",
    .good = "--cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad",
    .check =
      [](Context& c) {
        if (capture::is_whole_iteration(c) && c.on(flag::cuda_graph_modules)) {
          c.report(capture::scope_flag(c), "a CUDA graph of the whole iteration cannot be narrowed to `{}`",
                   capture::scope(c).front())
            .fix_by_removing(capture::scope_flag(c));
        }
      },
  },
  k_inference_graph_with_fp8,
  variant_of(k_inference_graph_with_fp8,
             {
               .since = release::megatron(0, 17),
               .bad = "--cuda-graph-impl local --cuda-graph-scope full_iteration_inference --fp8-format e4m3",
               .check = check_inference_block_fp8,
             }),
  Rule{
    .name = "inference-graph-count-out-of-range",
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .why = "Local graphs serve inference too, so validation wants a number of them, or -1 for an automatic choice.",
    .upstream = k_validate_args,
    .upstream_names = "inference_dynamic_batching_num_cuda_graphs",
    .bad = "--cuda-graph-impl local --inference-dynamic-batching-num-cuda-graphs 0",
    .good = "--cuda-graph-impl local --inference-dynamic-batching-num-cuda-graphs -1",
    .check =
      [](Context& c) {
        constexpr IntFlag k_count = flag::inference_dynamic_batching_num_cuda_graphs;
        if (capture::is_local(c) && c[k_count] < 1 && c[k_count] != -1) {
          c.report(k_count, "{} must be positive or -1, not {}", c.spelling(k_count), c[k_count])
            .fix_by_removing(k_count);
        }
      },
  },
  Rule{
    .name = "local-graph-with-unpadded-experts",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 18),
    .why = "A graph replays fixed shapes, so for inference the experts' inputs must be padded. Validation asks this of "
           "training jobs too.",
    .upstream = k_validate_args,
    .upstream_names = "moe_pad_experts_for_cuda_graph_inference",
    .bad = "--cuda-graph-impl local --num-experts 8 --disable-bias-linear --expert-model-parallel-size 2",
    .good = "--cuda-graph-impl local --num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 "
            "--moe-pad-experts-for-cuda-graph-inference",
    .check =
      [](Context& c) {
        if (capture::is_local(c) && c[flag::expert_model_parallel_size] > 1 &&
            !(c.is_since(release::megatron(0, 17)) && c.is(flag::transformer_impl, "inference_optimized"))) {
          c.require_on(capture::switch_flag(c), flag::moe_pad_experts_for_cuda_graph_inference);
        }
      },
  },
  Rule{
    .name = "engine-graph-without-engine-rng",
    .moment = Moment::arguments,
    .since = release::megatron(0, 13),
    .before = release::megatron(0, 14),
    .why = "Transformer Engine can capture only its own random state. Later releases turn that on by themselves.",
    .upstream = k_validate_args,
    .upstream_names = "external_cuda_graph",
    .bad = "--external-cuda-graph",
    .good = "--external-cuda-graph --te-rng-tracker",
    .check =
      [](Context& c) {
        if (c.on(flag::external_cuda_graph)) {
          c.require_on(flag::external_cuda_graph, flag::te_rng_tracker);
        }
      },
  },
  Rule{
    .name = "cuda-graph-with-expandable-segments",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "NCCL registers a graph's buffers at fixed addresses, which expandable segments may map anew. From "
           "Megatron-LM 0.16 it is enough to turn that registration off.",
    .upstream = k_validate_args,
    .upstream_names = "te_rng_tracker external_cuda_graph",
    .bad = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True NCCL_GRAPH_REGISTER=1 --external-cuda-graph",
    .good = "--external-cuda-graph",
    .check = check_allocator,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .because = "NCCL cannot register a graph's buffers in expandable segments",
    .apply =
      [](Context& c) {
        if (captures_expandable_segments(c)) {
          c.need_env(k_register_variable, "0");
        }
      },
  },
  Rule{
    .name = "delayed-wgrad-in-graph-unsupported-option",
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .why = "With overlapped reduction, a delayed gradient inside a graph must be added to its buffer by the fused "
           "kernel, which covers weights and no biases.",
    .upstream = k_validate_args,
    .upstream_names = "wgrad_in_graph_scope",
    .bad = "--transformer-impl transformer_engine --delay-wgrad-compute --use-distributed-optimizer "
           "--overlap-grad-reduce --cuda-graph-impl transformer_engine --cuda-graph-scope attn",
    .good = "--transformer-impl transformer_engine --use-distributed-optimizer --overlap-grad-reduce "
            "--cuda-graph-impl transformer_engine --cuda-graph-scope attn",
    .check = check_delayed_gradients,
  },
};

const Registration k_registration({.id = feature::cuda_graphs, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::cuda_graphs
