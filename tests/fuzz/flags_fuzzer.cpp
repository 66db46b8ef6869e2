// The input is a stack's number, then flags separated by blanks. They are added to a valid config, so that every rule
// and the planner are within reach.

#include "base/text.hpp"
#include "features/check/examples.hpp"
#include "input/command_words.hpp"
#include "report/plan/formats.hpp"
#include "soundness.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace trainplan;
  if (size == 0) {
    return 0;
  }
  const std::string text = std::string(k_example_base).append(" ").append(data + 1, data + size);
  const auto words = split(text, ' ');
  Sources sources;
  const Launch launch{.argv = words_from_command_line(std::vector<std::string>(words.begin(), words.end()), sources),
                      .cluster = {.world_size = k_example_world_size}};
  const Checked checked = check_launch(launch,
                                       {.stack = std::string(all_stacks()[data[0] % all_stacks().size()].name)});
  const ConfigReport report = report_on("fuzz", checked);
  fuzzing::require_valid_reports(report);
  // Planning must cope with errors too, since any can be ignored.
  plan_as_json(make_plan(checked, {}), report);
  return 0;
}
