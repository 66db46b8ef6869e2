#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "check/tools/tool_rule.hpp"
#include "input/edit/editor.hpp"

namespace trainplan {

/// Tries changes of a tool's flags by laying them over its script and reading that again, as FixTrial does for a job.
class ToolTrial {
public:
  /// Without an origin the run gets no fix.
  ToolTrial(const CheckedTool& tool, const CheckOptions& options);

  /// The first way of writing the change that alters nothing else which the script starts, brings no error, and
  /// passes the test.
  std::optional<Fix> run(const ToolChange& change, const std::function<bool(const CheckedTool&)>& is_mended);

private:
  edit::Revisions revisions_for(const ToolChange& change) const;
  std::optional<Input> read_with(const FileTexts& texts);
  bool spares_others(const Input& edited);

  const CheckedTool& m_tool;
  const CheckOptions& m_options;
  std::size_t m_work_bytes_left;
  /// It is read when it is first needed.
  std::optional<Input> m_unedited;
};

}  // namespace trainplan
