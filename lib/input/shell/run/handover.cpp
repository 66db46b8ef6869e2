#include "input/shell/run/handover.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "input/shell/launch/launcher.hpp"

namespace trainplan::shell {
namespace {

std::string_view program_name(const Field& field) {
  const Unknown* variable = field.text.size() == 1 ? field.text.unknown() : nullptr;
  return variable != nullptr && is_one_of(variable->name, "SHELL BASH") ? "bash" : file_name_of(field.text.bytes());
}

bool is_shell_word(const Field& field) {
  return is_one_of(program_name(field), plain_shell().names);
}

/// Whether a command of that name may be a script of the checkout's own. Programs are kept in folders called bin.
bool may_name_script(std::string_view path) {
  const std::string_view name = file_name_of(path);
  return is_script_name(path) || (!path.starts_with('/') && name != path && !contains(name, ".") &&
                                  !contains(path, "bin/") && !contains(path, "=") && !is_runner(name));
}

/// Takes apart the words of one wrapper.
class HandoverReader {
public:
  HandoverReader(const Wrapper& wrapper, std::span<const Field> fields, std::size_t program, std::size_t first_option)
      : m_wrapper(wrapper),
        m_fields(fields),
        m_program(program),
        m_next(first_option),
        m_operands_left(wrapper.operands),
        m_result{.wrapper = &wrapper, .passes_variables = wrapper.passes_variables} {}

  std::optional<Handover> run() {
    while (m_next < m_fields.size() && read_word()) {
    }
    if (is_one_of("-n", m_seen) && m_wrapper.is_shell()) {
      return std::nullopt;
    }
    m_result.front = m_fields.first(m_wrapper.is_shell() ? m_program : m_next);
    std::ranges::copy(m_fields.subspan(m_next), std::back_inserter(m_result.rest));
    if (m_result.form != Handover::Form::code) {
      choose_form();
    }
    const bool is_idle = m_result.form == Handover::Form::input && !m_wrapper.reads_input;
    return is_idle ? std::nullopt : std::optional(std::move(m_result));
  }

private:
  /// Gives false at the first word of the command.
  bool read_word() {
    const Field& field = m_fields[m_next];
    const std::string_view word = field.text.bytes();
    // An entry point has begun the command, so the options after the image are its own.
    if (!m_result.rest.empty() && m_operands_left == 0 && !m_is_operand_in_doubt) {
      return false;
    }
    if (word == "--") {
      ++m_next;
      return m_operands_left > 0;
    }
    if (looks_like_flag(word) || (word.starts_with('+') && m_wrapper.is_shell()) ||
        is_one_of(word, m_wrapper.clearing_options) || is_one_of(word, m_wrapper.code_options)) {
      // An option shows that the unknown word in front of it was no host or image.
      m_operands_left += std::exchange(m_is_operand_in_doubt, false) ? 1 : 0;
      ++m_next;
      read_option(field);
      return true;
    }
    if (m_wrapper.takes_assignments && is_assignment_word(word)) {
      m_result.variables.push_back(field.text);
    } else if (m_operands_left > 0 && !is_command_start(field)) {
      --m_operands_left;
      m_is_operand_in_doubt = field.text.cause() != nullptr;
      // Unread words may be options that hand variables on.
      m_result.passes_variables |= field.count == Field::Count::any && !m_wrapper.variable_options.empty();
    } else if (m_is_operand_in_doubt && !is_command_start(field) && m_next + 1 < m_fields.size() &&
               is_command_start(m_fields[m_next + 1])) {
      m_is_operand_in_doubt = false;
    } else if (!is_unread_options(field)) {
      return false;
    }
    ++m_next;
    return true;
  }

  /// Whether no host or image could have that name.
  static bool is_command_start(const Field& field) {
    const std::string_view word = trim(field.text.bytes());
    return is_shell_word(field) || is_script_name(word) || (contains(word, " ") && !looks_like_flag(word));
  }

  /// As in `sbatch $OPTIONS job.sh` and `env $SETTINGS bash job.sh`.
  bool is_unread_options(const Field& field) {
    const auto is_sure_command = [](const Field& next) { return next.count == Field::Count::one; };
    const auto next = std::ranges::find_if(m_fields.subspan(m_next), is_sure_command);
    const bool is_skipped = field.count != Field::Count::one && next != m_fields.end() &&
                            (is_command_start(*next) || (m_wrapper.takes == Wrapper::Takes::script &&
                                                         !m_wrapper.is_shell() && looks_like_flag(next->text.bytes())));
    if (is_skipped && field.count == Field::Count::any && m_wrapper.takes_assignments) {
      m_result.unread_variables = field.place();
    }
    return is_skipped;
  }

  bool is_known_option(std::string_view name) const {
    return is_one_of(name, m_wrapper.switches) || is_one_of(name, m_wrapper.with_two_values) || has_listed_value(name);
  }

  bool has_listed_value(std::string_view name) const {
    return std::ranges::any_of(std::array{m_wrapper.with_value, m_wrapper.code_options, m_wrapper.variable_options,
                                          m_wrapper.list_options, m_wrapper.unset_options, m_wrapper.file_options},
                               [&](std::string_view list) { return is_one_of(name, list); });
  }

  bool takes_value(std::string_view name) const {
    if (has_listed_value(name)) {
      return !is_one_of(name, m_wrapper.passing_options);
    }
    // A switch that the table lacks must not swallow the command.
    return !m_wrapper.switches.empty() && !is_one_of(name, m_wrapper.switches) && m_next < m_fields.size() &&
           (name == "--entrypoint" || !is_shell_word(m_fields[m_next]));
  }

  Text next_value() { return m_next < m_fields.size() ? m_fields[m_next++].text : Text(); }

  void read_option(const Field& field) {
    const std::string_view word = field.text.bytes();
    if (m_wrapper.is_shell()) {
      m_result.shell_options.push_back(field);
    }
    if (m_wrapper.starter) {
      const StarterOption option = read_starter_option(*m_wrapper.starter, m_fields.subspan(m_next - 1));
      m_next += option.words - 1;
      apply(std::string(option.name.size() > 1 ? "--" : "-").append(option.name), option.value);
    } else if (is_one_of(word, m_wrapper.with_two_values)) {
      m_next = std::min(m_next + 2, m_fields.size());
    } else if (word.starts_with("--") && contains(word, "=")) {
      apply(word.substr(0, word.find('=')), field.text.slice(word.find('=') + 1));
    } else if (word.starts_with("--") || word.size() < 3 || is_known_option(word) || has_long_names_with_one_dash()) {
      apply(word, takes_value(word) ? std::optional(next_value()) : std::nullopt);
    } else {
      read_letters(field.text);
    }
  }

  bool has_long_names_with_one_dash() const { return !m_wrapper.with_two_values.empty(); }

  /// `-it`, `-dmS NAME` or `-N2`.
  void read_letters(const Text& word) {
    for (std::size_t at = 1; at < word.size(); ++at) {
      const std::string name{'-', word.bytes()[at]};
      const bool has_rest = at + 1 < word.size();
      const bool is_replacement = name == "-i" && m_wrapper.markers != Wrapper::Markers::none;
      const bool is_unlisted = !m_wrapper.switches.empty() && !is_one_of(name, m_wrapper.switches);
      if (takes_value(name) || (has_rest && (is_replacement || is_unlisted))) {
        apply(name, has_rest ? word.slice(at + 1) : next_value());
        return;
      }
      apply(name, std::nullopt);
    }
  }

  void apply(std::string_view name, const std::optional<Text>& value) {
    m_seen.append(m_seen.empty() ? "" : " ").append(name);
    if (is_one_of(name, "-I -i --replace") && m_wrapper.markers != Wrapper::Markers::none) {
      m_result.replacement = value ? value->bytes() : "{}";
    } else if (!value) {
      m_result.passes_variables = is_one_of(name, m_wrapper.passing_options) ||
                                  (m_result.passes_variables && !is_one_of(name, m_wrapper.clearing_options));
    } else if (is_one_of(name, m_wrapper.code_options)) {
      m_result.form = Handover::Form::code;
      m_result.subject = *value;
    } else if (is_one_of(name, m_wrapper.variable_options)) {
      m_result.variables.push_back(*value);
    } else if (is_one_of(name, m_wrapper.list_options)) {
      read_variable_list(name, *value);
    } else if (is_one_of(name, m_wrapper.unset_options)) {
      m_result.unset.push_back(value->value());
    } else if (is_one_of(name, m_wrapper.file_options)) {
      m_result.unread_variables = value->place();
    } else if (name == "--entrypoint" && !value->empty()) {
      m_result.rest.push_back({*value});
    } else if (m_wrapper.is_shell()) {
      m_result.shell_options.push_back({*value});
    }
  }

  void read_variable_list(std::string_view option, const Text& list) {
    // Slurm then passes on nothing else, unless the list has ALL.
    m_result.passes_variables &= option != "--export" || list.cause() != nullptr;
    for (std::size_t begin = 0, end = 0; begin < list.size(); begin = end + 1) {
      end = std::min(list.bytes().find(',', begin), list.size());
      const Text item = list.slice(begin, end);
      m_result.passes_variables |= to_lower(item.bytes()) == "all";
      m_result.variables.push_back(item);
    }
  }

  void choose_form() {
    using enum Handover::Form;
    Fields& rest = m_result.rest;
    if (m_wrapper.takes == Wrapper::Takes::joined && !m_wrapper.actions.empty()) {
      std::erase_if(rest, [](const Field& key) { return is_one_of(key.text.bytes(), "Enter ENTER C-m KPEnter"); });
    }
    if (rest.empty() || (m_wrapper.is_shell() && is_one_of("-s", m_seen))) {
      m_result.form = input;
    } else if (m_wrapper.takes == Wrapper::Takes::script) {
      m_result.form = m_wrapper.is_shell() && is_one_of("-c", m_seen) ? code : file;
      m_result.subject = rest.front().text;
      // The first word after the code is $0.
      rest.erase(rest.begin(), rest.begin() + (m_result.form == code && rest.size() > 1 ? 2 : 1));
    } else if (m_wrapper.takes == Wrapper::Takes::joined ||
               (m_wrapper.takes == Wrapper::Takes::either && rest.size() == 1)) {
      m_result.form = joined;
    }
  }

  const Wrapper& m_wrapper;
  std::span<const Field> m_fields;
  std::size_t m_program;
  std::size_t m_next;
  int m_operands_left;
  bool m_is_operand_in_doubt = false;
  /// The names of the options so far.
  std::string m_seen;
  Handover m_result;
};

/// A wrapper with actions may have options in front of the action, as in `kubectl -n team exec`.
std::optional<Handover> read_wrapper_at(std::span<const Field> fields, std::size_t program) {
  constexpr std::size_t k_furthest_action = 5;
  const std::string_view name = program_name(fields[program]);
  const std::size_t last_action = is_wrapper(name) ? program + k_furthest_action : program;
  for (std::size_t action = program + 1; action <= last_action; ++action) {
    const Wrapper* wrapper = find_wrapper(name, action < fields.size() ? fields[action].text.bytes() : "");
    if (wrapper != nullptr) {
      return HandoverReader(*wrapper, fields, program, wrapper->actions.empty() ? program + 1 : action + 1).run();
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_assignment_word(std::string_view word) {
  return contains(word, "=") && is_variable_name(word.substr(0, word.find('=')));
}

bool is_script_name(std::string_view path) {
  const std::string_view name = file_name_of(path);
  return contains(name, ".") && is_one_of(name.substr(name.rfind('.')), ".sh .bash .slurm .sbatch .job .pbs .sub");
}

std::optional<Handover> read_handover(std::span<const Field> fields) {
  const auto head = std::ranges::find_if(fields, [](const Field& field) { return field.count != Field::Count::none; });
  const auto first = static_cast<std::size_t>(head - fields.begin());
  if (head == fields.end()) {
    return std::nullopt;
  }
  if (auto handover = read_wrapper_at(fields, first)) {
    return handover;
  }
  const auto script_at = [&](std::size_t at) {
    return Handover{.wrapper = &plain_shell(),
                    .form = Handover::Form::file,
                    .front = fields.first(at == first ? 0 : at),
                    .subject = fields[at].text,
                    .rest = {fields.begin() + static_cast<std::ptrdiff_t>(at) + 1, fields.end()}};
  };
  if (may_name_script(head->text.bytes())) {
    return script_at(first);
  }
  // A program that is not in the table may be a wrapper too. The ssh of `rsync -e ssh` is only an option's value.
  constexpr std::size_t k_most_words_in_front = 3;
  bool runs_any_program = false;
  for (std::size_t at = first + 1; at < fields.size(); ++at) {
    runs_any_program |= fields[at].is("--no-python") || fields[at].is("--no_python");
    if (looks_like_flag(fields[at].text.bytes())) {
      continue;
    }
    if (runs_any_program && is_script_name(fields[at].text.bytes())) {
      return script_at(at);
    }
    const bool may_be_wrapper = at <= first + k_most_words_in_front && !looks_like_flag(fields[at - 1].text.bytes());
    auto handover = is_shell_word(fields[at]) || may_be_wrapper ? read_wrapper_at(fields, at) : std::nullopt;
    if (handover) {
      return handover;
    }
  }
  return std::nullopt;
}

}  // namespace trainplan::shell
