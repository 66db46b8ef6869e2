"""Configs with a feature switched on and working, from which the search sets out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from cases.catalogue import Catalogue
from cases.config import CONNECTIONS, Config, base_config
from cases.mutation import VARIABLES

TE = " --transformer-impl transformer_engine"
TP = " --tensor-model-parallel-size 2 --sequence-parallel"
PP = " --pipeline-model-parallel-size 2"
VPP = PP + " --num-layers-per-virtual-pipeline-stage 2"
ZERO = " --use-distributed-optimizer"
ROPE = " --position-embedding-type rope --no-rope-fusion"
BLOCK = ROPE + " --normalization RMSNorm --swiglu --disable-bias-linear --untie-embeddings-and-output-weights"
EXPERTS = " --num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm"
DISPATCHER = " --moe-token-dispatcher-type "
LLAMA = TE + BLOCK
MOE = LLAMA + EXPERTS + DISPATCHER + "alltoall"
FLEX = MOE + DISPATCHER + "flex --moe-router-dtype fp32"
MLA = " --multi-latent-attention --kv-lora-rank 128 --qk-head-dim 64 --qk-pos-emb-head-dim 32 --v-head-dim 64"
SHARDED = " --data-parallel-sharding-strategy optim_grads_params --no-gradient-accumulation-fusion" + ZERO
SAVE = " --save work/x --save-interval 100"

STARTS = [
    "", TE, TP, PP, VPP, LLAMA, LLAMA + TP, LLAMA + MLA, MOE, MOE + TP, MOE + MLA, FLEX, BLOCK + " --use-flash-attn",
    *(EXPERTS + DISPATCHER + kind + layout for kind in ("alltoall", "alltoall_seq", "allgather")
      for layout in ("", TP, VPP + ZERO + " --expert-tensor-parallel-size 1")),
    *(f"{model} --use-flash-attn --context-parallel-size {size}" for model in ("", LLAMA) for size in (2, 4)),
    *(f"{LLAMA}{ZERO} --fp8-format hybrid {more}" for more in (
        "", "--fp8-param-gather", "--fp8-recipe tensorwise", "--fp8-recipe mxfp8 --fp8-param-gather")),
    *(f"{model} --cuda-graph-impl {kind}" for model in (LLAMA, MOE) for kind in ("local", "transformer_engine")),
    ZERO + " --overlap-grad-reduce",
    TE + ZERO + " --overlap-grad-reduce --overlap-param-gather",
    TE + ZERO + " --use-precision-aware-optimizer",
    TE + PP + " --decoder-first-pipeline-num-layers 2",
    TE + SAVE,
    TE + SAVE + " --async-save --use-persistent-ckpt-worker",
    PP + " --schedules-method dualpipev --untie-embeddings-and-output-weights",
    LLAMA + " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    LLAMA + " --mtp-num-layers 1",
    LLAMA + PP + " --pipeline-model-parallel-layout Et*4|t*4L",
    LLAMA + PP + " --pipeline-model-parallel-layout Et*4|t*4mL --mtp-num-layers 1",
    LLAMA + " --hybrid-layer-pattern M*M*M*M*",
    LLAMA + PP + " --hybrid-layer-pattern M*M*|M*M*",
    LLAMA + ZERO + " --fp4-format e2m1",
    LLAMA + " --cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad",
    LLAMA + " --external-cuda-graph",
    LLAMA + " --enable-cuda-graph",
    LLAMA + SHARDED + " --use-megatron-fsdp --ckpt-format fsdp_dtensor",
    LLAMA + SHARDED + " --use-custom-fsdp",
    LLAMA + " --use-torch-fsdp2 --no-gradient-accumulation-fusion",
    LLAMA + " --optimizer muon",
    LLAMA + " --optimizer dist_muon",
    LLAMA + " --cpu-offloading-num-layers 2",
    LLAMA + " --experimental-attention-variant gated_delta_net --linear-attention-freq 4",
    LLAMA + MLA + " --experimental-attention-variant dsa --dsa-indexer-n-heads 8 --dsa-indexer-head-dim 128"
                  " --dsa-indexer-topk 64",
    LLAMA + " --use-mup --mup-base-hidden-size 256",
    LLAMA + " --perform-rl-step",
    LLAMA + " --transformer-impl inference_optimized",
    LLAMA + " --tensor-parallel-num-weight-shards 2",
    LLAMA + " --context-parallel-size 2 --hybrid-context-parallel --calculate-per-token-loss"
            " --max-seqlen-per-dp-cp-rank 2048",
    FLEX + " --moe-enable-deepep",
    FLEX + " --moe-flex-dispatcher-backend hybridep",
    MOE + " --moe-shared-expert-intermediate-size 512 --moe-layer-freq 2",
    MOE + " --moe-router-score-function sigmoid --moe-router-num-groups 2 --moe-router-group-topk 1",
    MOE + " --overlap-moe-expert-parallel-comm",
    MOE + VPP + " --overlap-moe-expert-parallel-comm --delay-wgrad-compute",
    MOE + " --use-transformer-engine-op-fuser",
    MOE + " --recompute-granularity selective --recompute-modules moe_act",
    MOE + " --cuda-graph-impl transformer_engine --cuda-graph-scope attn moe_router",
    MOE + " --fp8-format e4m3 --fp8-recipe blockwise",
    MOE + " --fine-grained-activation-offloading --offload-modules core_attn",
]


def starts_for(catalogue: Catalogue) -> Iterator[Config]:
    """Those whose flags the release has."""
    base = base_config(catalogue.stack)
    yield replace(base, world_size=16)
    for text in STARTS:
        config = base.plus(text)
        if config.flags.keys() <= catalogue.by_name.keys():
            env = dict(VARIABLES[name] for name in config.flags if name in VARIABLES)
            yield replace(config, env={CONNECTIONS: "8" if "fsdp" in text else "1", **env})
