"""The features that people combine, each in a form that is small enough for a CPU."""

from __future__ import annotations

from dataclasses import dataclass, field

MEGATRON = ("megatron",)
MINDSPEED = ("mindspeed",)
LLM = ("mindspeed-llm",)
ASCEND = MINDSPEED + LLM
PLAIN = MEGATRON + MINDSPEED


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    """`GROUP/NAME` excludes the others of its group."""
    words: str = ""
    """As in a rule's example: variables, an entry script, flags, and after `without` flags to drop. A name in braces
    is one of `Sizes`."""
    needs: str = ""
    """The features or groups without which it means nothing. Any size will do: `pp/4` for `pp/2`."""
    wants: str = ""
    """Those to add if trainplan refuses it alone. They are not forced on it, since its limits are the point."""
    stacks: tuple[str, ...] = MEGATRON + ASCEND
    sizes: dict[str, int] = field(default_factory=dict)

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]

    def serves_as(self, name: str) -> bool:
        group, _, kind = name.partition("/")
        return name == self.name or (group == self.group and (not kind or kind.isdigit()))


F = Feature
TP = "--tensor-model-parallel-size {tp} "
PP = "--pipeline-model-parallel-size {pp}"
CP = "--context-parallel-size {cp}"
EP = "--expert-model-parallel-size {ep}"
CHUNKS = "--num-layers-per-virtual-pipeline-stage {chunk_layers}"
ALGORITHM = "--context-parallel-algo "
DISPATCHER = "--moe-token-dispatcher-type "
FULL = "--recompute-granularity full --recompute-method "
MODULES = "--recompute-granularity selective --recompute-modules "
LATENT = "--multi-latent-attention --kv-lora-rank 16 --qk-head-dim 16 --qk-pos-emb-head-dim 8 --v-head-dim 16"
SPEC = "--spec mindspeed_llm.tasks.models.spec.{}_spec layer_spec "
SHARDED = "CUDA_DEVICE_MAX_CONNECTIONS=8 --data-parallel-sharding-strategy optim_grads_params "
TUNING = ("posttrain_gpt.py --is-instruction-dataset --data-path alpaca --split 80,20,0 --tokenizer-name-or-path hf"
          " --tokenizer-type PretrainedFromHF --seq-length 128 --max-position-embeddings 128 ")
LORA = "--lora-r 8 --lora-alpha 16 --lora-target-modules "
OVERLAP = "ep/2 grouped-gemm permute-async swiglu "

PARALLELISM = [
    F("tp/2", TP, sizes={"tp": 2}),
    F("tp/4", TP, sizes={"tp": 4}),
    F("tp/2d-x", TP + "--tp-2d --tp-x 2 --tp-y 1", wants="rmsnorm flash", stacks=ASCEND, sizes={"tp": 2}),
    F("tp/2d-xy", TP + "--tp-2d --tp-x 2 --tp-y 2", wants="rmsnorm flash", stacks=ASCEND, sizes={"tp": 4}),
    F("sp", "--sequence-parallel", needs="tp/2", wants="engine"),
    F("pp/2", PP, sizes={"pp": 2}),
    F("pp/3", PP, sizes={"pp": 3}),
    F("pp/4", PP, sizes={"pp": 4}),
    F("cp/2", CP, wants="flash engine", sizes={"cp": 2}),
    F("cp/4", CP, wants="flash engine", sizes={"cp": 4}),
    F("dp/2", sizes={"dp": 2}),
    F("dp/3", sizes={"dp": 3}),
    F("ep/2", EP, needs="moe/4", wants="no-bias sp", sizes={"ep": 2}),
    F("ep/4", EP, needs="moe/4", wants="no-bias sp", sizes={"ep": 4}),
]

SCHEDULES = [
    F("schedule/interleaved", CHUNKS, needs="pp/2", sizes={"chunks": 2}),
    F("schedule/one-chunk", CHUNKS, needs="pp/2"),
    F("schedule/by-count", "--num-virtual-stages-per-pipeline-rank 2", needs="pp/2", sizes={"chunks": 2}),
    F("schedule/dualpipev", "--schedules-method dualpipev", needs="pp/2", wants="untied microbatches/many",
      stacks=ASCEND, sizes={"chunks": 2}),
    F("schedule/layout", "--pipeline-model-parallel-layout {layout}", needs="pp/2", sizes={"chunks": 2}),
]

MODELS = [
    F("moe/4", "--num-experts 4 --moe-ffn-hidden-size 32", wants="no-bias sp"),
    F("moe/2", "--num-experts 2 --moe-ffn-hidden-size 32", wants="no-bias sp"),
    F("attention/mla", LATENT, wants="rope rmsnorm qk-norm engine flash no-bias unfused-rope", stacks=PLAIN),
    F("attention/mla", SPEC.format("deepseek") + LATENT, wants="rope rmsnorm qk-norm flash no-bias", stacks=LLM),
    F("mtp/1", "--mtp-num-layers 1", wants="rope engine rmsnorm", sizes={"mtp": 1}),
    F("mtp/2", "--mtp-num-layers 2", wants="rope engine rmsnorm", sizes={"mtp": 2}),
]

TRAINING = [
    F("recompute/uniform", FULL + "uniform --recompute-num-layers 1"),
    F("recompute/block", FULL + "block --recompute-num-layers 1"),
    F("recompute/selective", "--recompute-granularity selective"),
    F("swap-attention", "--swap-attention", stacks=ASCEND),
    F("packing", "--reset-attention-mask --reset-position-ids", wants="flash rope"),
    F("zero", "--use-distributed-optimizer"),
    F("optimizer/swapped", "--swap-optimizer", wants="zero", stacks=ASCEND),
    F("optimizer/virtual", "--virtual-optimizer all", wants="zero", stacks=ASCEND),
    F("optimizer/reuse", "--reuse-fp32-param", wants="zero", stacks=ASCEND),
    F("save", "--save out --save-interval 2"),
    F("resume", "--load out", needs="save"),
    F("evaluate", "--eval-iters 1 --eval-interval 1"),
]

CORE = PARALLELISM + SCHEDULES + MODELS + TRAINING
"""Their triples are drawn too."""

COMMON = [
    F("engine", "--transformer-impl transformer_engine"),
    F("flash", "--use-flash-attn"),
    F("rope", "--position-embedding-type rope", wants="unfused-rope"),
    F("rmsnorm", "--normalization RMSNorm", wants="engine"),
    F("swiglu", "--swiglu"),
    F("no-bias", "--disable-bias-linear"),
    F("untied", "--untie-embeddings-and-output-weights"),
]
"""Most real jobs have these, so half of all draws do."""

LAYOUT_OPTIONS = [
    F("layers/two", sizes={"chunk_layers": 2}),
    F("split/first", "--decoder-first-pipeline-num-layers 2", needs="pp/2", sizes={"more_layers": 1}),
    F("split/last", "--decoder-last-pipeline-num-layers 2", needs="pp/2", sizes={"more_layers": 1}),
    F("split/loss", "--account-for-loss-in-pipeline-split", needs="pp/2", sizes={"more_layers": -1}),
    F("split/embedding", "--account-for-embedding-in-pipeline-split", needs="pp/2", sizes={"more_layers": -1}),
    F("split/noop-first", "--noop-layers 0", needs="pp/2", stacks=ASCEND),
    F("split/noop-last", "--noop-layers {last_layer}", needs="pp/2", stacks=ASCEND),
    F("split/list", "--num-layer-list {layer_list}", needs="pp/2", stacks=LLM, sizes={"more_layers": 1}),
    F("microbatches/one", sizes={"microbatches": 1}),
    F("microbatches/odd", sizes={"microbatches": 3}),
    F("microbatches/many", sizes={"rounds": 2}),
    F("micro-batch-2", sizes={"micro_batch": 2}),
    F("ramp-up", "--rampup-batch-size {microbatch_samples} {microbatch_samples} {batch} --train-samples {samples}"
                 " without --train-iters"),
    F("p2p/blocking", "--no-overlap-p2p-communication", needs="schedule/interleaved"),
    F("p2p/warmup-flush", "--overlap-p2p-communication-warmup-flush", needs="schedule/interleaved"),
    F("p2p/optimized", "--optimize-p2p-comm", needs="pp/2", stacks=ASCEND),
    F("p2p/send-recv", "--optimize-send-recv-comm", needs="pp/2", stacks=ASCEND),
    F("variable-lengths", "--variable-seq-lengths", stacks=ASCEND),
    F("pp-before-dp", "--use-tp-pp-dp-mapping"),
    F("deferred-embedding", "--defer-embedding-wgrad-compute", needs="pp/2", wants="untied"),
    F("mc2", "--use-ascend-mc2", needs="sp", stacks=ASCEND),
    F("cp-kind/ring", ALGORITHM + "megatron_cp_algo", needs="cp/2", stacks=ASCEND),
    F("cp-kind/ulysses", ALGORITHM + "ulysses_cp_algo", needs="cp/2", stacks=ASCEND),
    F("cp-kind/hybrid", ALGORITHM + "hybrid_cp_algo --ulysses-degree-in-cp 2", needs="cp/4", stacks=ASCEND),
    F("cp-kind/gathered", ALGORITHM + "kvallgather_cp_algo", needs="cp/2", wants="engine", stacks=ASCEND),
    F("cp-kind/a2a", "--cp-comm-type a2a", needs="cp/2", stacks=MEGATRON),
    F("cp-overlap", "--use-cp-send-recv-overlap", needs="cp-kind/ring", stacks=ASCEND),
    F("general-mask", "--attention-mask-type general", stacks=ASCEND),
]

MODEL_OPTIONS = [
    F("attention/gqa", "--group-query-attention --num-query-groups 4"),
    F("attention/few-groups", "--group-query-attention --num-query-groups 2"),
    F("attention/qwen3", SPEC.format("qwen3") + "--qk-layernorm --group-query-attention --num-query-groups 4",
      wants="rmsnorm", stacks=LLM),
    F("wide-heads", "--kv-channels 16"),
    F("qk-norm", "--qk-layernorm"),
    F("qkv-bias", "--add-qkv-bias", needs="no-bias"),
    F("partial-rope", "--rotary-percent 0.5", needs="rope"),
    F("unfused-rope", "--no-rope-fusion", needs="rope"),
    F("window", "--sliding-window 32", wants="flash", stacks=LLM),
    F("fused-rope", "--use-fused-rotary-pos-emb", needs="rope", stacks=ASCEND),
    F("fused-rmsnorm", "--use-fused-rmsnorm", needs="rmsnorm", stacks=ASCEND),
    F("fused-swiglu", "--use-fused-swiglu", needs="swiglu", stacks=ASCEND),
    F("low-rank-query", "--q-lora-rank 16", needs="attention/mla"),
    F("mla-split", "--mla-mm-split", needs="attention/mla", wants="low-rank-query", stacks=LLM),
    F("mla-unpadded", "--mla-fa-without-pad", needs="attention/mla", stacks=LLM),
    F("mla-overlap", "--mla-up-proj-tp-overlap", needs="attention/mla",
      wants="mla-split low-rank-query tp/2 sp", stacks=LLM),
    F("mtp-lean-logits", "--mtp-mem-efficient-logits", needs="mtp/1", stacks=LLM),
    F("chunked-loss", "--loss-compute-mode chunk --loss-chunk-size 16", stacks=LLM),
    F("fused-loss", "--cross-entropy-loss-fusion"),
    F("per-token-loss", "--calculate-per-token-loss"),
    F("fp16", "--fp16 --initial-loss-scale 1 without --bf16"),
    F("no-dropout", "--attention-dropout 0 --hidden-dropout 0"),
]

EXPERT_OPTIONS = [
    F("dispatcher/alltoall", DISPATCHER + "alltoall", needs="moe/4"),
    F("dispatcher/allgather", DISPATCHER + "allgather", needs="moe/4", stacks=ASCEND),
    F("dispatcher/alltoall-seq", DISPATCHER + "alltoall_seq", needs="moe/4"),
    F("grouped-gemm", "--moe-grouped-gemm", needs="moe/4", wants="no-bias"),
    F("whole-experts", "--expert-tensor-parallel-size 1", needs="moe/4 tp/2", sizes={"expert_tp": 1}),
    F("tp-extends-ep", "--moe-tp-extend-ep", needs="moe/4 tp/2",
      wants=OVERLAP + "dispatcher/alltoall-seq", stacks=ASCEND),
    F("router/top-1", "--moe-router-topk 1 --moe-router-pre-softmax", needs="moe/4"),
    F("router/sigmoid", "--moe-router-score-function sigmoid --moe-router-enable-expert-bias", needs="moe/4"),
    F("router/groups", "--moe-router-num-groups 2 --moe-router-group-topk 1", needs="moe/4"),
    F("router-fp32", "--moe-router-dtype fp32", needs="moe/4"),
    F("balance/aux", "--moe-router-load-balancing-type aux_loss --moe-aux-loss-coeff 0.01", needs="moe/4"),
    F("balance/sequence", "--moe-router-load-balancing-type seq_aux_loss --moe-aux-loss-coeff 0.01", needs="moe/4"),
    F("balance/z", "--moe-router-load-balancing-type none --moe-z-loss-coeff 0.01", needs="moe/4"),
    F("capacity/drop", "--moe-expert-capacity-factor 1.0", needs="moe/4", wants="dispatcher/alltoall"),
    F("capacity/pad", "--moe-expert-capacity-factor 1.0 --moe-pad-expert-input-to-capacity", needs="moe/4",
      wants="dispatcher/alltoall"),
    F("shared-expert", "--moe-shared-expert-intermediate-size 32", needs="moe/4", wants="no-bias"),
    F("shared-overlap", "--moe-shared-expert-overlap", needs="shared-expert", wants="dispatcher/alltoall"),
    F("dense-layers/alternating", "--moe-layer-freq 2", needs="moe/4"),
    F("dense-layers/first", "--first-k-dense-replace 1 --moe-layer-freq 1", needs="moe/4", stacks=LLM),
    F("permute-async", "--moe-permutation-async-comm", needs="moe/4", stacks=ASCEND),
    F("permute-fusion", "--moe-permute-fusion", needs="moe/4", wants="dispatcher/alltoall", stacks=ASCEND),
    F("grouped-accumulation", "--gemm-gradient-accumulation-fusion", needs="grouped-gemm", stacks=ASCEND),
    F("moe-overlap/alltoall", "--moe-alltoall-overlap-comm", needs="dispatcher/alltoall",
      wants=OVERLAP + "whole-experts", stacks=ASCEND),
    F("moe-overlap/alltoall-seq", "--moe-alltoall-overlap-comm", needs="dispatcher/alltoall-seq",
      wants=OVERLAP + "tp-extends-ep", stacks=ASCEND),
    F("moe-overlap/allgather", "--moe-allgather-overlap-comm", needs="dispatcher/allgather", wants=OVERLAP,
      stacks=ASCEND),
    F("moe-overlap/passes", "--moe-fb-overlap --expert-tensor-parallel-size 1", needs="dispatcher/alltoall",
      wants=OVERLAP + "schedule/interleaved zero no-bias", stacks=ASCEND, sizes={"expert_tp": 1}),
    F("moe-overlap/passes", "CUDA_DEVICE_MAX_CONNECTIONS=8 --overlap-moe-expert-parallel-comm",
      needs="dispatcher/alltoall", wants="ep/2 engine schedule/interleaved", stacks=MEGATRON),
    F("zero-memory", "--moe-zero-memory level0", needs="moe-overlap", stacks=ASCEND),
    F("zero-memory/level-1", "--moe-zero-memory level1", needs="moe-overlap", stacks=ASCEND),
    F("moe-logging", "--moe-per-layer-logging --tensorboard-dir board", needs="balance/aux"),
]

MEMORY_OPTIONS = [
    F("recompute/mlp", MODULES + "mlp", wants="no-bias"),
    F("recompute/norms", MODULES + "layernorm", wants="engine"),
    F("recompute/experts", MODULES + "moe", needs="moe/4"),
    F("recompute/expert-activation", MODULES + "moe_act", needs="grouped-gemm"),
    F("recompute/up-projection", MODULES + "mla_up_proj", needs="attention/mla"),
    F("recompute/swapped", "--recompute-num-layers 1", needs="swap-attention", wants="no-bias", stacks=ASCEND),
    F("recompute/in-advance", "--recompute-in-advance " + FULL + "block --recompute-num-layers 1",
      needs="schedule/interleaved", stacks=ASCEND),
    F("recompute/in-bubble", "--recompute-in-bubble", needs="schedule/interleaved", stacks=ASCEND),
    F("recompute-by-rank", "--enable-recompute-layers-per-pp-rank", needs="recompute/block schedule/interleaved",
      stacks=ASCEND),
    F("recompute-activation", "--recompute-activation-function", stacks=ASCEND),
    F("recompute-norm", "--recompute-norm", stacks=ASCEND),
    F("distributed-activations", "--distribute-saved-activations", needs="tp/2 recompute/uniform"),
    F("compress/activations", "--compress-activation 0", wants="unfused-accumulation", stacks=MINDSPEED),
    F("compress/dense", "--compress-dense level0", stacks=MINDSPEED),
    F("optimizer/compressed", "--compress-optimizer", wants="zero", stacks=MINDSPEED),
]

RUN_OPTIONS = [
    F("optimizer/fused", "--optimizer-selection fused_torch_adamw", stacks=ASCEND),
    F("optimizer/ema", "--optimizer-selection fused_ema_adamw", stacks=ASCEND),
    F("optimizer/sgd", "--optimizer sgd"),
    F("optimizer/muon", "--optimizer muon"),
    F("optimizer/half-states", "--o2-optimizer", stacks=LLM),
    F("sharding/custom", SHARDED + "--use-custom-fsdp", needs="zero", wants="unfused-accumulation"),
    F("sharding/instances", "--num-distributed-optimizer-instances 2", needs="zero dp/2"),
    F("overlap-reduce", "--overlap-grad-reduce"),
    F("overlap-gather", "--overlap-param-gather", needs="zero overlap-reduce"),
    F("half-gradients", "--grad-reduce-in-bf16"),
    F("unfused-accumulation", "--no-gradient-accumulation-fusion"),
    F("no-gloo", "--disable-gloo-group", stacks=ASCEND),
    F("format/torch", "--ckpt-format torch", needs="save"),
    F("format/distributed", "--ckpt-format torch_dist", needs="save"),
    F("weights-only", "--no-save-optim --no-save-rng --no-load-optim --no-load-rng", needs="save"),
    F("cpu-init", "--use-cpu-initialization"),
    F("logging", "--log-throughput --log-params-norm --log-num-zeros-in-grad"),
    F("no-loader-mask", "--no-create-attention-mask-in-dataloader"),
    F("data/files", "--data-path 0.5 a 0.5 b --split 80,10,10 --eod-mask-loss without --mock-data"),
    F("data/sft", TUNING + "--stage sft --finetune without --mock-data", wants="rope", stacks=LLM),
    F("dpo", "--stage dpo --is-pairwise-dataset --data-path pairs", needs="data/sft", wants="unpadded", stacks=LLM),
    F("lora/all", LORA + "linear_qkv linear_proj linear_fc1 linear_fc2", needs="data/sft",
      wants="dispatcher/alltoall-seq", stacks=LLM),
    F("lora/attention", LORA + "linear_qkv linear_proj", needs="data/sft", wants="dispatcher/alltoall-seq", stacks=LLM),
    F("lora-fusion", "--lora-fusion", needs="lora", stacks=LLM),
    F("lora-only-saved", "--lora-ckpt-filter", needs="lora save", stacks=LLM),
    F("unpadded", "--no-pad-to-seq-lengths", needs="data/sft", stacks=LLM),
    F("skip-train", "--skip-train", needs="evaluate"),
]

FEATURES = CORE + COMMON + LAYOUT_OPTIONS + MODEL_OPTIONS + EXPERT_OPTIONS + MEMORY_OPTIONS + RUN_OPTIONS

STOPPING_WARNINGS = frozenset("""
    compress-activation-evaluation compress-activation-with-fused-accumulation dpo-pipeline-with-fixed-shapes
    dpo-with-evaluation dualpipev-cannot-resume ema-adamw-cannot-resume fp16-with-unfused-engine-rmsnorm
    packed-latent-attention-limits-documents sgd-cannot-resume stage-without-experts-cannot-resume
    torch-adamw-cannot-resume first-stage-without-layers-cannot-resume lora-cannot-resume
    compress-activation-with-moe-overlap ema-adamw-loses-average-on-resume chunk-loss-with-unpadded-samples
    alltoall-seq-pads-under-tensor-parallel
""".split())
"""Warnings which say that the job may stop. A config that has one is not clean."""
