#include "report/plan/node_script_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/shell/replay/source_code.hpp"

namespace trainplan {
namespace {

/// Linux takes no longer word in a command, and the user's code is one word of bash's.
constexpr std::size_t k_most_code_bytes = std::size_t{127} << 10;

/// What stands for a secret depends on the quotes around it, so each form is tried on the shell's parser.
void replace_secret(std::string& code, const SecretSpan& secret) {
  const std::size_t before = shell::count_expansions(code, secret.name);
  const std::string reference = Redactor::shell_reference(secret.name);
  for (const std::string& form : {reference, "'\"" + reference + "\"'"}) {
    std::string changed = std::string(code).replace(secret.start, secret.end - secret.start, form);
    if (shell::count_expansions(changed, secret.name) > before) {
      code = std::move(changed);
      return;
    }
  }
  throw Error(
    fmt::format("its code holds a secret, {}, where no variable can take its place; have the script read it "
                "from the environment",
                secret.name));
}

std::string line_without_secrets(const ShellText& line, const Redactor& redactor, std::set<std::string>& secrets) {
  std::string code;
  for (const auto& [text, is_value] : line) {
    code += is_value ? redactor.shell_word(text) : text;
    for (std::string& name : is_value ? redactor.variables_in(text) : std::vector<std::string>()) {
      secrets.insert(std::move(name));
    }
  }
  std::vector<SecretSpan> spans = redactor.secrets_in_code(code);
  std::ranges::reverse(spans);
  for (const SecretSpan& span : spans) {
    replace_secret(code, span);
    secrets.insert(span.name);
  }
  return code;
}

/// Any shell can run this, and bash then runs the code under the name of the user's script.
std::string run_by_bash(const std::string& code, const std::string& options, const std::string& name) {
  if (code.size() > k_most_code_bytes) {
    throw Error(fmt::format("its code is longer than the limit of {}", format_bytes(k_most_code_bytes)));
  }
  std::string end = "END_OF_LAUNCH";
  while (contains(code, end)) {
    end += '_';
  }
  return fmt::format("exec bash -{3}c \"$(cat <<'{0}'\n{1}{0}\n)\" {2} \"$@\"\n", end, code, name, options);
}

NodeScriptText write(const NodeScript& script, const Redactor& redactor) {
  NodeScriptText text;
  std::string code;
  for (const ShellText& line : script.lines) {
    code += line_without_secrets(line, redactor, text.secrets);
    code += code.ends_with('\n') ? "" : "\n";
  }
  for (const ShellText& line : script.setup) {
    text.setup.push_back(line_without_secrets(line, redactor, text.secrets));
  }
  text.script = script.bash_name ? "#!/usr/bin/env bash\n" : "#!/bin/sh\n";
  text.script += k_planned_script_mark;
  for (const std::string& comment : script.header) {
    text.script += redactor.message(comment) + "\n";
  }
  std::vector<std::string> inputs;
  std::ranges::set_difference(script.inputs, text.secrets, std::back_inserter(inputs));
  if (!inputs.empty()) {
    text.script += fmt::format("# Inputs from the node: {}\n", join(inputs, " "));
  }
  if (!script.bash_name) {
    text.script += code;
    return text;
  }
  if (const std::string placeholder = shell::first_placeholder(code); !placeholder.empty()) {
    throw Error(fmt::format("{} is still to be filled in", redactor.message(abridged(placeholder))));
  }
  // In the user's code, a reference may stand in a subshell, whose end would not stop the script.
  for (const std::string& name : text.secrets) {
    text.script += fmt::format(": \"{}\"\n", Redactor::shell_reference(name));
  }
  text.script += run_by_bash(code, script.bash_options, redactor.shell_word(*script.bash_name));
  return text;
}

}  // namespace

NodeScriptText text_of(const NodeScript& script, const Redactor& redactor) {
  try {
    return script.refusal.empty() ? write(script, redactor) : NodeScriptText{redactor.message(script.refusal)};
  } catch (const Error& error) {
    return {error.what()};
  }
}

}  // namespace trainplan
