#include "input/shell/run/child_shell.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/builtins.hpp"

namespace trainplan::shell {
namespace {

constexpr std::string_view k_ssh_options_with_value = "BbcDEeFIiJLlmOopQRSWw";
constexpr std::string_view k_pdsh_options_with_value = "fglMRtuwXx";

std::size_t find_shell_among(std::span<const Field> fields, std::string_view names) {
  const auto found = std::ranges::find_if(fields, [&](const Field& field) {
    return field.text.bytes().ends_with("sh") && is_one_of(file_name_of(field.text.bytes()), names);
  });
  return static_cast<std::size_t>(found - fields.begin());
}

std::optional<ChildShell> read_local_shell(Shell& shell, std::span<const Field> fields, std::size_t program) {
  bool has_code = false;
  std::size_t next = program + 1;
  for (; next < fields.size() && (looks_like_flag(fields[next].text.bytes()) || fields[next].is("pipefail")); ++next) {
    has_code |= !fields[next].text.bytes().starts_with("--") && contains(fields[next].text.bytes(), "c");
  }
  std::optional<Text> code = next == fields.size() ? take_input(shell)
                             : has_code            ? std::optional(fields[next].text)
                                                   : std::nullopt;
  if (!code) {
    return std::nullopt;
  }
  // The first word after the code is $0.
  return ChildShell{fields.first(program), std::move(*code), fields.subspan(std::min(next + 2, fields.size()))};
}

std::size_t skip_options(std::span<const Field> fields, std::size_t next, std::string_view letters_with_value) {
  while (next < fields.size() && looks_like_flag(fields[next].text.bytes())) {
    const std::string_view option = fields[next].text.bytes();
    next += option.find_first_of(letters_with_value) == option.size() - 1 ? 2 : 1;
  }
  return std::min(next, fields.size());
}

/// Both programs join their words with blanks, and the other host's shell parses them again.
std::optional<ChildShell> read_remote_shell(Shell& shell, std::span<const Field> fields, std::size_t program) {
  const bool is_ssh = file_name_of(fields[program].text.bytes()) == "ssh";
  const std::string_view letters = is_ssh ? k_ssh_options_with_value : k_pdsh_options_with_value;
  std::size_t next = skip_options(fields, program + 1, letters);
  if (is_ssh) {
    next = skip_options(fields, next + 1, letters);
  }
  // Options in an unknown variable are taken for the host. The real host then stands in front of a quoted command.
  const bool follows_unknown = next + 2 == fields.size() && fields[next - 1].text.cause() != nullptr;
  if (follows_unknown && !contains(fields[next].text.bytes(), " ") && contains(fields.back().text.bytes(), " ") &&
      !looks_like_flag(trim(fields.back().text.bytes()))) {
    ++next;
  }
  std::optional<Text> code = next == fields.size() ? take_input(shell) : Text();
  if (!code) {
    return std::nullopt;
  }
  for (const Field& field : fields.subspan(next)) {
    code->append(code->empty() ? "" : " ");
    code->append(field.text);
  }
  return ChildShell{fields.first(next), std::move(*code), {}};
}

}  // namespace

std::optional<ChildShell> find_child_shell(Shell& shell, std::span<const Field> fields) {
  if (const std::size_t program = find_shell_among(fields, "bash sh zsh"); program < fields.size()) {
    return read_local_shell(shell, fields, program);
  }
  // `nohup` or `sshpass -p WORD` may stand in front, but the ssh of `rsync -e ssh` runs no command.
  constexpr std::size_t k_most_words_before_ssh = 3;
  const std::size_t program = find_shell_among(fields, "ssh pdsh");
  const bool is_run = program < fields.size() && program <= k_most_words_before_ssh &&
                      (program == 0 || !looks_like_flag(fields[program - 1].text.bytes()));
  return is_run ? read_remote_shell(shell, fields, program) : std::nullopt;
}

}  // namespace trainplan::shell
