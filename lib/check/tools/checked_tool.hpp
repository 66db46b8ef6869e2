#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "check/check.hpp"
#include "check/tools/tool_code.hpp"

namespace trainplan {

/// A run of a converter or a preprocessor, with its verdict. It points into the input and the options' library.
struct CheckedTool {
  const Launch* call = nullptr;
  ToolCode code;
  ToolArguments arguments;
  /// All that take its flags equally well.
  StackSet releases = 0;
  /// It has flags or values that show it to run code which was not read.
  bool has_unread_code = false;
  /// It has an error, even one that is ignored, so nothing is known of what it writes.
  bool fails = false;
  std::vector<Diagnostic> diagnostics;
  std::vector<Unchecked> unchecked;
  /// Its index counts among the input's tools.
  LaunchOrigin origin;

  /// "convert_ckpt.py".
  std::string_view name() const;
  /// The word to edit in order to change a flag's value, or the script's name if the flag is not given.
  Location place_of(std::string_view spelling) const;
};

/// Empty if the script turns out to be another project's. Fixes are offered only with an origin.
std::optional<CheckedTool> check_tool(const Launch& call, const CheckOptions& options, const LaunchOrigin& origin = {});
std::vector<CheckedTool> check_tools(const Input& input, const CheckOptions& options,
                                     const std::shared_ptr<const ReadRequest>& request);

}  // namespace trainplan
