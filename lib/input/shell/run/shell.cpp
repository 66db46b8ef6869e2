#include "input/shell/run/shell.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/node_variables.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/text_tools.hpp"
#include "input/shell/secret_flow.hpp"
#include "input/shell/slurm.hpp"

namespace trainplan::shell {

void Shell::note(bool Footprint::* deed) const {
  if (footprint != nullptr) {
    footprint->*deed = true;
  }
}

void Shell::note_name(std::string_view name) const {
  if (footprint != nullptr) {
    footprint->names.emplace(name);
  }
}

const Unknown& Shell::keep(Unknown unknown) {
  budget.spend(sizeof(Unknown) + unknown.shown.size() + unknown.needs.size() + unknown.name.size());
  return trace.unknowns.emplace_back(std::move(unknown));
}

Text Shell::derive(const Unknown& cause, Unknown::Kind kind, Location place) {
  return {keep({.kind = kind,
                .shown = cause.shown,
                .needs = cause.needs,
                .is_placeholder = cause.is_placeholder,
                .fault = cause.fault,
                .fault_place = cause.fault_place}),
          place};
}

Text Shell::opaque(std::string shown, Unknown::Kind kind, Location place) {
  std::string needs = fmt::format("a fixed value in place of {}", shown);
  if (place) {
    needs += fmt::format(" on line {}", place.line());
  }
  return {keep({.kind = kind, .shown = std::move(shown), .needs = std::move(needs)}), place};
}

void Shell::print(const Text& text) {
  if (is_captured) {
    budget.spend(text.weight());
    state.output.append(text);
    budget.check_string(state.output.size());
  }
}

void Shell::assume_empty(const Text& text) {
  for (const Text::Run& run : text.runs()) {
    if (run.unknown != nullptr && run.unknown->kind == Unknown::Kind::unset) {
      assume_empty(run.unknown->name);
      if (run.source && (is_variable_name(run.unknown->name) || options.positional.empty())) {
        trace.defaults.emplace_back(run.unknown->name, run.source);
      }
    }
  }
}

void Shell::assume_empty(std::string_view name) {
  if (is_variable_name(name) || options.positional.empty()) {
    budget.spend(sizeof(std::string) + name.size());
    trace.assumed.emplace_back(is_variable_name(name) ? name : "1");
  }
}

const Variable* Shell::find(std::string_view name) const {
  const auto slot = trace.slot_index.find(name);
  return slot != trace.slot_index.end() && slot->second < state.variables.size() ? state.variables[slot->second].get()
                                                                                 : nullptr;
}

const Variable& Shell::arguments() const {
  note_name("@");
  return *find("@");
}

Shell::Slot Shell::slot_named(std::string_view name) {
  note_name(name);
  auto slot = trace.slot_index.find(name);
  if (slot == trace.slot_index.end()) {
    budget.spend(Budget::k_node_bytes + name.size());
    slot = trace.slot_index.emplace(*trace.slots.emplace(name, trace.slots.size()).first).first;
  }
  return {slot->first, slot->second};
}

Shell::Slot Shell::slot_behind(std::string_view name) {
  Slot slot = slot_named(name);
  for (int links = 0; links < limits::k_include_depth; ++links) {
    const Variable* variable = slot.index < state.variables.size() ? state.variables[slot.index].get() : nullptr;
    if (variable == nullptr || variable->target.empty()) {
      break;
    }
    slot = slot_named(variable->target);
  }
  return slot;
}

std::string_view Shell::resolve(std::string_view name) {
  return slot_behind(name).name;
}

Variable& Shell::change(std::string_view name) {
  const std::size_t slot = slot_behind(name).index;
  state.variables.resize(std::max(state.variables.size(), slot + 1));
  std::shared_ptr<Variable>& variable = state.variables[slot];
  if (!variable) {
    variable = std::make_shared<Variable>(Variable{.is_inherited = true});
  } else if (variable.use_count() > 1) {
    budget.spend(variable->weight());
    variable = std::make_shared<Variable>(*variable);
  }
  return *variable;
}

Functions& Shell::change_functions() {
  if (state.functions.use_count() > 1) {
    budget.spend(state.functions->size() * Budget::k_node_bytes);
    state.functions = std::make_shared<Functions>(*state.functions);
  }
  return *state.functions;
}

Text Shell::absent(std::string_view name, Location place) {
  const bool is_argument = is_digits(name);
  Unknown unknown{
    .kind = Unknown::Kind::unset,
    .shown = fmt::format("${}", name),
    .needs = is_argument ? fmt::format("--arg VALUE for ${}", name) : fmt::format("--env {}=VALUE", name),
    .name = std::string(name),
    .is_expected = is_argument ? options.positional.empty() : comes_with_the_job(name) || !trace.unread_files.empty(),
  };
  if (is_for_any_node()) {
    footprint->inputs.emplace(name);
    unknown.kind = Unknown::Kind::block;
  } else if (is_always_set(name)) {
    unknown.kind = Unknown::Kind::word;
  } else if (required.contains(is_argument ? "1" : name)) {
    unknown.kind = Unknown::Kind::block;
  }
  return {keep(std::move(unknown)), place};
}

Text Shell::value_of(std::string_view name, Location place) {
  name = resolve(name);
  const Variable* variable = find(name);
  if (variable == nullptr || (variable->is_inherited && variable->items.empty())) {
    return absent(name, place);
  }
  const Item* item = variable->is_associative ? variable->find("0") : variable->find(0);
  budget.spend(item != nullptr ? item->field.text.weight() : 0);
  return item != nullptr ? item->field.text : Text();
}

void Shell::assign(std::string_view name, Text value, bool is_append) {
  assign_item(name, {}, std::move(value), is_append);
}

void Shell::assign_item(std::string_view name, const Text& subscript, Text value, bool is_append) {
  name = resolve(name);
  const Location place = value.source();
  const Variable* before = find(name);
  if (before != nullptr && before->is_readonly) {
    return;
  }
  const bool is_associative = before != nullptr && before->is_associative;
  const bool is_integer = before != nullptr && before->is_integer;
  const Number index = subscript.empty() || is_associative ? Number{0} : evaluate(*this, subscript, Unset::zero);
  // Where an item may be any number of words, it is not known which one an index replaces.
  const Item* open = before != nullptr && before->is_array ? before->first_open_item() : nullptr;
  const Unknown* cause = is_associative ? subscript.unknown() : index.cause;
  if (cause == nullptr && open != nullptr && (index.value < 0 || index.value >= open->index)) {
    cause = open->field.text.unknown();
  }
  if (cause != nullptr) {
    forget(name, *cause, place);
    return;
  }
  if (is_append && subscript.empty() && is_for_any_node() && (before == nullptr || before->is_inherited)) {
    assign(name, value_of(name, place));
  }
  const auto slot = [&]() -> Text& {
    Variable& variable = change(name);
    variable.is_inherited = false;
    variable.is_array |= !subscript.empty();
    variable.is_exported |= state.options.exports_all;
    budget.spend(variable.items.size() * sizeof(Item) / 16 + subscript.size());
    const std::int64_t position = *index.value < 0 ? variable.next_index() + *index.value : *index.value;
    Field& field = is_associative ? variable.at(subscript.empty() ? "0" : subscript.value()).field
                                  : variable.at(std::clamp<std::int64_t>(position, 0, INT32_MAX)).field;
    return field.text;
  };
  if (is_integer) {
    Text sum = is_append ? slot() : Text();
    sum.append("+(");
    sum.append(value.empty() ? Text("0", place) : value);
    sum.append(")");
    value = text_of(*this, evaluate(*this, sum, Unset::unknown), place);
  } else if (const char letter_case = change(name).letter_case; letter_case != 0 && value.unknown() == nullptr) {
    value = Text(recased(value.value(), letter_case == 'u'), place);
  }
  note_secret(name, change(name).is_exported, value, trace);
  Text& text = slot();
  if (is_append && !is_integer) {
    text.append(value);
  } else {
    text = std::move(value);
  }
  budget.check_string(text.size());
}

void Shell::assign_array(std::string_view name, Fields fields) {
  Variable& variable = change(name);
  variable.items.clear();
  variable.is_array = true;
  variable.is_associative = false;
  variable.is_inherited = false;
  for (Field& field : fields) {
    variable.push(std::move(field));
  }
}

void Shell::forget(std::string_view name, const Unknown& cause, Location place) {
  assign_array(name, {{derive(cause, Unknown::Kind::block, place), Field::Count::any, place}});
}

void Shell::hide(std::string_view name, Hidden& hidden) {
  budget.spend(Budget::k_node_bytes + name.size() + hidden.size());
  const std::size_t slot = slot_named(name).index;
  state.variables.resize(std::max(state.variables.size(), slot + 1));
  if (std::ranges::find(hidden, slot, &Hidden::value_type::first) == hidden.end()) {
    const bool is_exported = state.variables[slot] && state.variables[slot]->is_exported;
    hidden.emplace_back(
      slot, std::exchange(state.variables[slot], std::make_shared<Variable>(Variable{.is_exported = is_exported})));
  }
}

void Shell::restore(Hidden& hidden) {
  for (auto& [slot, variable] : hidden) {
    if (slot < state.variables.size()) {
      state.variables[slot] = std::move(variable);
    }
  }
}

void set_batch_variables(Shell& shell) {
  for (auto& [name, value] : batch_variables(read_batch_header(*shell.batch_script).submitted_by(shell.wrapper))) {
    // What the user gives with --env has the last word.
    if (const Variable* given = shell.find(name); given == nullptr || !given->is_exported) {
      shell.assign(name, std::move(value));
    }
  }
}

std::optional<std::span<const Field>> set_shell_options(Shell& shell, std::span<const Field> arguments) {
  ShellOptions& options = shell.state.options;
  for (; !arguments.empty(); arguments = arguments.subspan(1)) {
    const std::string_view word = arguments.front().text.bytes();
    if (word == "--" || !(word.starts_with('-') || word.starts_with('+'))) {
      return arguments.subspan(word == "--" ? 1 : 0);
    }
    if (word.starts_with("--")) {
      continue;
    }
    const bool has_name = word.ends_with('o') && arguments.size() > 1;
    const auto apply = [&](bool& option, char letter, std::string_view name) {
      if (word.find(letter, 1) != std::string_view::npos || (has_name && arguments[1].is(name))) {
        option = word.front() == '-';
      }
    };
    apply(options.exports_all, 'a', "allexport");
    apply(options.refuses_unset, 'u', "nounset");
    apply(options.exits_on_error, 'e', "errexit");
    apply(options.has_pipefail, '\0', "pipefail");
    arguments = arguments.subspan(has_name ? 1 : 0);
  }
  return std::nullopt;
}

void follow_script(Library& library, const ReadOptions& options, const Names& required, Budget& budget, Trace& trace,
                   Watcher* watcher, Footprint* footprint) {
  Shell shell{library, budget, trace, options, required, watcher, footprint};
  shell.state = {.is_live = true, .functions = std::make_shared<Functions>()};
  shell.file = library.main().file;
  for (const auto& [name, value] : options.env) {
    shell.assign(name, Text(value, {}));
    shell.change(name).is_exported = true;
  }
  for (const auto& [name, value] : options.fixed) {
    shell.assign(name, Text(value, {}));
    shell.change(name).is_readonly = true;
  }
  shell.assign("0", Text(shell.file->path, {}));
  shell.assign("OPTIND", Text("1", {}));
  shell.assign("IFS", Text(" \t\n", {}));
  Fields arguments;
  for (const std::string& argument : options.positional) {
    arguments.push_back({Text(argument, {})});
  }
  if (required.contains("1") || (shell.is_for_any_node() && arguments.empty())) {
    const Unknown& all = shell.keep({.shown = "$@", .needs = "--arg VALUE for each of the script's arguments"});
    arguments.push_back({Text(all, {}), Field::Count::any});
  }
  shell.assign_array("@", std::move(arguments));
  shell.change("@").is_inherited = !shell.is_for_any_node();
  shell.batch_script = &library.main();
  shell.elsewhere = library.elsewhere();
  if (!shell.is_for_any_node()) {
    set_batch_variables(shell);
  }
  if (watcher != nullptr) {
    watcher->begin(shell);
  }
  run_main(shell);
}

}  // namespace trainplan::shell
