#include "input/node_script.hpp"

namespace trainplan {

ShellText command_line_of(const std::vector<ShellText>& words, std::size_t entry) {
  ShellText line;
  bool follows_flag = false;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const ShellPiece& start = words[index].front();
    const bool is_flag = start.text.starts_with("--");
    const bool starts_line = index == entry || (index > entry && (is_flag || (!start.is_value && !follows_flag)));
    line += shell_code(index == 0 ? "" : starts_line ? " \\\n  " : " ") + words[index];
    follows_flag = is_flag;
  }
  return line;
}

}  // namespace trainplan
