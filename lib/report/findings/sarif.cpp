#include <fmt/core.h>

#include <algorithm>

#include "base/path.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "report/findings/formats.hpp"

namespace trainplan {
namespace {

void write_sarif_text(JsonWriter& json, std::string_view key, std::string_view text) {
  json.key(key).begin_object(JsonWriter::Layout::compact).field("text", text).end_object();
}

/// In a message, `[text](target)` would make a link.
std::string sarif_message(std::string_view text) {
  return replace_all(text, "](", "\\](");
}

/// The command line and standard input have no URI. Code scanning drops a result that is in no file, so one that has
/// none of its own goes to the file that was checked, if there is one.
void write_sarif_place(JsonWriter& json, const ShownLabel& label, const ConfigReport& config) {
  const bool has_own_file = is_file_name(label.file);
  if (has_own_file || is_file_name(config.source)) {
    json.key("physicalLocation").begin_object(JsonWriter::Layout::compact).key("artifactLocation").begin_object();
    json.field("uri", uri_of(has_own_file ? label.file : config.source)).end_object();
    if (has_own_file) {
      json.key("region").begin_object().field("startLine", label.line).field("startColumn", label.column);
      json.field("endColumn", label.end_column).end_object();
    }
    json.end_object();
  }
  if (const std::string& place = label.file.empty() ? config.source : label.file; !is_file_name(place)) {
    json.key("logicalLocations").begin_array(JsonWriter::Layout::compact).begin_object();
    json.field("name", place == "-" ? "standard input" : "command line").end_object().end_array();
  }
}

void write_sarif_rule(JsonWriter& json, const RuleInfo& rule) {
  json.begin_object().field("id", rule.name);
  write_sarif_text(json, "shortDescription", replace_all(rule.name, "-", " "));
  write_sarif_text(json, "fullDescription", rule.why);
  write_sarif_text(json, "help", fmt::format("{} Run `trainplan explain {}` for examples.", rule.why, rule.name));
  json.key("defaultConfiguration")
    .begin_object(JsonWriter::Layout::compact)
    .field("level", name_of(rule.severity))
    .end_object();
  json.key("properties").begin_object(JsonWriter::Layout::compact).field("phase", name_of(rule.phase)).end_object();
  json.end_object();
}

void write_sarif_fix(JsonWriter& json, const ShownFix& fix) {
  json.begin_object();
  write_sarif_text(json, "description", sarif_message(fix.title));
  json.key("properties").begin_object(JsonWriter::Layout::compact).field("safe", fix.is_safe).end_object();
  json.key("artifactChanges").begin_array();
  for (auto edit = fix.edits.begin(); edit != fix.edits.end();) {
    const std::string& file = edit->file;
    json.begin_object().key("artifactLocation").begin_object(JsonWriter::Layout::compact).field("uri", uri_of(file));
    json.end_object().key("replacements").begin_array();
    for (; edit != fix.edits.end() && edit->file == file; ++edit) {
      json.begin_object(JsonWriter::Layout::compact).key("deletedRegion").begin_object();
      json.field("startLine", edit->line).field("startColumn", edit->column).field("endLine", edit->end_line);
      json.field("endColumn", edit->end_column).end_object();
      write_sarif_text(json, "insertedContent", edit->text);
      json.end_object();
    }
    json.end_array().end_object();
  }
  json.end_array().end_object();
}

void write_sarif_result(JsonWriter& json, const ShownFinding& finding, const ConfigReport& config,
                        std::ptrdiff_t rule_index) {
  json.begin_object()
    .field("ruleId", finding.rule->name)
    .field("ruleIndex", rule_index)
    .field("level", name_of(finding.severity));
  write_sarif_text(json, "message", sarif_message(full_message(finding)));
  json.key("locations").begin_array().begin_object();
  write_sarif_place(json, finding.primary, config);
  json.end_object().end_array().key("relatedLocations").begin_array();
  for (const ShownLabel& label : finding.related) {
    json.begin_object().field("id", &label - finding.related.data());
    write_sarif_place(json, label, config);
    if (!label.text.empty()) {
      write_sarif_text(json, "message", sarif_message(label.text));
    }
    json.end_object();
  }
  json.end_array().key("fixes").begin_array();
  for (const ShownFix& fix : finding.fixes) {
    if (std::ranges::all_of(fix.edits, is_file_name, &FileEdit::file)) {
      write_sarif_fix(json, fix);
    }
  }
  json.end_array().key("partialFingerprints").begin_object(JsonWriter::Layout::compact);
  json.field("trainplan/v1", finding.fingerprint).end_object().end_object();
}

/// Without this, a file that could not be read would look clean.
void write_sarif_invocation(JsonWriter& json, const Report& report) {
  json.begin_object().field("executionSuccessful", std::ranges::none_of(report.skipped, &SkippedFile::is_failure));
  json.key("toolExecutionNotifications").begin_array();
  for (const SkippedFile& file : report.skipped) {
    if (file.is_failure) {
      json.begin_object().field("level", "error");
      write_sarif_text(json, "message", sarif_message(file.reason));
      json.end_object();
    }
  }
  json.end_array().end_object();
}

}  // namespace

std::string findings_as_sarif(const Report& report) {
  JsonWriter json;
  json.begin_object().field("$schema", "https://json.schemastore.org/sarif-2.1.0.json").field("version", "2.1.0");
  json.key("runs").begin_array().begin_object().field("columnKind", "unicodeCodePoints").key("results").begin_array();
  std::vector<const RuleInfo*> rules;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      if (std::ranges::count(rules, finding.rule) == 0) {
        rules.push_back(finding.rule);
      }
      write_sarif_result(json, finding, config, std::ranges::find(rules, finding.rule) - rules.begin());
    }
  }
  json.end_array().key("invocations").begin_array();
  write_sarif_invocation(json, report);
  json.end_array().key("tool").begin_object().key("driver").begin_object();
  json.field("name", "trainplan").field("version", version()).key("rules").begin_array();
  for (const RuleInfo* rule : rules) {
    write_sarif_rule(json, *rule);
  }
  return json.end_array().end_object().end_object().end_object().end_array().end_object().finish();
}

}  // namespace trainplan
