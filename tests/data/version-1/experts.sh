#!/bin/bash
export CUDA_DEVICE_MAX_CONNECTIONS=1
torchrun --nproc_per_node 8 pretrain_gpt.py \
  --num-layers 8 --hidden-size 1024 --num-attention-heads 16 --seq-length 4096 --max-position-embeddings 4096 \
  --num-experts 4 \
  --expert-model-parallel-size 2 \
  --balanced-moe-experts --moe-fb-overlap --moe-grouped-gemm --moe-token-dispatcher-type alltoall \
  --swiglu --disable-bias-linear --transformer-impl local --micro-batch-size 1 --global-batch-size 32 \
  --train-iters 100 --eval-iters 0 --lr 1e-4 --bf16 --mock-data --tokenizer-type NullTokenizer --vocab-size 32000
