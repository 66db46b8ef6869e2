#include "base/error.hpp"
#include "soundness.hpp"

/// Reads the bytes as a config, a manifest or a flag file: alone, and after a line that keeps them from being declined.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  const std::string bytes(data, data + size);
  for (const char* start : {"", "stack: mindspeed\ntp_x: 1\n",
                            "apiVersion: v1\nkind: Pod\ncommand: [torchrun, pretrain_gpt.py]\n", "--seed 1 "}) {
    try {
      trainplan::fuzzing::require_sound(trainplan::read_input_bytes("/nonexistent/fuzz.yaml", start + bytes, {}));
    } catch (const trainplan::Error&) {
      // A damaged file is refused cleanly.
      continue;
    }
  }
  return 0;
}
