#pragma once

#include <memory>
#include <string_view>

#include "input/read.hpp"
#include "job/shape/model_config.hpp"

namespace trainplan {

/// The config that rules' examples are added to. It is valid on every stack.
inline constexpr std::string_view k_example_base =
  "--num-layers 8 --hidden-size 1024 --num-attention-heads 16 --seq-length 4096 --max-position-embeddings 4096 "
  "--micro-batch-size 1 --global-batch-size 32 --train-iters 100 --lr 1e-4 --bf16 --tokenizer-type NullTokenizer "
  "--vocab-size 32000 --mock-data --transformer-impl local --eval-iters 0 --eval-interval 1000";
inline constexpr std::int64_t k_example_world_size = 8;

/// The one launch that a rule's example in flags stands for. Rule describes the notation.
Input input_from_example(std::string_view example);
/// A Llama of the sizes of that config, with the keys that the example sets as `config.KEY=VALUE`. Null if it sets
/// none.
std::shared_ptr<const shape::ModelConfig> model_from_example(std::string_view example);

}  // namespace trainplan
