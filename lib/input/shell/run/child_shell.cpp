#include "input/shell/run/child_shell.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/builtins.hpp"
#include "input/shell/run/leading_program.hpp"

namespace trainplan::shell {
namespace {

/// A program that joins the words of a command with blanks, for a shell to parse them again.
struct Relay {
  std::string_view name;
  std::string_view options_with_value;
};

constexpr Relay k_relays[] = {{"ssh", "BbcDEeFIiJLlmOopQRSWw"}, {"pdsh", "fglMRtuwXx"},
                              {"clush", "fglOoRtuwXx"},         {"pssh", "eHhlOoptXx"},
                              {"parallel-ssh", "eHhlOoptXx"},   {"parallel", "aIjLNnPS"}};

const Relay* relay_named(std::string_view name) {
  const Relay* relay = std::ranges::find(k_relays, name, &Relay::name);
  return relay != std::end(k_relays) ? relay : nullptr;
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
    next += option[1] != '-' && option.find_first_of(letters_with_value) == option.size() - 1 ? 2 : 1;
  }
  return std::min(next, fields.size());
}

std::optional<ChildShell> read_relayed(Shell& shell, std::span<const Field> fields, std::size_t program) {
  const Relay& relay = *relay_named(file_name_of(fields[program].text.bytes()));
  std::size_t next = skip_options(fields, program + 1, relay.options_with_value);
  if (relay.name == "ssh") {
    next = skip_options(fields, next + 1, relay.options_with_value);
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
  const auto local = std::ranges::find_if(fields, [](const Field& field) {
    return field.text.bytes().ends_with("sh") && is_one_of(file_name_of(field.text.bytes()), "bash sh zsh");
  });
  if (local != fields.end()) {
    return read_local_shell(shell, fields, static_cast<std::size_t>(local - fields.begin()));
  }
  const auto program = find_leading_program(fields, relay_named);
  return program ? read_relayed(shell, fields, *program) : std::nullopt;
}

}  // namespace trainplan::shell
