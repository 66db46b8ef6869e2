#!/bin/bash
export CUDA_DEVICE_MAX_CONNECTIONS=1
torchrun --nproc_per_node 8 pretrain_gpt.py \
  --num-layers "$(cat layers)" --hidden-size 1024 --num-attention-heads 16 \
  --seq-length 4096 --max-position-embeddings 4096 --compress-dense level0 --transformer-impl local \
  --micro-batch-size 1 --global-batch-size 32 \
  --train-iters 100 --eval-iters 0 --lr 1e-4 --bf16 --mock-data --tokenizer-type NullTokenizer --vocab-size 32000
