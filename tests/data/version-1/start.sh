#!/bin/sh
export CUDA_DEVICE_MAX_CONNECTIONS=1
exec torchrun --nnodes 1 --nproc_per_node 8 --node_rank 0 \
  pretrain_gpt.py \
  --num-layers 8 \
  --hidden-size 1024 \
  --num-attention-heads 16 \
  --seq-length 4096 \
  --max-position-embeddings 4096 \
  --tensor-model-parallel-size 2 \
  --pipeline-model-parallel-size 2 \
  --num-layers-per-virtual-pipeline-stage 2 \
  --noop-layers 7 \
  --use-distributed-optimizer \
  --disable-gloo-group \
  --swap-attention \
  --compress-optimizer \
  --use-flash-attn \
  --transformer-impl local \
  --micro-batch-size 1 \
  --global-batch-size 32 \
  --train-iters 100 \
  --eval-iters 0 \
  --lr 1.0e-4 \
  --bf16 \
  --mock-data \
  --tokenizer-type NullTokenizer \
  --vocab-size 32000 \
  --fast-restart \
  --shard-sizes 2 4 \
  --num-query-groups 4
