#pragma once

#include <set>
#include <string>
#include <vector>

#include "input/node_script.hpp"
#include "report/common/redactor.hpp"

namespace trainplan {

/// A node's script as text, with a variable in the place of each secret.
struct NodeScriptText {
  /// Why there is no script.
  std::string refusal;
  std::string script;
  std::vector<std::string> setup;
  /// The variables that stand for secrets.
  std::set<std::string> secrets;
};

NodeScriptText text_of(const NodeScript& script, const Redactor& redactor);

}  // namespace trainplan
