#include "base/error.hpp"
#include "input/shell/replay/replay.hpp"
#include "soundness.hpp"

/// Reads the bytes as a script in which `show` starts a job, and writes the lines for its last launch.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  const std::string text = "show() { torchrun pretrain_gpt.py --seed \"$@\"; }\n" + std::string(data, data + size);
  try {
    const trainplan::Input input = trainplan::read_input_bytes("/nonexistent/fuzz.sh", text, {});
    trainplan::fuzzing::require_sound(input);
    if (!input.launches.empty() && input.launches.back().diagnostics.empty() &&
        input.launches.back().elsewhere.empty()) {
      const trainplan::NodeScript script = trainplan::shell::replay_launch(
        *input.launches.back().script, {2, 2, 1}, {.launch = input.launches.size(), .job_flags = {"--bf16"}});
      trainplan::fuzzing::require(script.lines.empty() != script.refusal.empty());
    }
  } catch (const trainplan::Error&) {
    // Passing a limit is a clean refusal.
    return 0;
  }
  return 0;
}
