#include "input/shell/launch/launcher_check.hpp"

#include <algorithm>
#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::shell {
namespace {

constexpr std::string_view k_slurm_prefix = "SLURM";

/// Whether a part of the value is the default of an input whose name starts so.
bool takes_default(const OptionUse* use, const Trace& trace, std::string_view prefix) {
  return use != nullptr && std::ranges::any_of(use->value.runs(), [&](const Text::Run& run) {
           return std::ranges::any_of(trace.defaults, [&](const auto& taken) {
             return taken.first.starts_with(prefix) &&
                    (taken.first == run.variable || run.source.starts_in(taken.second));
           });
         });
}

}  // namespace

std::optional<NodeRange> parse_node_range(std::string_view text) {
  const std::size_t colon = text.find(':');
  const auto least = parse_python_int(text.substr(0, colon));
  const auto most = colon == std::string_view::npos ? least : parse_python_int(text.substr(colon + 1));
  return least && most && *least > 0 && *least <= *most ? std::optional(NodeRange{*least, *most}) : std::nullopt;
}

std::optional<std::string_view> LauncherCheck::value_of(const OptionUse* use) const {
  if (use == nullptr || use->fault != OptionFault::none || use->value.cause() != nullptr ||
      use->value.bytes().ends_with('\r') || std::ranges::count(draft.placeholders, use->spelling, &Label::text) > 0) {
    return std::nullopt;
  }
  return use->value.bytes();
}

std::optional<std::int64_t> LauncherCheck::integer_of(const OptionUse* use) const {
  return parse_python_int(value_of(use).value_or(""));
}

std::optional<NodeRange> LauncherCheck::nodes() const {
  if (const auto count = draft.launch.cluster.nodes) {
    return NodeRange{*count, *count};
  }
  return parse_node_range(value_of(find(OptionRole::nodes)).value_or(""));
}

bool LauncherCheck::is_default(const OptionUse* use) const {
  return takes_default(use, trace, "");
}

bool LauncherCheck::is_slurm_default(const OptionUse* use) const {
  return takes_default(use, trace, k_slurm_prefix);
}

bool LauncherCheck::is_expanded_once() const {
  const Location command = call.script->place(call.command->span);
  return call.script->file != nullptr && std::ranges::any_of(start.prefix, [&](const Field& field) {
           return program_in(field) == "srun" && field.word.starts_in(command);
         });
}

bool LauncherCheck::is_same_for_all_tasks() const {
  // A shell that srun starts may work a word out from a variable that was taken to be empty.
  const auto is_of_slurm = [](const auto& taken) { return taken.first.starts_with(k_slurm_prefix); };
  return is_expanded_once() || (trace.assumed.empty() && std::ranges::none_of(trace.defaults, is_of_slurm));
}

bool LauncherCheck::chooses_devices() const {
  return std::ranges::any_of(draft.launch.env,
                             [](const auto& variable) { return variable.name.ends_with("_VISIBLE_DEVICES"); });
}

Location LauncherCheck::origin_of(const OptionUse* use) const {
  if (use == nullptr) {
    return draft.launch.where;
  }
  const Location value = use->end > 0 ? word_from(start.launcher_options[use->end - 1]).origin() : use->value.source();
  return value ? value : draft.launch.where;
}

Diagnostic& LauncherCheck::report(const RuleInfo& rule, const OptionUse* use, std::string message) const {
  Diagnostic& finding = draft.launch.diagnostics.emplace_back(rule, origin_of(use), std::move(message));
  soften(finding, is_default(use), "this is a default, which the job's environment may replace");
  return finding;
}

void LauncherCheck::soften(Diagnostic& finding, bool is_in_doubt, std::string_view reason) {
  if (is_in_doubt && finding.severity == Severity::error) {
    finding.severity = Severity::warning;
    finding.notes.emplace_back(reason);
  }
}

}  // namespace trainplan::shell
