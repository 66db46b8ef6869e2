#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/edits.hpp"
#include "check/check.hpp"
#include "input/edit/editor.hpp"

namespace trainplan {

/// One change to a launch, with the ways of writing it.
struct FixStep {
  edit::Revisions revisions;
  /// What the launch is to be after this step and those before it.
  Launch intended;
  /// The flag that it changes, if it changes one.
  std::optional<Flag> flag;
};

/// Tries edits by laying them over the files of a checked launch and reading those again. It stops trying once it has
/// spent the launch's share of the work that one input may take.
class FixTrial {
public:
  struct Verdict {
    std::optional<Fix> fix;
    /// There is no fix because the change itself leaves the finding or brings an error, however it is written.
    bool is_refuted = false;
    /// For each step, the variable that the fix assigns, or nothing.
    std::vector<std::string> variables;
  };

  /// The launch must have an origin, and have been checked with these options.
  FixTrial(const Checked& checked, const CheckOptions& options);

  /// Takes for each step the first revision that changes the launch exactly as intended. After the last, a finding of
  /// the rule must be gone and no error be new. Another launch of the input may change only in the same way, and with
  /// the same gain. With no rule, nothing is judged and no other launch may change.
  Verdict run(std::span<const FixStep> steps, const RuleInfo* rule);

  /// For a slip in the text, whose mending brings back flags that nobody has seen yet. The finding must be gone, and
  /// the text still be well formed.
  bool clears(std::span<const TextEdit> edits, const Diagnostic& slip);

private:
  enum class Outcome { passed, miswritten, refuted };

  struct Draft {
    std::vector<std::string> titles;
    std::vector<TextEdit> edits;
    std::vector<std::string> variables;
  };

  /// `--launch N` hides the input's other launches from the check, but an edit still reaches them.
  bool take_in_other_launches();
  /// With a rule, the draft is complete and its findings are judged too.
  Outcome try_draft(const Draft& draft, const Launch& intended, const RuleInfo* rule);
  bool spares_other_launches(const Input& edited, const Draft& draft, const RuleInfo* rule);
  std::optional<Input> read_with(std::span<const TextEdit> edits);
  bool spend(std::size_t work_bytes);

  const Checked& m_checked;
  const CheckOptions& m_options;
  LaunchOrigin m_origin;
  std::size_t m_work_bytes_left;
  bool m_may_change_others = true;
  /// The input as it is, for its other launches. It is read when they are first needed.
  std::optional<Input> m_unedited;
};

}  // namespace trainplan
