#include "server/summaries.hpp"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "base/number.hpp"
#include "base/text.hpp"
#include "plan/fit/figures.hpp"
#include "plan/memory/budget.hpp"

namespace trainplan::server {
namespace {

constexpr std::size_t k_most_summaries = 20;

std::string estimates_of(const Checked& checked, const std::optional<Device>& stated) {
  const Device device = stated.value_or(usual_device(checked.stack()));
  Reader c(checked.resolution);
  const memory::Assessment assessment = memory::assess(c, device);
  if (!assessment.estimate) {
    throw Undecided{};
  }
  const fit::Figures figures = fit::figures_of(c, assessment, device);
  std::vector<std::string> sizes;
  for (const auto& [name, size] : {std::pair("TP", figures.split.tp),
                                   {"CP", figures.split.cp},
                                   {"PP", figures.schedule.stages},
                                   {"DP", figures.split.dp}}) {
    sizes.push_back(size > 1 || sizes.size() == 3 ? fmt::format("{} {}", name, size) : "");
  }
  std::erase(sizes, "");
  return fmt::format("{}{} | {} of {} | about {:.3g} s a step on {}", join(sizes, " x "),
                     figures.stated_ep > 1 ? fmt::format(", EP {}", figures.stated_ep) : "",
                     format_bytes(static_cast<double>(figures.memory.peak_bytes)),
                     format_bytes(static_cast<double>(figures.budget.usable_bytes())), figures.step.seconds.total(),
                     device.name_on(checked.stack()));
}

std::vector<std::pair<Location, std::string>> summaries_of(const Document& document) {
  std::vector<std::pair<Location, std::string>> summaries;
  for (const Checked& checked : document.verdict->launches) {
    const Launch& launch = *checked.job->launch;
    // A job that is too large has the error of the estimate, and its figures are then most wanted.
    if (launch.is_unreadable || checked.count_findings(checked.resolution, Severity::error) > 0 ||
        summaries.size() == k_most_summaries) {
      continue;
    }
    const auto estimates = checked.world_size() ? decided([&] {
                                                    return estimates_of(checked, document.verdict->device);
                                                  }).value_or("its memory cannot be estimated")
                                                : "give `cluster` in .trainplan.yaml for estimates";
    summaries.emplace_back(document.holds(launch.where) ? launch.where : Location(),
                           fmt::format("{} {} | {}", checked.stack().name, checked.stack().version, estimates));
  }
  return summaries;
}

}  // namespace

void write_lenses(JsonWriter& json, const Document& document) {
  json.begin_array();
  for (const auto& [place, text] : summaries_of(document)) {
    write_range(json.begin_object(), document.text, place.offset, place.offset);
    json.key("command").begin_object().field("title", text).field("command", "").end_object().end_object();
  }
  json.end_array();
}

void write_hints(JsonWriter& json, const Document& document) {
  json.begin_array();
  for (const auto& [place, text] : summaries_of(document)) {
    const std::size_t line_end = std::min(document.text.find_first_of("\r\n", place.offset), document.text.size());
    write_position(json.begin_object().key("position"), position_at(document.text, line_end));
    json.field("label", text).field("paddingLeft", true).end_object();
  }
  json.end_array();
}

}  // namespace trainplan::server
