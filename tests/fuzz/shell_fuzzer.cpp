#include "base/error.hpp"
#include "soundness.hpp"

/// Reads the bytes as a script in which `show` starts a job.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  const std::string text = "show() { torchrun pretrain_gpt.py --seed \"$@\"; }\n" + std::string(data, data + size);
  try {
    trainplan::fuzzing::require_sound(trainplan::read_input_bytes("/nonexistent/fuzz.sh", text, {}));
  } catch (const trainplan::Error&) {
    // Passing a limit is a clean refusal.
    return 0;
  }
  return 0;
}
