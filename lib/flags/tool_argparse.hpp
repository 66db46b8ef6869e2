#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/diagnostic.hpp"
#include "base/word.hpp"
#include "flags/argparse.hpp"
#include "flags/tools.hpp"
#include "flags/value.hpp"

namespace trainplan {

/// A tool's parser, once its loader and saver have added their flags.
struct ToolParser {
  std::vector<ToolFlag> flags;
  bool abbreviates = false;
  bool ignores_unknown = false;
  /// Code that was not read may add more flags.
  bool is_open = false;

  /// It replaces an earlier flag of that spelling.
  void add(const ToolFlag& flag);
  const ToolFlag* find(std::string_view spelling) const;
};

/// A tool's command line as its parser leaves it. It points into the words and the parser's flags.
struct ToolArguments {
  struct Given : Occurrence {
    Value value;
  };

  /// The last appearance of each flag.
  std::vector<Given> given;
  /// These two are not among `diagnostics`, because some parsers let them pass.
  std::vector<const Word*> unknown_flags;
  std::vector<Occurrence> stray_words;
  /// As in Arguments.
  std::optional<std::string> unseen;
  std::vector<Diagnostic> diagnostics;

  const Given* find(std::string_view spelling) const;
};

/// parse_arguments for the habits of argparse that the trainers turn off or do not use: abbreviations, values that may
/// be left out, and words that are passed over.
ToolArguments parse_tool_arguments(std::span<const Word> words, const ToolParser& parser);

}  // namespace trainplan
