#include "server/findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/encoding.hpp"
#include "base/secret_scan.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "report/findings/formats.hpp"
#include "workspace/mender.hpp"

namespace trainplan::server {
namespace {

constexpr std::size_t k_most_shown = 100;
/// A launch that is only begun lacks many flags, all at one place.
constexpr std::ptrdiff_t k_most_at_one_place = 3;
constexpr std::string_view k_fix_all = "source.fixAll.trainplan";

struct Marker {
  const Diagnostic* finding;
  ShownFinding shown;
  /// In the document. Nowhere stands for its start.
  Location place;
};

/// A finding in a sourced file is shown where the document leads to it.
Location place_in(const Document& document, const Diagnostic& finding, Location launch) {
  if (document.holds(finding.primary.where)) {
    return finding.primary.where;
  }
  const auto own = std::ranges::find_if(finding.related,
                                        [&](const Label& label) { return document.holds(label.where); });
  return own != finding.related.end() ? own->where : document.holds(launch) ? launch : Location();
}

void add_markers(const Document& document, std::span<const Diagnostic> findings, ConfigReport report, Location launch,
                 std::vector<Marker>& markers) {
  const auto is_about_text = [](const Diagnostic& finding) { return finding.rule->phase <= Phase::parse; };
  // While the text is half typed, the job that it describes is not the one meant.
  const bool is_half_typed = std::ranges::any_of(
    findings, [&](const Diagnostic& finding) { return is_about_text(finding) && finding.severity == Severity::error; });
  for (std::size_t index = 0; index < findings.size() && markers.size() < k_most_shown; ++index) {
    const Diagnostic& finding = findings[index];
    Marker marker{&finding, std::move(report.findings[index]), place_in(document, finding, launch)};
    const auto is_same = [&](const Marker& other) {
      return other.place == marker.place && other.shown.message == marker.shown.message;
    };
    const bool is_consequence = is_half_typed && !is_about_text(finding) && finding.primary.where == launch;
    if (!is_consequence && std::ranges::none_of(markers, is_same) &&
        std::ranges::count(markers, marker.place, &Marker::place) < k_most_at_one_place) {
      markers.push_back(std::move(marker));
    }
  }
}

std::vector<Marker> markers_of(const Document& document) {
  std::vector<Marker> markers;
  for (const Checked& checked : document.verdict->launches) {
    add_markers(document, checked.diagnostics, report_on(document.path, checked), checked.job->launch->where, markers);
  }
  for (const CheckedTool& tool : document.verdict->tools) {
    add_markers(document, tool.diagnostics, report_on(document.path, tool), tool.call->where, markers);
  }
  return markers;
}

void write_related(JsonWriter& json, const Document& document, Location place, std::string_view text) {
  json.begin_object().key("location").begin_object().field("uri", document.uri_of(place));
  write_range(json, place);
  json.end_object().field("message", printable(text.empty() ? "this has a part in it" : text)).end_object();
}

void write_marker(JsonWriter& json, const Document& document, const Marker& marker) {
  const auto& [finding, shown, place] = marker;
  const bool is_elsewhere = finding->primary.where && !document.holds(finding->primary.where);
  write_range(json.begin_object(), place);
  json.field("severity", static_cast<int>(shown.severity) + 1)
    .field("source", "trainplan")
    .field("code", shown.rule->name);
  const std::string origin = is_elsewhere
                               ? fmt::format("{}:{}: ", printable(file_name_of(shown.primary.file)), shown.primary.line)
                               : "";
  json.field("message", origin + full_message(shown)).key("relatedInformation").begin_array();
  if (is_elsewhere) {
    write_related(json, document, finding->primary.where, "the place to edit");
  }
  auto text = shown.related.begin();
  for (const Label& label : finding->related) {
    if (label.where) {
      write_related(json, document, label.where, (text++)->text);
    }
  }
  json.end_array().end_object();
}

void write_quick_fix(JsonWriter& json, const Document& document, const Marker& marker, const Fix& fix,
                     const ShownFix& shown) {
  json.begin_object()
    .field("title", printable(shown.title))
    .field("kind", "quickfix")
    .field("isPreferred", fix.is_safe);
  write_marker(json.key("diagnostics").begin_array(), document, marker);
  json.end_array().key("edit").begin_object().key("changes").begin_object();
  for (auto edit = fix.edits.begin(); edit != fix.edits.end();) {
    const std::string uri = document.uri_of(edit->where);
    json.key(uri).begin_array();
    for (; edit != fix.edits.end() && document.uri_of(edit->where) == uri; ++edit) {
      write_range(json.begin_object(), edit->where);
      json.field("newText", edit->text).end_object();
    }
    json.end_array();
  }
  json.end_object().end_object().end_object();
}

/// One edit of whole lines, from the first that differs to the last, so that the cursor stays where it can.
void write_fix_all(JsonWriter& json, const Document& document, std::string_view after) {
  const std::string_view before = document.text;
  const auto shared_start = static_cast<std::size_t>(std::ranges::mismatch(before, after).in1 - before.begin());
  const std::size_t start = before.substr(0, shared_start).rfind('\n') + 1;
  const auto same_end = std::mismatch(before.rbegin(), before.rend() - static_cast<std::ptrdiff_t>(start),
                                      after.rbegin(), after.rend() - static_cast<std::ptrdiff_t>(start));
  const std::size_t line_end = before.find('\n', static_cast<std::size_t>(before.rend() - same_end.first));
  const std::size_t kept = line_end == std::string_view::npos ? 0 : before.size() - line_end - 1;
  json.begin_object().field("title", "Apply trainplan's safe fixes").field("kind", k_fix_all);
  json.key("edit").begin_object().key("changes").begin_object().key(document.uri).begin_array().begin_object();
  write_range(json, before, start, before.size() - kept);
  json.field("newText", after.substr(start, after.size() - kept - start)).end_object().end_array();
  json.end_object().end_object().end_object();
}

}  // namespace

void write_diagnostics(JsonWriter& json, const Document& document) {
  json.begin_array();
  if (const std::string& fault = document.verdict->fault; !fault.empty()) {
    write_range(json.begin_object(), Location());
    json.field("severity", 1)
      .field("source", "trainplan")
      .field("message", printable(without_secrets(fault)))
      .end_object();
  }
  for (const Marker& marker : markers_of(document)) {
    write_marker(json, document, marker);
  }
  json.end_array();
}

void write_code_actions(JsonWriter& json, const Document& document, const JsonNode& request, const Workspace& workspace,
                        const Settings& settings) {
  const std::vector<JsonNode>& only = request.at("context").at("only").items;
  const auto is_wanted = [&](std::string_view kind) {
    return only.empty() ||
           std::ranges::any_of(only, [&](const JsonNode& asked) { return kind.starts_with(asked.text); });
  };
  // Editors ask at the cursor, and people expect the fixes of its whole line.
  const std::string_view text = document.text;
  const std::size_t first = text.substr(0, offset_at(text, request.at("range").at("start"))).rfind('\n') + 1;
  const std::size_t last = text.find('\n', offset_at(text, request.at("range").at("end")));
  bool has_safe_fix = false;
  json.begin_array();
  for (const Marker& marker : markers_of(document)) {
    for (const Fix& fix : marker.finding->fixes) {
      has_safe_fix = has_safe_fix || fix.is_safe;
      // The report has left out those that would show a secret.
      const auto shown = std::ranges::find(marker.shown.fixes, fix.title, &ShownFix::title);
      if (is_wanted("quickfix") && marker.place.offset <= last && marker.place.end() >= first &&
          shown != marker.shown.fixes.end()) {
        write_quick_fix(json, document, marker, fix, *shown);
      }
    }
  }
  if (has_safe_fix && is_wanted(k_fix_all)) {
    Mender mender(workspace, settings, {.only_file = document.path});
    mender.mend({&document.path, 1});
    for (const FileChange& change : mender.changes()) {
      write_fix_all(json, document, change.after);
    }
  }
  json.end_array();
}

}  // namespace trainplan::server
