#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "input/document/reading.hpp"

/// One function for each way of writing a job as YAML or JSON. Each takes the file's root, and throws Refusal.
namespace trainplan::document {

struct Outcome {
  std::vector<Launch> launches;
  /// As in Input::declined.
  std::string declined;
  /// As in Input::script_work_bytes.
  std::size_t work_bytes = 0;
};

/// trainplan's own format, of which a file of nothing but flag keys is a case.
Outcome read_own_config(const Node& root, Reading& reading);
/// The `MODEL_ARGS` and `ENV_VARS` files of Megatron-LM's functional tests.
Outcome read_model_args(const Node& root, Reading& reading);
/// A FlagScale experiment, with the task file that its `defaults` name.
Outcome read_flagscale(const Node& root, Reading& reading);
/// A file under an experiment's `train/`, on its own.
Outcome read_flagscale_task(const Node& root, Reading& reading);

/// Recognises the dialect of decoded text, and reads it.
Outcome read_document(const std::string& path, DecodedText decoded, const ReadOptions& options, Sources& sources);

}  // namespace trainplan::document
