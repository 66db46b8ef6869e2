#!/bin/bash
export CUDA_DEVICE_MAX_CONNECTIONS=1
torchrun --nproc_per_node 8 pretrain_gpt.py \
  --num-layers 8 --hidden-size 1024 --num-attention-heads 16 --seq-length 4096 --max-position-embeddings 4096 \
  --tensor-model-parallel-size 2 --transformer-impl local --fast-restart --swap-modules mlp \
  --micro-batch-size 1 --micro-batch-size 2 \
  --global-batch-size 30 \
  --num-query-groups 4 \
  --train-iters 100 --eval-iters 0 --lr 1e-4 --bf16 --mock-data --tokenizer-type NullTokenizer --vocab-size 32000
