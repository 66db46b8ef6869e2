cluster: {nodes: 1, devices_per_node: 8}
env: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
args:
  model: {num_layers: 8, hidden_size: 1024, num_attention_heads: 16, seq_length: 4096, max_position_embeddings: 4096}
  parallel:
    tensor_model_parallel_size: 2
    pipeline_model_parallel_size: 2
    num_layers_per_virtual_pipeline_stage: 2
    noop_layers: [7]
    use_distributed_optimizer: true
    disable_gloo_group: true
  memory: {swap_attention: true, compress_optimizer: true, use_flash_attn: true, transformer_impl: local}
  training: {micro_batch_size: 1, global_batch_size: 32, train_iters: 100, eval_iters: 0, lr: 1.0e-4, bf16: true}
  data: {mock_data: true, tokenizer_type: NullTokenizer, vocab_size: 32000}
  fork: {fast_restart: true, shard_sizes: [2, 4]}
  num_query_groups: 4
