#include <span>

#include "report/findings/formats.hpp"

namespace trainplan {
namespace {

constexpr int k_report_schema_version = 1;

void write_location(JsonWriter& json, const ShownLabel& label) {
  json.key("location");
  if (label.file.empty()) {
    json.null();
    return;
  }
  json.begin_object(JsonWriter::Layout::compact).field("file", label.file).field("line", label.line);
  json.field("column", label.column).field("end_column", label.end_column).end_object();
}

void write_fix(JsonWriter& json, const ShownFix& fix) {
  json.begin_object().field("title", fix.title).field("safe", fix.is_safe).key("edits").begin_array();
  for (const FileEdit& edit : fix.edits) {
    json.begin_object(JsonWriter::Layout::compact).field("file", edit.file).field("start", edit.start);
    json.field("end", edit.end).field("text", edit.text).end_object();
  }
  json.end_array().end_object();
}

void write_config(JsonWriter& json, const ConfigReport& config) {
  json.begin_object().field("source", config.source).field("kind", config.tool.empty() ? "launch" : "tool");
  json.field("stack", config.stack->name);
  json.field("stack_version", config.stack->version).field("stack_inferred", !config.is_stack_stated);
  write_code_in_use(json, config);
  json.field("world_size", config.world_size).field("entry", config.entry).field("argv", config.argv);
  json.key("unchecked").begin_array();
  for (const ShownUnchecked& rule : config.unchecked) {
    json.begin_object(JsonWriter::Layout::compact).field("rule", rule.rule).field("needs", rule.needs).end_object();
  }
  json.end_array();
  write_findings(json, config.findings);
  json.end_object();
}

}  // namespace

void write_code_in_use(JsonWriter& json, const ConfigReport& config) {
  json.field("releases", labels_of(config.releases)).key("checkout");
  if (config.checkouts.empty()) {
    json.null();
    return;
  }
  const ShownCheckout& top = config.checkouts.front();
  json.begin_object().field("path", top.path).field("release", top.release).key("under").begin_array();
  for (const auto& [path, release] : std::span(config.checkouts).subspan(1)) {
    json.begin_object(JsonWriter::Layout::compact).field("path", path).field("release", release).end_object();
  }
  json.end_array().end_object();
}

void write_findings(JsonWriter& json, const std::vector<ShownFinding>& findings) {
  json.key("diagnostics").begin_array();
  for (const ShownFinding& finding : findings) {
    json.begin_object().field("rule", finding.rule->name).field("severity", name_of(finding.severity));
    json.field("phase", name_of(finding.rule->phase)).field("message", finding.message).field("help", finding.help);
    json.field("flags", finding.flags).field("notes", finding.notes);
    write_location(json, finding.primary);
    json.key("related").begin_array();
    for (const ShownLabel& label : finding.related) {
      json.begin_object(JsonWriter::Layout::compact).field("message", label.text);
      write_location(json, label);
      json.end_object();
    }
    json.end_array().key("fixes").begin_array();
    for (const ShownFix& fix : finding.fixes) {
      write_fix(json, fix);
    }
    json.end_array().field("fingerprint", finding.fingerprint).end_object();
  }
  json.end_array();
}

std::string findings_as_json(const Report& report) {
  JsonWriter json;
  json.begin_object().field("schema_version", k_report_schema_version).key("configs").begin_array();
  // Programs find a launch by its index, which a converter in an earlier file must not change.
  for (const bool takes_launches : {true, false}) {
    for (const ConfigReport& config : report.configs) {
      if (config.tool.empty() == takes_launches) {
        write_config(json, config);
      }
    }
  }
  json.end_array().key("skipped").begin_array();
  for (const SkippedFile& file : report.skipped) {
    json.begin_object(JsonWriter::Layout::compact)
      .field("source", file.source)
      .field("reason", file.reason)
      .end_object();
  }
  json.end_array().key("fixed").begin_array();
  for (const FixedFinding& each : report.fixed) {
    json.begin_object().field("source", each.source).field("rule", each.finding.rule->name);
    json.field("message", each.finding.message).field("title", each.title).field("safe", each.is_safe);
    write_location(json, each.finding.primary);
    json.end_object();
  }
  return json.end_array().field("baselined", report.baselined).end_object().finish();
}

}  // namespace trainplan
