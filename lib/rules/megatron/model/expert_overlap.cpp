// Hiding the experts' all-to-all exchange behind other computation.

#include "engine/context.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/routing.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::expert_overlap {
namespace {

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

constexpr Flag k_switch = flag::overlap_moe_expert_parallel_comm;
constexpr Flag k_delay = flag::delay_wgrad_compute;

void check_parallelism(Context& c) {
  if (!c.on(k_switch)) {
    return;
  }
  c.require_at_least(k_switch, flag::expert_model_parallel_size, 2);
  c.require_one_of(k_switch, flag::moe_token_dispatcher_type, {"alltoall", "flex"});
  if (c[flag::pipeline_model_parallel_size] > 1 && !c.has(flag::virtual_pipeline_model_parallel_size)) {
    c.report(k_switch, "{} needs virtual pipeline stages with {}", c.spelling(k_switch),
             c.shown(flag::pipeline_model_parallel_size))
      .missing(flag::num_virtual_stages_per_pipeline_rank)
      .fix(flag::num_virtual_stages_per_pipeline_rank, 2)
      .fix_by_removing(k_switch);
  }
}

void check_recomputation(Context& c) {
  if (!c.on(k_switch)) {
    return;
  }
  const bool is_full = c.is(flag::recompute_granularity, "full");
  if (is_full || c.has(flag::recompute_method) || c.has(flag::recompute_num_layers)) {
    const Flag setting = c.has(flag::recompute_method) ? Flag(flag::recompute_method)
                                                       : Flag(flag::recompute_num_layers);
    const Flag cause = is_full ? Flag(flag::recompute_granularity) : setting;
    std::vector<Edit> removals{Edit(flag::recompute_method, Value()), Edit(flag::recompute_num_layers, Value())};
    if (is_full) {
      removals.emplace_back(flag::recompute_granularity, Value());
    }
    c.report(cause, "{} cannot be used with {}", c.spelling(k_switch), c.shown(cause))
      .fix_by_removing(k_switch)
      .fix(removals);
  } else if (c.is_since(release::megatron(0, 17))) {
    if (c.on(flag::moe_layer_recompute)) {
      c.require_off(k_switch, flag::moe_layer_recompute);
    } else if (c.includes(flag::recompute_modules, "moe")) {
      c.report(flag::recompute_modules, "{} cannot be used with moe in --recompute-modules", c.spelling(k_switch))
        .fix_by_removing(k_switch);
    }
  }
}

void check_mtp(Context& c) {
  if (!c.on(k_switch) || !c.has(flag::mtp_num_layers)) {
    return;
  }
  const Int layers = c[flag::mtp_num_layers];
  if (layers != 1 && !(layers == 0 && c.is_since(release::megatron(0, 19)))) {
    c.report(flag::mtp_num_layers, "{} needs --mtp-num-layers to be 1 or absent, not {}", c.spelling(k_switch), layers)
      .fix_by_removing(layers == 0 ? Flag(flag::mtp_num_layers) : k_switch)
      .fix(flag::mtp_num_layers, 1);
  } else if (c.is_since(release::megatron(0, 16)) && !c.is_since(release::megatron(0, 18)) &&
             c[flag::pipeline_model_parallel_size] == 1) {
    c.report(k_switch, "{} needs pipeline parallelism in a model with an MTP layer", c.spelling(k_switch))
      .missing(flag::pipeline_model_parallel_size)
      .fix_by_removing(k_switch);
  }
}

void check_graphs(Context& c) {
  if (!c.on(k_switch)) {
    return;
  }
  if (capture::is_by_engine(c)) {
    for (const std::string_view part : {"moe", "mlp"}) {
      if (capture::names(c, part)) {
        const Flag scope = capture::scope_flag(c);
        c.report(scope, "{} cannot be used with {} in {}", c.spelling(k_switch), part, c.spelling(scope))
          .fix_by_removing(k_switch);
        return;
      }
    }
  } else if (!c.is_since(release::megatron(0, 18)) && capture::is_local(c)) {
    c.require_off(k_switch, capture::switch_flag(c));
  }
}

void check_delay(Context& c) {
  if (!c.on(k_delay)) {
    return;
  }
  c.require_one_of(k_delay, flag::transformer_impl, {"transformer_engine"});
  c.require_off(k_delay, flag::moe_use_legacy_grouped_gemm);
  if (c.has_flag(k_switch)) {
    c.require_on(k_delay, k_switch);
  } else {
    c.require_off(k_delay, flag::overlap_grad_reduce);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "expert-overlap-without-exchange",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "One microbatch's all-to-all exchange runs beside another's computation. So there must be such an exchange, "
           "and a pipeline must use the interleaved schedule.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--overlap-moe-expert-parallel-comm",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm",
    .check = check_parallelism,
  },
  Rule{
    .name = "expert-overlap-with-recomputation",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "The overlap schedules the parts of a layer one by one, so it cannot run a whole layer or MoE block again.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --recompute-granularity full "
           "--recompute-method uniform --recompute-num-layers 1",
    .good =
      "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
      "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --recompute-granularity selective",
    .check = check_recomputation,
  },
  Rule{
    .name = "expert-overlap-in-fp32",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "The overlap's schedule is written only for models in bf16 or fp16.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm without --bf16",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && !c.on(flag::fp16)) {
          c.require_on(k_switch, flag::bf16);
        }
      },
  },
  Rule{
    .name = "expert-overlap-with-shared-expert-overlap",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "Both want to decide what runs during the exchange.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm "
           "--moe-shared-expert-intermediate-size 1024 --moe-shared-expert-overlap",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm "
            "--moe-shared-expert-intermediate-size 1024",
    .check = excludes<k_switch, flag::moe_shared_expert_overlap>,
  },
  Rule{
    .name = "expert-overlap-with-mtp",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "The overlap's schedule has a place for one MTP layer. In 0.16 and 0.17 only the pipelined schedule has.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --position-embedding-type rope "
           "--mtp-num-layers 2",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm",
    .check = check_mtp,
  },
  Rule{
    .name = "expert-overlap-with-cuda-graphs",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "A graph replays its part of a layer as one piece, and the overlap must get between the parts of the MLP.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --moe-layer-freq 2 "
           "--cuda-graph-impl transformer_engine --cuda-graph-scope mlp",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --cuda-graph-impl "
            "transformer_engine --cuda-graph-scope attn",
    .check = check_graphs,
  },
  Rule{
    .name = "expert-overlap-with-offloaded-nccl-buffers",
    .moment = Moment::config,
    .since = release::megatron(0, 19),
    .why = "The experts' input is NCCL EP's own buffer, which offloading would free while the overlap still uses it.",
    .upstream = k_post_init,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type flex --moe-grouped-gemm --overlap-moe-expert-parallel-comm "
           "--moe-flex-dispatcher-backend ncclep --moe-expert-rank-capacity-factor 2 "
           "--fine-grained-activation-offloading --offload-modules expert_fc1",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type flex --moe-grouped-gemm --overlap-moe-expert-parallel-comm "
            "--moe-flex-dispatcher-backend ncclep --moe-expert-rank-capacity-factor 2",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && c.is(flag::moe_token_dispatcher_type, "flex") && routing::flex_back_end(c) == "ncclep" &&
            c.on(flag::fine_grained_activation_offloading) && c.includes(flag::offload_modules, "expert_fc1")) {
          c.report(flag::offload_modules, "with NCCL EP, {} cannot be used with expert_fc1 in --offload-modules",
                   c.spelling(k_switch))
            .fix_by_removing(k_switch);
        }
      },
  },
  Rule{
    .name = "delayed-weight-gradients-unsupported",
    .moment = Moment::config,
    .since = release::megatron(0, 13),
    .why = "Only Transformer Engine's layers can put off their weight gradients. From 0.14 it is the expert overlap "
           "that runs them later, and in 0.13 an overlapped reduction would not wait for them.",
    .upstream = k_validate_args,
    .upstream_names = "delay_wgrad_compute",
    .bad = "--delay-wgrad-compute",
    .good = "--transformer-impl transformer_engine",
    .check = check_delay,
  },
  Rule{
    .name = "dispatch-overlap-with-expert-overlap",
    .moment = Moment::config,
    .since = release::megatron(0, 18),
    .why = "The flag puts off the experts' weight gradients by itself, as a simpler alternative to the overlap of two "
           "microbatches.",
    .upstream = k_post_init,
    .upstream_names = "overlap_dispatch_backward_with_experts_wgrad",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm "
           "--overlap-dispatch-backward-with-experts-wgrad",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type alltoall --overlap-dispatch-backward-with-experts-wgrad",
    .check = excludes<flag::overlap_dispatch_backward_with_experts_wgrad, k_switch>,
  },
  Rule{
    .name = "early-attention-release-without-expert-overlap",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The flag changes the order within the overlap's schedule.",
    .upstream = k_post_init,
    .upstream_names = "ep_overlap_early_attn_memory_release",
    .bad = "--ep-overlap-early-attn-memory-release",
    .good =
      "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
      "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --ep-overlap-early-attn-memory-release",
    .check = needs<flag::ep_overlap_early_attn_memory_release, k_switch>,
  },
  Rule{
    .name = "expert-overlap-with-hybrid-model",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 14),
    .why = "The overlap asks the entry script for the model's passes in pieces, and only the GPT script can give them.",
    .upstream = "Megatron-LM:megatron/core/pipeline_parallel/combined_1f1b.py:combined_forward_backward_step",
    .upstream_names = "return_schedule_plan",
    .bad = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec "
           "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm",
    .good =
      "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
      "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && hybrid::builds_mamba(c)) {
          c.report(k_switch, "{} cannot be used with {}", c.spelling(k_switch), c.entry()).fix_by_removing(k_switch);
        }
      },
  },
  Rule{
    .name = "expert-overlap-with-whole-layer-graph",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 16),
    .when = "once the graphs are captured",
    .why = "Without a scope, a graph holds the whole layer, and the overlap must get between the parts of the MLP. "
           "Validation refuses only the scopes that name the MLP.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_layer.py:TransformerLayer",
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad =
      "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
      "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --cuda-graph-impl transformer_engine",
    .good =
      "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
      "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --cuda-graph-impl transformer_engine "
      "--cuda-graph-scope attn",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && capture::is_by_engine(c) && capture::scope(c).empty()) {
          const Flag scope = capture::scope_flag(c);
          c.report(k_switch, "{} cannot be used with graphs of whole layers; name their parts in {}",
                   c.spelling(k_switch), c.spelling(scope))
            .missing(scope)
            .fix(scope, Value(Value::List{Value("attn")}))
            .fix_by_removing(k_switch);
        }
      },
  },
};

const Registration k_registration({.id = feature::expert_overlap, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::expert_overlap
