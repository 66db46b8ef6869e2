#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "input/reading.hpp"
#include "support/example.hpp"

namespace trainplan::testing {

using ScriptCase = std::pair<const char*, const char*>;

/// RUN stands for a launch command up to its flags.
inline std::string script_from(std::string_view text) {
  return replace_all(text, "RUN", "torchrun --nproc_per_node 8 pretrain_gpt.py");
}

inline Input read_script_text(std::string_view text, const ReadOptions& options = {}) {
  return read_input_bytes("/missing/train.sh", script_from(text), options);
}

inline std::string words_in(std::string_view text, const ReadOptions& options = {}) {
  const Input input = read_script_text(text, options);
  std::vector<std::string> launches;
  launches.reserve(input.launches.size());
  for (const Launch& launch : input.launches) {
    launches.push_back((launch.condition ? "maybe " : "") + words_of(launch));
  }
  return launches.empty() ? input.declined : join(launches, " | ");
}

/// Each error and warning as `LINE:COLUMN rule`.
inline std::string mistakes_in(std::string_view text) {
  const Input input = read_script_text(text);
  std::vector<std::string> mistakes;
  for (const Launch& launch : input.launches) {
    for (const Diagnostic& finding : launch.diagnostics) {
      const Location& where = finding.primary.where;
      if (finding.severity != Severity::note) {
        mistakes.push_back(fmt::format("{}:{} {}", where.line(), where.column(), finding.rule->name));
      }
    }
  }
  return input.launches.empty() ? "declined" : join(mistakes, ", ");
}

constexpr std::string_view k_small_model =
  "M='--num-layers 8 --hidden-size 512 --num-attention-heads 8 --seq-length 128 --max-position-embeddings 128 "
  "--micro-batch-size 1 --train-iters 9 --lr 1e-4 --bf16 --tokenizer-type NullTokenizer --vocab-size 32000 --mock-data "
  "--eval-interval 9 --transformer-impl local'; export CUDA_DEVICE_MAX_CONNECTIONS=1\n";

inline Example check_script(std::string_view text) {
  return check_text("train.sh", std::string(k_small_model) + script_from(text));
}

}  // namespace trainplan::testing
