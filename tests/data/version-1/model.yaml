x-batch: &batch {micro_batch_size: 1, global_batch_size: 32}
args:
  <<: *batch
  num_layers: 2
  hidden_size: 256
  num_attention_heads: 8
  seq_length: 512
  max_position_embeddings: ${seq_length}
  save: ${OUT:-/tmp}/ckpt
  training: {train_iters: 100, eval_iters: 0, save_interval: 50, lr: 1e-4, bf16: yes, seed: 7, ckpt_format: torch}
  data: {mock_data: true, tokenizer_type: NullTokenizer, vocab_size: 32000}
  use_mcore_models: true
  transformer_impl: local
