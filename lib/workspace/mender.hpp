#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "report/findings/report.hpp"
#include "report/patch.hpp"
#include "workspace/sharers.hpp"
#include "workspace/workspace.hpp"

namespace trainplan {

struct MendOptions {
  bool takes_unsafe = false;
  /// Drops the findings that are not to be mended. It may be called on any thread.
  std::function<void(Report&)> sift;
  /// If given, no other file is edited.
  std::string only_file;
};

/// Applies fixes to copies of the files in memory. Nothing is written until `save` is called.
class Mender {
public:
  /// It starts from the workspace's unsaved text, and leaves that as it is.
  Mender(const Workspace& workspace, Settings settings, MendOptions options);
  Mender(const Mender&) = delete;
  Mender& operator=(const Mender&) = delete;

  /// Mends each input until none of its fixes is left to take.
  void mend(std::span<const std::string> paths);
  /// Makes the edits, unless another launch that reads one of the files would be the worse for it. Those files are
  /// then barred, and `settings()` says so. If no rule is mended, any change of another launch counts as worse.
  bool apply(const CheckedInput& input, std::span<const TextEdit> edits, const RuleInfo* mended = nullptr);

  /// The files as they are now.
  const Workspace& workspace() const { return m_workspace; }
  const Settings& settings() const { return m_settings; }
  const std::vector<FixedFinding>& fixed() const { return m_fixed; }
  std::vector<FileChange> changes() const;
  /// Why files were barred, one sentence for each.
  std::vector<std::string> refusals() const;

private:
  struct Choice {
    const Diagnostic* finding = nullptr;
    FixedFinding shown;
  };

  /// `declined` holds the fingerprints of findings whose fix did no good.
  Choice next_fix(const CheckedInput& input, const std::set<std::string>& declined) const;
  /// Each fix must leave less to mend, or two could undo each other for ever.
  bool leaves_less(const CheckedInput& input, std::span<const TextEdit> edits) const;
  bool mend_once(const std::string& path, std::set<std::string>& declined);
  void mend_each(std::span<const std::string> paths);
  bool may_edit(const std::string& path) const;
  Settings settings_for_others() const;
  /// The other inputs that read one of the files. False if the search for them was cut short where that matters.
  bool find_readers(const CheckedInput& input, const std::string& file, std::vector<CheckedInput>& readers);

  Workspace m_workspace;
  Settings m_settings;
  MendOptions m_options;
  Sharers m_sharers;
  /// Both by the path with its links followed.
  std::map<std::string, FileChange> m_changes;
  std::map<std::string, std::string> m_barred;
  std::vector<FixedFinding> m_fixed;
};

/// Writes the files, and none if one of them is no longer what was read or cannot be written. Throws Error.
void save(std::span<const FileChange> changes);

}  // namespace trainplan
