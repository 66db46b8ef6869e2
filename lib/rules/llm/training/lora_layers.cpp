// The layers that LoRA's adapters cannot wrap, and the kinds of recompute that frozen weights upset.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"

namespace trainplan::features::lora_layers {
namespace {

constexpr std::string_view k_adapter_builder =
  "MindSpeed-LLM:mindspeed_llm/training/training.py:model_provider_func_wrapper";

bool adapts(Reader& c, std::string_view module) {
  return c.includes(flag::lora_target_modules, module);
}

bool adapts_known_model(Reader& c) {
  return c.on(flag::lora_target_modules) && architecture::is_known_model(c);
}

/// Then nothing asks for the gradient of the first layer's input. Upstream sees to that only for block recompute.
bool has_frozen_input(Reader& c) {
  return adapts_known_model(c) && !adapts(c, "word_embeddings") && !adapts(c, "position_embeddings") &&
         !(c.is(flag::recompute_granularity, "full") && c.is(flag::recompute_method, "block"));
}

void check_engine_layers(Context& c) {
  // MindSpore brings layers of its own.
  if (!adapts_known_model(c) || c.on(flag::tp_2d) || c.is(flag::ai_framework, "mindspore")) {
    return;
  }
  const bool has_engine_mlp = joins_norms_to_linears(c) ||
                              (architecture::uses_transformer_engine(c) &&
                               architecture::layer_spec(c) == architecture::Spec::deepseek);
  if ((joins_norms_to_linears(c) && adapts(c, "linear_qkv")) ||
      (has_engine_mlp && adapts(c, "linear_fc1") && architecture::has_dense_layers(c))) {
    c.report(flag::lora_target_modules, "LoRA cannot adapt linear_qkv or linear_fc1 in Transformer Engine's layers")
      .also(flag::transformer_impl)
      .fix(flag::transformer_impl, "local");
  }
}

void check_2d_layers(Context& c) {
  if (!c.is_installed(feature::tp_2d) || !adapts_known_model(c)) {
    return;
  }
  const bool adapts_attention = (adapts(c, "linear_qkv") || adapts(c, "linear_proj")) &&
                                !architecture::has_latent_attention(c);
  if (adapts_attention || ((adapts(c, "linear_fc1") || adapts(c, "linear_fc2")) && architecture::has_dense_layers(c))) {
    c.report(flag::tp_2d, "LoRA cannot adapt the linear layers of --tp-2d")
      .help("use ordinary tensor parallelism: replace --tp-2d and its options with --sequence-parallel");
  }
}

void check_chunks_have_layers(Context& c) {
  if (!adapts_known_model(c) || adapts(c, "word_embeddings") || adapts(c, "output_layer") ||
      c.on(flag::mtp_num_layers)) {
    return;
  }
  bool is_one_empty = false;
  for_each_chunk(place_layers(c),
                 [&](const ChunkPlace& chunk) { is_one_empty = is_one_empty || chunk.layers.count == 0; });
  if (is_one_empty) {
    c.report(flag::lora_target_modules, "a chunk of the pipeline has no layers, so LoRA has nothing to adapt in it")
      .help("give every stage and chunk a layer");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "lora-with-transformer-engine",
    .moment = Moment::model,
    .since = release::llm(26, 0),
    .why =
      "The peft library wraps Megatron's two parallel linear layers, and refuses the module that joins a norm to one.",
    .upstream = k_adapter_builder,
    .bad = "--lora-target-modules linear_qkv --use-flash-attn --transformer-impl transformer_engine",
    .good = "--lora-target-modules linear_qkv --use-flash-attn",
    .check = check_engine_layers,
  },
  Rule{
    .name = "lora-with-tp-2d",
    .moment = Moment::model,
    .why = "The peft library wraps Megatron's two parallel linear layers, and refuses the 2D one.",
    .upstream = k_adapter_builder,
    .bad = "--lora-target-modules linear_qkv --tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .good = "--lora-target-modules linear_qkv --tensor-model-parallel-size 2",
    .check = check_2d_layers,
  },
  Rule{
    .name = "lora-with-recomputed-first-norm",
    .moment = Moment::train,
    .during = During::training,
    .why = "A recomputed norm finds its input again in the graph. Behind a frozen embedding, the first layer's norm is "
           "in no graph.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/random.py:CheckpointWithoutOutput.recompute",
    .bad = "--lora-target-modules linear_qkv --recompute-norm",
    .good = "--lora-target-modules linear_qkv",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_norm) && has_frozen_input(c) && !c.on(flag::recompute_num_layers) &&
            c.value_or(flag::recompute_norm_num_layers, 1) > 0 && !c.on(flag::noop_layers) &&
            !c.on(flag::recompute_in_bubble) && !c.on(flag::moe_fb_overlap)) {
          c.report(flag::recompute_norm, "with LoRA, --recompute-norm cannot recompute the first layer's norm")
            .fix_by_removing(flag::recompute_norm);
        }
      },
  },
  Rule{
    .name = "lora-with-uniform-recompute",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "from the first step",
    .why = "A recomputed layer has a backward pass only if its input wants a gradient, and the embedding is frozen. "
           "Upstream works around that for block recompute alone.",
    .upstream = k_adapter_builder,
    .bad = "--lora-target-modules linear_qkv --recompute-granularity full --recompute-method uniform "
           "--recompute-num-layers 1",
    .good =
      "--lora-target-modules linear_qkv --recompute-granularity full --recompute-method block --recompute-num-layers 8",
    .check =
      [](Context& c) {
        if (c.is(flag::recompute_granularity, "full") && c.is(flag::recompute_method, "uniform") &&
            has_frozen_input(c)) {
          const Int stages = c[flag::pipeline_model_parallel_size];
          c.report(flag::recompute_method, "with uniform recompute, {} no gradient and never learn",
                   stages > 1 ? "the adapters of the model's first chunk get" : "the adapters get")
            .fix(
              {{flag::recompute_method, Value("block")}, {flag::recompute_num_layers, c[flag::num_layers] / stages}});
        }
      },
  },
  Rule{
    .name = "lora-with-selective-norm-recompute",
    .moment = Moment::train,
    .during = During::training,
    .why = "A recomputed norm runs its backward pass by itself. Behind a frozen embedding, the first layer's norm has "
           "none to end the recomputation, and a graph is run twice.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/random.py:CheckpointWithoutOutput._recompute",
    .bad = "--lora-target-modules linear_qkv --recompute-granularity selective --recompute-modules layernorm",
    .good = "--lora-target-modules linear_qkv --recompute-granularity selective",
    .check =
      [](Context& c) {
        if (has_frozen_input(c) && recomputes_module(c, "layernorm") && !joins_norms_to_linears(c) &&
            !c.on(flag::noop_layers)) {
          c.report(flag::recompute_modules, "with LoRA, the first layer's norm cannot be recomputed")
            .also(flag::lora_target_modules)
            .fix_by_removing(flag::recompute_modules);
        }
      },
  },
  Rule{
    .name = "lora-with-distributed-checkpoint",
    .moment = Moment::train,
    .during = During::saving,
    .since = release::llm(26, 1),
    .why = "An MLP asks each of its layers how it is sharded. Those with adapters cannot say, and grouped experts give "
           "the shapes that they had without. Until this release the torch format was always used.",
    .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.sharded_state_dict",
    .bad = "--lora-target-modules linear_fc1 --save out --save-interval 50",
    .good = "--lora-target-modules linear_fc1 --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (adapts_known_model(c) &&
            (adapts(c, "linear_fc1") || adapts(c, "linear_fc2") ||
             (c.on(flag::moe_grouped_gemm) && architecture::has_moe_layers(c))) &&
            c.on(flag::use_dist_ckpt) && c.is(flag::ckpt_format, "torch_dist")) {
          c.report(flag::lora_target_modules, "the MLPs of a LoRA model cannot be saved in the torch_dist format")
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
  Rule{
    .name = "lora-chunk-without-layers",
    .moment = Moment::train,
    .when = "while the model is built",
    .why = "Adapters are added to each chunk of the model on its own, and the peft library refuses a chunk with none "
           "of the modules.",
    .upstream = k_adapter_builder,
    .bad = "--lora-target-modules linear_qkv --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split "
           "--num-layers 3",
    .good = "--lora-target-modules linear_qkv --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split "
            "--num-layers 7",
    .check = check_chunks_have_layers,
  },
  Rule{
    .name = "lora-cannot-resume",
    .severity = Severity::warning,
    .moment = Moment::train,
    .since = release::llm(26, 1),
    .when = "when the job is started again",
    .why = "With adapters the loader reads the checkpoint without saying how the model is sharded, which the "
           "torch_dist format needs.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/checkpointing.py:_load_base_checkpoint_wrapper",
    .bad = "--lora-target-modules linear_qkv --load out --save out --save-interval 50",
    .good = "--lora-target-modules linear_qkv --load out --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (adapts_known_model(c) && c.is(flag::ckpt_format, "torch_dist") && c.is_set(flag::load) &&
            c.is_set(flag::save) && c[flag::load] == c[flag::save]) {
          c.report(flag::load, "a LoRA job cannot load the torch_dist checkpoints that it saves")
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
  Rule{
    .name = "lora-with-moe-zero-memory",
    .moment = Moment::train,
    .during = During::training,
    .why = "The adapters' backward pass reads the experts' input, whose memory has been given up.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/lora/moe/experts.py:backward",
    .bad = "--lora-target-modules linear_qkv --num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear "
           "--swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm "
           "--moe-alltoall-overlap-comm --moe-zero-memory level0",
    .good = "--lora-target-modules linear_qkv --num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear "
            "--swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm "
            "--moe-alltoall-overlap-comm",
    .check =
      [](Context& c) {
        if (adapts_known_model(c) && c.on(flag::moe_alltoall_overlap_comm) && c.on(flag::moe_grouped_gemm) &&
            c.is_one_of(flag::moe_zero_memory, {"level0", "level1"}) &&
            !c.on(flag::gemm_gradient_accumulation_fusion) && architecture::has_moe_layers(c)) {
          c.report(flag::moe_zero_memory, "LoRA cannot be used with {}", c.shown(flag::moe_zero_memory))
            .also(flag::lora_target_modules)
            .fix_by_removing(flag::moe_zero_memory);
        }
      },
  },
};

const Registration k_registration(part::lora_layers, k_steps);

}  // namespace
}  // namespace trainplan::features::lora_layers
