#include "check/tools/tool_fix.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

/// A run's flags and values, whatever their order and form.
std::map<std::string_view, std::string> settings_of(const CheckedTool& tool) {
  std::map<std::string_view, std::string> settings;
  for (const ToolArguments::Given& given : tool.arguments.given) {
    settings[given.spec->spelling] = given.spec->is_switch()    ? ""
                                     : given.value.is_unknown() ? given.words.back().text
                                                                : given.value.to_string();
  }
  return settings;
}

bool is_as_intended(const CheckedTool& before, const CheckedTool& after, const ToolChange& change) {
  auto intended = settings_of(before);
  const auto settings = settings_of(after);
  const auto written = settings.find(change.spelling);
  if (change.removes) {
    intended.erase(change.spelling);
  } else {
    intended[change.spelling] = change.misspelt != nullptr && written != settings.end() ? written->second
                                                                                        : change.value;
  }
  const auto problems_of = [](const CheckedTool& tool) {
    return std::ranges::count_if(tool.diagnostics, [](const Diagnostic& d) { return d.severity != Severity::note; });
  };
  const auto errors_of = [](const CheckedTool& tool) {
    return std::ranges::count(tool.diagnostics, Severity::error, &Diagnostic::severity);
  };
  return settings == intended && after.arguments.unknown_flags.size() <= before.arguments.unknown_flags.size() &&
         errors_of(after) <= errors_of(before) && problems_of(after) <= problems_of(before);
}

}  // namespace

ToolTrial::ToolTrial(const CheckedTool& tool, const CheckOptions& options)
    : m_tool(tool),
      m_options(options),
      // The shares of all the runs of a script add up to a few times the limit for one input.
      m_work_bytes_left(tool.origin ? limits::k_fix_work_bytes / 8 / (tool.origin.index + 1) : 0) {}

std::optional<Fix> ToolTrial::run(const ToolChange& change, const std::function<bool(const CheckedTool&)>& is_mended) {
  for (edit::Revision& revision : m_tool.origin ? revisions_for(change) : edit::Revisions()) {
    FileTexts texts;
    for (const TextEdit& edit : put_in_order(revision.edits) ? revision.edits : std::vector<TextEdit>()) {
      if (!edit.where.file->is_command_line) {
        texts[edit.where.file->path] = edited_bytes(*edit.where.file, revision.edits);
      }
    }
    const std::optional<Input> edited = texts.empty() ? std::nullopt : read_with(texts);
    if (!edited || !spares_others(*edited)) {
      continue;
    }
    const auto after = check_tool(edited->tools[m_tool.origin.index], m_options);
    if (after && is_as_intended(m_tool, *after, change) && is_mended(*after)) {
      return Fix{.title = std::move(revision.title), .edits = std::move(revision.edits)};
    }
  }
  return std::nullopt;
}

edit::Revisions ToolTrial::revisions_for(const ToolChange& change) const {
  const edit::Editors editors(*m_tool.call);
  if (change.misspelt != nullptr) {
    return change.misspelt->where ? editors.of(*change.misspelt).respell(*change.misspelt, change.spelling)
                                  : edit::Revisions();
  }
  edit::Setting setting{.spelling = change.spelling};
  if (!change.value.empty()) {
    setting.values = {change.value};
  }
  const std::vector<ToolArguments::Given>& all = m_tool.arguments.given;
  const ToolArguments::Given* given = m_tool.arguments.find(change.spelling);
  // A new flag goes after the sizes, or else last.
  const auto size = std::find_if(all.rbegin(), all.rend(),
                                 [](const Occurrence& each) { return each.spec->spelling.starts_with("--target-"); });
  const Occurrence* place = given != nullptr     ? given
                            : size != all.rend() ? &*size
                            : all.empty()        ? nullptr
                                                 : &all.back();
  if (place == nullptr || !place->words.front().where || (change.removes && given == nullptr)) {
    return {};
  }
  const edit::Editor& editor = editors.of(place->words.front());
  return change.removes     ? editor.remove(place->words)
         : given != nullptr ? editor.set(place->words, setting)
                            : editor.add(setting, place->words);
}

std::optional<Input> ToolTrial::read_with(const FileTexts& texts) {
  if (m_tool.origin.work_bytes > m_work_bytes_left) {
    return std::nullopt;
  }
  m_work_bytes_left -= m_tool.origin.work_bytes;
  return m_tool.origin.read_again(texts);
}

bool ToolTrial::spares_others(const Input& edited) {
  if (!m_unedited) {
    m_unedited = read_with({});
  }
  if (!m_unedited || m_unedited->tools.size() != edited.tools.size() || m_tool.origin.index >= edited.tools.size()) {
    return false;
  }
  for (std::size_t index = 0; index < edited.tools.size(); ++index) {
    if (index != m_tool.origin.index && !starts_same_job(m_unedited->tools[index], edited.tools[index])) {
      return false;
    }
  }
  return std::ranges::equal(m_unedited->launches, edited.launches, starts_same_job);
}

}  // namespace trainplan
