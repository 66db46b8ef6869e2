# Qwen3-8B with lossless compression of activations and of Adam's moments.
# Stock MindSpeed 26.0.0 stops on --compress-activation, so this plans with a warning and "starts_on_stock": false.
stack: mindspeed
cluster: {nodes: 1, devices_per_node: 8}
args:
  model:
    num_layers: 36
    hidden_size: 4096
    ffn_hidden_size: 12288
    num_attention_heads: 32
    group_query_attention: true
    num_query_groups: 8
    kv_channels: 128
    qk_layernorm: true
    seq_length: 8192
    max_position_embeddings: 40960
    position_embedding_type: rope
    rotary_base: 1000000
    normalization: RMSNorm
    norm_epsilon: 1.0e-6
    swiglu: true
    disable_bias_linear: true
    untie_embeddings_and_output_weights: true
    attention_dropout: 0.0
    hidden_dropout: 0.0
  parallel:
    tensor_model_parallel_size: 2
    pipeline_model_parallel_size: 4
    sequence_parallel: true
    use_distributed_optimizer: true
  memory:
    compress_activation: 1-18   # counted from 1: the first two stages, which hold the most microbatches
    compress_optimizer: true
  kernels:
    transformer_impl: local
    no_gradient_accumulation_fusion: true   # a compressed layer cannot reach its weights' gradient buffers
    use_flash_attn: true
    use_fused_rmsnorm: true
    use_fused_swiglu: true
    use_fused_rotary_pos_emb: true
  training:
    bf16: true
    micro_batch_size: 1
    global_batch_size: 64
    train_iters: 2000
    eval_iters: 0               # compressed layers cannot run without gradients
    lr: 1.0e-4
    min_lr: 1.0e-5
    lr_decay_style: cosine
  data:
    tokenizer_type: NullTokenizer
    vocab_size: 151935
    mock_data: true
