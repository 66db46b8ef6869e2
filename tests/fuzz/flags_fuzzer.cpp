// The input is a stack's number, then flags separated by blanks. They are added to a valid config, so that every rule
// and the planner are within reach.

#include <algorithm>
#include <random>

#include "base/text.hpp"
#include "check/examples.hpp"
#include "flags/table.hpp"
#include "input/command_words.hpp"
#include "report/plan/formats.hpp"
#include "soundness.hpp"

namespace {

constexpr std::string_view k_odd_values =
  "0 1 2 3 4 7 8 16 64 -1 10000 4294967296 9223372036854775807 0.5 1e308 nan none true x , 0,7 1,2,3 4,4 8,0 -1,9 "
  "1-3 [] [1]*8 [[2,2],[2,2]] [[]] '[1]' {}";

/// A flag of the stack, with a value of the right shape or an odd one.
std::string random_flag(const trainplan::Stack& stack, std::minstd_rand& random) {
  using namespace trainplan;
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  FlagSpec spec = pick(all_flag_specs());
  while ((spec.stacks & stack.bit) == 0) {
    spec = pick(all_flag_specs());
  }
  std::string words = " " + std::string(spec.spelling);
  const auto values = split_words(spec.choices.empty() ? k_odd_values : spec.choices);
  for (auto count = spec.is_switch() ? 0 : spec.is_list() ? 1 + random() % 3 : 1; count > 0; --count) {
    words.append(" ").append(pick(values));
  }
  return words;
}

std::size_t write_back(std::string_view text, std::uint8_t* data, std::size_t room) {
  return static_cast<std::size_t>(std::ranges::copy(text.substr(0, room), data).out - data);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

/// Changed bytes seldom get past the parser, so most changes add a whole flag.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (size == 0 || random() % 4 == 0) {
    return LLVMFuzzerMutate(data, size, room);
  }
  const auto stacks = trainplan::all_stacks();
  return write_back(std::string(data, data + size) + random_flag(stacks[data[0] % stacks.size()], random), data, room);
}

/// Both sets of flags at once, since features go wrong where they meet.
extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second, std::size_t second_size,
                                                 std::uint8_t* data, std::size_t room, unsigned /*seed*/) {
  const std::string added(second + std::min<std::size_t>(second_size, 1), second + second_size);
  return write_back(std::string(first, first + first_size) + " " + added, data, room);
}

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
// NOLINTEND(readability-identifier-naming)
