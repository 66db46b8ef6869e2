#include <cmath>

#include "base/json_writer.hpp"
#include "plan/memory/budget.hpp"
#include "plan/memory/not_modelled.hpp"
#include "report/common/memory_json.hpp"
#include "report/common/step_json.hpp"
#include "report/findings/formats.hpp"
#include "report/fit/changes.hpp"

namespace trainplan {
namespace {

constexpr int k_fit_schema_version = 1;

void write_sizes(JsonWriter& json, const fit::Figures& figures) {
  const memory::Degrees& split = figures.split;
  json.key("parallel")
    .begin_object(JsonWriter::Layout::compact)
    .field("tp", std::llround(split.tp))
    .field("cp", std::llround(split.cp));
  json.field("pp", figures.schedule.stages).field("vpp", figures.schedule.chunks).field("dp", std::llround(split.dp));
  json.field("ep", figures.stated_ep).field("tp_x", split.is_tp_2d() ? std::llround(split.tp_x) : 1);
  json.field("tp_y", split.is_tp_2d() ? std::llround(split.tp_y) : 1).field("micro_batch_size", figures.micro_batch);
  json.field("num_microbatches", figures.schedule.microbatches).end_object();
}

void write_figures(JsonWriter& json, const fit::Figures& figures, const Checked& checked) {
  write_sizes(json, figures);
  json.field("fullest_stage", figures.fullest_stage).key("memory");
  write_memory(json, figures.memory, figures.budget);
  json.field("usable_bytes", figures.budget.usable_bytes()).field("margin", figures.budget.margin);
  json.field("excess_bytes", std::max<std::int64_t>(0, figures.excess_bytes()));
  json.field("pinned_host_bytes", figures.pinned_host_bytes);
  Reader c(checked.resolution);
  json.field("not_modelled", memory::flags_not_modelled(c));
  write_step(json.key("estimated_step"), figures.step);
}

void write_side_effects(JsonWriter& json, const std::vector<fit::SideEffect>& effects) {
  json.begin_array();
  for (const fit::SideEffect& effect : effects) {
    json.begin_object(JsonWriter::Layout::compact).field("name", effect.name).field("affects", effect.affected());
    json.field("message", effect.message).end_object();
  }
  json.end_array();
}

void write_proposal(JsonWriter& json, const fit::Proposal& proposal, const FitReport& report) {
  const ShownChanges changes = changes_in(proposal, report);
  json.begin_object().key("changes").begin_array();
  for (const ShownChange& change : changes.flags) {
    json.begin_object(JsonWriter::Layout::compact).field("flag", change.spec->spelling).field("from", change.before);
    json.field("to", change.after).field("variable", change.variable).end_object();
  }
  json.end_array().key("env").begin_object(JsonWriter::Layout::compact);
  for (const auto& [name, value] : changes.env) {
    json.field(name, value);
  }
  json.end_object().field("new_warnings", changes.new_warnings).field("moves_weights", proposal.moves_weights);
  write_side_effects(json.key("side_effects"), proposal.side_effects);
  json.field("starts_on_stock", proposal.checked.starts_on_stock);
  write_figures(json, proposal.figures, proposal.checked);
  json.field("argv", report_on(report.source, proposal.checked).argv).end_object();
}

void write_assumptions(JsonWriter& json, const FitReport& report) {
  const Device& device = report.request.device;
  json.key("device").begin_object(JsonWriter::Layout::compact);
  json.field("chip", device.name.empty() ? std::nullopt : std::optional(device.name));
  json.field("memory_bytes", device.memory_bytes);
  json.field("rates_from", device.name_on(report.checked.stack()));
  json.end_object().key("assumptions").begin_object();
  for (const Assumption& assumption : assumptions()) {
    json.key(assumption.name).begin_object(JsonWriter::Layout::compact);
    json.field("value", to_millionths(assumption.in_units(report.result.machine)));
    json.field("unit", assumption.unit).end_object();
  }
  json.end_object();
}

}  // namespace

std::string fit_as_json(const FitReport& report) {
  const fit::Result& result = report.result;
  const ConfigReport config = report_on(report.source, report.checked);
  JsonWriter json;
  json.begin_object().field("schema_version", k_fit_schema_version).field("source", config.source);
  json.field("stack", config.stack->name).field("stack_version", config.stack->version).field("entry", config.entry);
  json.field("world_size", config.world_size).field("global_batch_size", result.global_batch);
  write_assumptions(json, report);
  json.field("layouts_tried", result.layouts_tried).field("candidates_checked", result.candidates_checked);
  json.field("cut_short", result.is_cut_short).key("current");
  if (result.current) {
    write_figures(json.begin_object(), *result.current, report.checked);
    json.end_object();
  } else {
    json.null();
  }
  json.key("proposals").begin_array();
  for (const fit::Proposal& proposal : result.proposals) {
    write_proposal(json, proposal, report);
  }
  json.end_array().key("closest");
  if (result.closest) {
    write_proposal(json, *result.closest, report);
  } else {
    json.null();
  }
  json.key("by_nodes").begin_array();
  for (const fit::ClusterSize& size : report.sizes) {
    json.begin_object().field("nodes", size.nodes).field("devices_per_node", size.devices_per_node);
    write_figures(json.field("global_batch_size", size.global_batch), size.figures, report.checked);
    json.end_object();
  }
  json.end_array().key("obstacles").begin_array();
  for (const fit::Obstacle& obstacle : result.obstacles) {
    json.begin_object(JsonWriter::Layout::compact)
      .field("rule", obstacle.rule->name)
      .field("severity", name_of(obstacle.rule->severity));
    json.field("candidates", obstacle.candidates).field("can_be_allowed", obstacle.can_be_allowed).end_object();
  }
  json.end_array();
  write_side_effects(json.key("avoided_side_effects"), result.avoided_effects);
  write_findings(json, config.findings);
  return json.end_object().finish();
}

}  // namespace trainplan
