#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "check/code/code.hpp"
#include "check/options.hpp"
#include "flags/tool_argparse.hpp"

namespace trainplan {

/// A loader or saver that a converter asks for, and that its code lacks.
struct MissingPlugin {
  /// `--loader` or `--saver`.
  std::string_view flag;
  std::string name;
  /// The releases that have it.
  StackSet elsewhere = 0;
};

/// One release of a tool that a script may run, or a fork of one. It points into the options' library.
struct ToolCode {
  Tool tool = Tool::preprocessor;
  /// Of the project that ships the tool, whatever stands on that.
  const Stack* release = nullptr;
  ToolParser parser;
  std::optional<MissingPlugin> missing_plugin;
  const Code* checkouts = nullptr;
  /// The script was found and read.
  bool is_in_view = false;
  /// Its parser is that of no known release, and comes from its source.
  bool is_fork = false;
  /// The user has named a stack that has the tool.
  bool is_stated = false;
  /// No other code than this is to be expected, so a flag that the parser lacks is a fault.
  bool is_sure = false;
  /// What a fork's parser points into, besides the library.
  std::vector<std::shared_ptr<const python::DeclaredFlags>> plugin_flags;
};

/// The likeliest comes first. Empty if the script was found, and is another project's that only has the same name.
std::vector<ToolCode> possible_code_of(const Launch& call, const CheckOptions& options);

}  // namespace trainplan
