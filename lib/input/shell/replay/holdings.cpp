#include "input/shell/replay/holdings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "input/node_variables.hpp"
#include "input/shell/replay/source_code.hpp"

namespace trainplan::shell {
namespace {

const Variable* variable_in(const State& state, std::size_t slot) {
  return slot < state.variables.size() ? state.variables[slot].get() : nullptr;
}

/// Whether a plain assignment can give it the same value and behaviour on every node.
bool is_fixed(const Variable& variable) {
  // Bash expands a `~` after a colon, and trainplan does not.
  const auto is_fixed_item = [](const Item& item) {
    const Field& field = item.field;
    return field.count == Field::Count::one && field.text.cause() == nullptr && !contains(field.text.bytes(), ":~");
  };
  return !variable.is_integer && variable.letter_case == 0 && (!variable.is_inherited || !variable.items.empty()) &&
         std::ranges::all_of(variable.items, is_fixed_item);
}

bool is_blank_variable(const Variable& variable) {
  return variable.items.empty() || variable.items.front().field.text.empty();
}

ShellText setting_of(std::string_view name, const Variable& variable) {
  if (!variable.is_array && variable.items.empty()) {
    return shell_code(fmt::format("unset {}", name));
  }
  if (!variable.is_array) {
    return shell_code(fmt::format("{}{}=", variable.is_exported ? "export " : "", name)) +
           shell_value(variable.items.front().field.text.value());
  }
  const bool has_gaps = variable.next_index() != std::ssize(variable.items);
  ShellText line = shell_code(name == "@" ? "set --"
                                          : fmt::format("{}{}=(", variable.is_associative ? "declare -A " : "", name));
  for (const Item& item : variable.items) {
    line += shell_code(name != "@" && &item == variable.items.data() ? "" : " ");
    if (variable.is_associative || has_gaps) {
      line += shell_code("[") + shell_value(variable.is_associative ? item.key : std::to_string(item.index)) +
              shell_code("]=");
    }
    line += shell_value(item.field.text.value());
  }
  return line + shell_code(name == "@" ? "" : ")");
}

/// Whether it holds what every new shell starts with.
bool is_preset(std::string_view name, const Variable& variable) {
  const auto holds = [&](std::string_view value) {
    return variable.items.size() == 1 && variable.items.front().field.is(value);
  };
  return name == "0" || (name == "IFS" && holds(" \t\n")) || (name == "OPTIND" && holds("1"));
}

}  // namespace

Holdings::Holdings(Shell& shell) : m_shell(shell) {
  if (const Item* arguments = shell.find("@")->first_open_item()) {
    m_origins[arguments->field.text.unknown()] = {"@"};
  }
}

bool Holdings::is_inherited_by_programs(std::string_view name, const Variable& variable, Exports exports) const {
  return exports != Exports::none && !variable.is_array &&
         (variable.is_exported || m_perhaps_exported.contains(name) || is_tool_setting(name) ||
          (exports == Exports::all && comes_with_the_job(name)));
}

std::optional<Holding> Holdings::holding_of(std::string_view name, const Variable& variable) const {
  if (is_fixed(variable)) {
    m_shell.budget.spend(variable.weight());
    return Holding{std::string(name), setting_of(name, variable)};
  }
  const Text* text = variable.items.size() == 1 ? &variable.items.front().field.text : nullptr;
  const auto origin = m_origins.find(text != nullptr && text->size() == 1 ? text->unknown() : nullptr);
  if (origin == m_origins.end() || origin->second.name != name) {
    return Holding{std::string(name)};
  }
  return origin->second.writer ? std::optional(Holding{std::string(name), {}, origin->second.writer}) : std::nullopt;
}

void Holdings::add_functions(Names& names, const State& state, std::vector<Holding>& needs) const {
  Names added;
  for (std::size_t count = SIZE_MAX; count != added.size();) {
    count = added.size();
    for (const auto& [name, definitions] : *state.functions) {
      m_shell.budget.spend(Budget::k_node_bytes);
      if (!names.contains(name) || !added.emplace(name).second) {
        continue;
      }
      for (const auto& [script, body] : definitions) {
        const std::string code = fmt::format("{}() {}", name, code_of(*script, *body));
        m_shell.budget.spend(code.size());
        add_names_in(code, names);
        if (script != &m_shell.library.main() && contains(code, k_script_path_variable)) {
          throw Entangled{script->place(body->span), "depends on where its file lies"};
        }
        if (!m_perhaps_defined.contains(name)) {
          needs.push_back({fmt::format("{}()", name), shell_code(code)});
        }
      }
    }
  }
}

std::vector<Holding> Holdings::needs_of(Names& names, const State& state, Exports exports) const {
  std::vector<Holding> functions;
  add_functions(names, state, functions);
  std::vector<Holding> needs;
  m_shell.budget.spend(m_shell.trace.slots.size() * Budget::k_node_bytes / 4);
  for (const auto& [name, slot] : m_shell.trace.slots) {
    const Variable* variable = variable_in(state, slot);
    const bool is_used = names.contains(name) || (name == "IFS" && !names.empty());
    if (variable != nullptr && !is_preset(name, *variable) &&
        (is_used || is_inherited_by_programs(name, *variable, exports))) {
      if (auto holding = holding_of(name, *variable)) {
        needs.push_back(std::move(*holding));
      }
    }
  }
  needs.insert(needs.end(), functions.begin(), functions.end());
  return needs;
}

void Holdings::attribute(std::string_view name, std::size_t index, Step& step) {
  const Unknown& value = m_shell.keep({.shown = fmt::format("${}", name)});
  m_origins[&value] = {std::string(name), index};
  Variable& variable = m_shell.change(name);
  variable.items.clear();
  variable.is_associative = variable.is_inherited = false;
  variable.push({Text(value, {}), variable.is_array ? Field::Count::any : Field::Count::one});
  step.results.push_back({std::string(name)});
}

void Holdings::add_results(const State& before, bool has_forked, const Footprint& footprint, std::size_t index,
                           Step& step) {
  for (const auto& [name, slot] : m_shell.trace.slots) {
    const Variable* old = variable_in(before, slot);
    const Variable* variable = variable_in(m_shell.state, slot);
    const bool may_be_replaced = variable != nullptr && footprint.runs_toolkit && !variable->is_array &&
                                 (is_tool_setting(name) || (variable->is_exported && name.ends_with("PATH")));
    if (variable == nullptr || (variable == old && !may_be_replaced)) {
      // The real shell does not know that the user has fixed this variable, so the step may have assigned it.
      if (variable != nullptr && variable->is_readonly && step.names.contains(name) &&
          std::ranges::count(m_shell.options.fixed, name, [](const auto& pair) { return pair.first; }) > 0) {
        step.results.push_back({name});
      }
      continue;
    }
    // Where two ways meet, the state does not tell an unset variable from an empty one, nor where it was exported.
    const bool is_export_in_doubt = has_forked && variable->is_exported &&
                                    (old == nullptr || !old->is_exported || footprint.changes_shell);
    if (is_fixed(*variable) && !may_be_replaced && !footprint.may_match_files && !is_export_in_doubt &&
        !(has_forked && is_blank_variable(*variable))) {
      step.results.push_back({name, setting_of(name, *variable)});
      continue;
    }
    attribute(name, index, step);
    if (is_export_in_doubt) {
      m_shell.change(name).is_exported = false;
      m_perhaps_exported.insert(name);
      step.kept = Step::Kept::always;
    }
  }
  for (const auto& [name, definitions] : *m_shell.state.functions) {
    const auto old = before.functions->find(name);
    if (has_forked && (old == before.functions->end() || old->second != definitions)) {
      m_perhaps_defined.emplace(name);
      step.kept = Step::Kept::always;
    }
  }
}

}  // namespace trainplan::shell
