#include "input/shell/launch/launcher_settings.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/launch/cluster_options.hpp"
#include "input/shell/launch/rendezvous.hpp"

namespace trainplan::shell {
namespace {

/// The variable that gives all of an option's value.
std::optional<FeedingVariable> variable_behind(const OptionUse* use, const Trace& trace) {
  if (use == nullptr || use->value.runs().size() != 1) {
    return std::nullopt;
  }
  const Text::Run& run = use->value.runs().front();
  if (run.unknown != nullptr && is_variable_name(run.unknown->name)) {
    return FeedingVariable{run.unknown->name, true};
  }
  for (const auto& [name, place] : trace.defaults) {
    if (is_variable_name(name) && run.source.starts_in(place)) {
      return FeedingVariable{name, true};
    }
  }
  const std::string_view written = run.use ? run.use.text() : "";
  const std::string_view name = written.starts_with("${") ? written.substr(2, written.size() - 3)
                                                          : written.substr(written.starts_with('$') ? 1 : 0);
  return is_variable_name(name) ? std::optional(FeedingVariable{std::string(name)}) : std::nullopt;
}

}  // namespace

void read_launcher_settings(const Start& start, const Call& call, const Trace& trace, Launch& launch) {
  std::string& program = launch.launcher_settings["program"];
  for (const Field& field : start.prefix.first(start.prefix.size() - start.launcher_options.size())) {
    program += field.count == Field::Count::none ? "" : (program.empty() ? "" : " ") + field.text.shown();
  }
  launch.elsewhere = call.elsewhere;
  const auto options = launcher_options_of(start, call);
  if (!options) {
    return;
  }
  for (const OptionUse& use : options->uses) {
    if (use.option == nullptr) {
      program += " " + use.value.shown();
    } else if (!use.option->sets_size() && use.option->role != OptionRole::node_rank) {
      launch.launcher_settings[std::string(use.option->name.substr(2))] = use.value.shown();
    }
  }
  const Rendezvous rendezvous = rendezvous_of(*options);
  launch.feeding = {variable_behind(rendezvous.rank, trace), variable_behind(rendezvous.address, trace),
                    variable_behind(rendezvous.port, trace)};
}

}  // namespace trainplan::shell
