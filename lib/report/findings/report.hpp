#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/diagnostic.hpp"
#include "flags/stack.hpp"

namespace trainplan {

struct Checked;
struct CheckedTool;

/// A label with its source line, ready to show.
struct ShownLabel {
  /// Empty if the label points nowhere.
  std::string file;
  bool is_command_line = false;
  int line = 0;
  int column = 0;
  int end_column = 0;
  /// The line, cut to a readable length, in three printable pieces.
  std::string before;
  std::string marked;
  std::string after;
  std::string text;
};

struct ShownFix {
  std::string title;
  bool is_safe = false;
  std::vector<FileEdit> edits;
};

/// A Diagnostic in the user's spelling and with no secrets, which no longer needs its source files.
struct ShownFinding {
  const RuleInfo* rule = nullptr;
  Severity severity = Severity::error;
  std::string message;
  ShownLabel primary;
  std::vector<ShownLabel> related;
  std::vector<std::string> notes;
  std::string help;
  std::vector<std::string> flags;
  /// Stays the same when other lines of the file change.
  std::string fingerprint;
  std::vector<ShownFix> fixes;
  /// What a baseline may hold instead, if the program that wrote it hid no secret on the line, or pointed at another
  /// of the finding's lines. These are never shown.
  std::vector<std::string> other_fingerprints;
};

struct ShownUnchecked {
  std::string_view rule;
  std::string needs;
};

struct ShownCheckout {
  std::string path;
  std::string release;
};

struct ConfigReport {
  std::string source;
  /// Of the launch command, for telling a file's launches apart. 0 if there is none.
  int line = 0;
  const Stack* stack = nullptr;
  std::string stack_reason;
  std::optional<std::int64_t> world_size;
  std::optional<std::string> entry;
  std::vector<std::optional<std::string>> argv;
  std::vector<ShownUnchecked> unchecked;
  std::vector<ShownFinding> findings;
  /// A baseline has hidden errors or warnings, so the launch is not clean.
  bool has_baselined_problems = false;
  /// The file that `line` is in, if that is a script which the source calls.
  std::string called_file;
  /// The findings that are shown with another launch instead.
  std::vector<ShownFinding> repeated;
  bool is_stack_stated = false;
  /// All that were held possible.
  StackSet releases = 0;
  /// From the top project down.
  std::vector<ShownCheckout> checkouts;
  /// The name of the converter or preprocessor, if it is a run of one and no launch.
  std::string_view tool;
  /// Its text was not understood, so nothing else was checked.
  bool is_unreadable = false;
  /// `--select` has hidden errors or warnings.
  bool has_unselected_problems = false;

  /// "the checkout, a fork of Megatron-LM 0.15.3". Empty if what the user stated says it all.
  std::string reason_for_release() const;
};

/// A file that was not checked.
struct SkippedFile {
  std::string source;
  std::string reason;
  /// The user named it, or it could not be read, so the run as a whole could not check.
  bool is_failure = false;
};

/// A finding that `--fix` has mended, as it was just before.
struct FixedFinding {
  std::string source;
  ShownFinding finding;
  std::string title;
  bool is_safe = false;
};

struct Report {
  std::vector<ConfigReport> configs;
  std::vector<SkippedFile> skipped;
  /// Findings that were left out because a baseline has them.
  int baselined = 0;
  /// All that were checked. In a file with a launch, only those with a finding are among `configs`.
  int tool_runs = 0;
  std::vector<FixedFinding> fixed;

  int count(Severity severity) const;
};

ConfigReport report_on(const std::string& source, const Checked& checked);
ConfigReport report_on(const std::string& source, const CheckedTool& tool);

/// A script that is called or sourced gives each launch that goes through it the same findings. This leaves each with
/// the script's own launch if that was checked, and otherwise with the first.
void set_repeats_aside(Report& report);

/// Keeps only the findings of these rules and phases, and those that say why a launch could not be read.
void select_findings(Report& report, std::span<const std::string> names);

/// When the job meets the finding: "the job stops while it builds the model". Empty if that goes without saying.
std::string consequence_of(const RuleInfo& rule, Severity severity);

}  // namespace trainplan
