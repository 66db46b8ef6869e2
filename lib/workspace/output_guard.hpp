#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "workspace/workspace.hpp"

namespace trainplan {

struct Output {
  /// As messages name it: `--output`.
  std::string_view option;
  std::string path;
  /// Keys that tell the JSON which this command writes from any other.
  std::vector<std::string_view> own_keys;
  bool is_script = false;
};

/// Keeps an output from replacing a file of the user's. Each function throws Error if it would.
class OutputGuard {
public:
  /// Guards the paths that the user named as inputs, and catches slips such as `-o *.sh`, where the shell has made the
  /// first input the output. It also refuses a path that cannot be written.
  OutputGuard(const Workspace& workspace, Output output, const std::vector<std::string>& inputs);

  /// Guards every file that a result was worked out from.
  void protect(const Dependencies& dependencies) const;
  /// The same, except that an earlier output which a search has met may be replaced.
  void protect(const CheckedInput& result) const;

private:
  [[noreturn]] void refuse(std::string_view what) const;
  bool is_at(const FileStatus& file) const;

  Output m_output;
  FileStatus m_file;
  bool m_holds_earlier_output = false;
};

}  // namespace trainplan
