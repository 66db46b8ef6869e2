#include "input/shell/run/unread_code.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"

namespace trainplan::shell {

void forget_variables(Shell& shell, Location place) {
  shell.note(&Footprint::runs_unread_code);
  shell.trace.unread_files.push_back({place});
  shell.budget.spend(shell.trace.slots.size() * Budget::k_node_bytes);
  for (const auto& [name, slot] : shell.trace.slots) {
    const Variable* variable = shell.find(name);
    // The environment holds no arrays, and the output of a tool that makes settings hardly ever does.
    if (variable == nullptr || variable->items.empty() || variable->is_array || variable->is_readonly ||
        !is_variable_name(name) || is_one_of(name, "IFS OPTIND PWD") || name.starts_with("SLURM_")) {
      continue;
    }
    const Text& value = variable->items.front().field.text;
    shell.budget.spend(value.weight());
    const std::vector<std::string_view> words = split_words(value.bytes());
    const bool is_one_value = words.size() == 1 && value.cause() == nullptr && !looks_like_flag(words.front());
    Unknown unknown{.kind = is_one_value ? Unknown::Kind::word : Unknown::Kind::block,
                    .shown = "$" + name,
                    .needs = fmt::format("fixed settings in place of those on line {}", place ? place.line() : 1)};
    for (const std::string_view word : words) {
      if (looks_like_flag(word)) {
        unknown.flags.emplace_back(spelling_in(word));
      }
    }
    std::ranges::sort(unknown.flags);
    const Location source = value.source();
    shell.change(name).items.front().field.text = Text(shell.keep(std::move(unknown)), source);
  }
}

bool may_assign_anything(const Text& code) {
  const std::vector<std::string_view> words = split_words(code.bytes());
  if (words.empty() || code.unknown() == nullptr) {
    return false;
  }
  const std::string_view name = words.front().substr(0, words.front().find('='));
  return name.find(Text::k_unknown_byte) != std::string_view::npos && (words.size() == 1 || name != words.front());
}

bool is_toolkit_hook(std::string_view command) {
  return std::ranges::any_of(split_words("conda mamba pyenv ssh-agent module lmod spack brew dircolors pixi poetry"),
                             [&](std::string_view tool) { return contains(command, tool); });
}

bool is_toolkit_setup(std::string_view path) {
  return is_one_of(file_name_of(path),
                   "set_env.sh set_env.bash setenv.bash setvars.sh activate conda.sh modules.sh .bashrc bashrc profile "
                   ".profile .bash_profile os-release env_npu.sh");
}

}  // namespace trainplan::shell
