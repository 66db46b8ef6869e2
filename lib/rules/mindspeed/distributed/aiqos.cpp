// --aiqos: a network priority for the traffic of each kind of process group.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"

namespace trainplan::features::aiqos {
namespace {

bool is_priority_entry(std::string_view entry) {
  const std::vector<std::string_view> halves = split(trim(entry), ':');
  if (halves.size() != 2 || halves[0].empty()) {
    return false;
  }
  const std::string priority = to_lower(trim(halves[1]));
  return to_lower(halves[0]).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos &&
         (priority == "high" || priority == "middle" || priority == "low");
}

bool is_schedule(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('{') || !text.ends_with('}')) {
    return false;
  }
  text = trim(text.substr(1, text.size() - 2));
  return text.empty() || std::ranges::all_of(split(text, ','), is_priority_entry);
}

constexpr Step k_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch("megatron.core.parallel_state.initialize_model_parallel", "initialize_model_parallel_qos");
            }},
  Rule{
    .name = "aiqos-manual-without-schedule",
    .moment = Moment::patch,
    .why = "In manual mode the priorities come from the schedule alone.",
    .upstream = "MindSpeed:mindspeed/features_manager/qos/qos_feature.py:register_patches",
    .bad = "--aiqos --aiqos-mode manual",
    .good = "--aiqos --aiqos-mode manual --aiqos-schedule '{tp:high,dp:low}'",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::aiqos) && c.is(flag::aiqos_mode, "manual")) {
          c.require_on(flag::aiqos_mode, flag::aiqos_schedule);
        }
      },
  },
  Rule{
    .name = "aiqos-mode-unknown",
    .moment = Moment::groups,
    .why = "The parser takes any word, and the mode is checked when the first process group is made.",
    .upstream = "MindSpeed:mindspeed/core/qos/qos.py:Qos",
    .bad = "--aiqos --aiqos-mode adaptive",
    .good = "--aiqos --aiqos-mode auto",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::aiqos)) {
          return;
        }
        if (const std::string mode = to_lower(c[flag::aiqos_mode]); mode != "auto" && mode != "manual") {
          c.require_one_of(flag::aiqos, flag::aiqos_mode, {"auto", "manual"});
        }
      },
  },
  Rule{
    .name = "aiqos-schedule-malformed",
    .moment = Moment::groups,
    .why = "The schedule is a list in braces of group:priority, where a priority is high, middle or low. Without "
           "quotes the shell expands the braces into separate words.",
    .upstream = "MindSpeed:mindspeed/core/qos/qos.py:init_qos",
    .bad = "--aiqos --aiqos-mode manual --aiqos-schedule tp:6",
    .good = "--aiqos --aiqos-mode manual --aiqos-schedule '{tp:high}'",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::aiqos) && c.on(flag::aiqos_schedule) && to_lower(c[flag::aiqos_mode]) == "manual" &&
            !is_schedule(c[flag::aiqos_schedule])) {
          c.report(flag::aiqos_schedule, "{} is not a list of priorities", c.shown(flag::aiqos_schedule))
            .help("write it as '{tp:high,pp:middle,dp:low}'");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::aiqos,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::aiqos); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::aiqos
