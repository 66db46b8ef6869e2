#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/builtins.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/unread_code.hpp"

namespace trainplan::shell {
namespace {

/// An assignment with its words expanded. `local a=1 b=$a` expands both before it assigns either.
struct Expanded {
  struct Element {
    Text subscript;
    Fields fields;
  };

  std::string name;
  bool has_value = true;
  bool is_append = false;
  bool is_array = false;
  Text subscript;
  Text value;
  std::vector<Element> elements;
  Location place;
};

/// Whether it has the form X="$X more", which would take quadratic time in a loop if X were copied.
bool extends_itself(Shell& shell, const Assignment& assignment) {
  const std::vector<Part>& parts = assignment.value.parts;
  if (assignment.subscript || assignment.is_append || parts.size() < 2 || parts[0].kind != Part::Kind::parameter) {
    return false;
  }
  const Expansion& first = *parts[0].expansion;
  if (first.name != assignment.name || first.prefix != 0 || first.subscript || !first.operation.empty()) {
    return false;
  }
  if (const Variable* variable = shell.find(assignment.name)) {
    return !variable->is_integer && !variable->items.empty();
  }
  // A string that starts from nothing is no input, unless it is one like PYTHONPATH.
  return !shell.script->view(parts[1].span).starts_with(':') && !shell.script->view(parts[1].span).starts_with('/') &&
         shell.trace.unread_files.empty();
}

Expanded expand_assignment(Shell& shell, const Assignment& assignment, bool may_extend) {
  Expanded expanded{
    .name = std::string(assignment.name),
    .is_append = assignment.is_append,
    .is_array = assignment.is_array,
    .place = shell.script->place({assignment.span.begin, assignment.span.begin + assignment.name.size()})};
  const Override target(shell.assignment_target, assignment.name);
  if (assignment.subscript) {
    expanded.subscript = expand_text(shell, *assignment.subscript);
  }
  if (may_extend && extends_itself(shell, assignment)) {
    expanded.is_append = true;
    expanded.value = expand_text(shell, {{assignment.value.parts.begin() + 1, assignment.value.parts.end()}});
  } else if (!assignment.is_array) {
    expanded.value = expand_text(shell, assignment.value);
  }
  for (const Assignment& element : assignment.elements) {
    if (element.subscript) {
      expanded.elements.push_back({expand_text(shell, *element.subscript), {{expand_text(shell, element.value)}}});
    } else {
      expanded.elements.push_back({{}, expand_fields(shell, {&element.value, 1})});
    }
  }
  return expanded;
}

/// Remembers a variable that holds flags, until something reads it.
void note_block(Shell& shell, const Expanded& assignment) {
  const Variable* variable = shell.find(assignment.name);
  if (variable == nullptr || variable->items.empty() || assignment.place.file != shell.library.main().file) {
    return;
  }
  const std::string_view first = variable->items.front().field.text.bytes();
  if (!trim(first).starts_with("--")) {
    shell.trace.unused_blocks.erase(assignment.name);
    return;
  }
  Trace::Block& block = shell.trace.unused_blocks[assignment.name];
  if (!assignment.is_append || !block.assignment) {
    block = {.assignment = assignment.place};
  }
  shell.budget.spend(assignment.value.size());
  block.words.append(assignment.value.bytes());
  for (const Expanded::Element& element : assignment.elements) {
    for (const Field& field : element.fields) {
      block.words.append(" ").append(field.text.bytes());
    }
  }
}

/// Whether it adds flags to a variable that only a file which could not be read may have started.
bool extends_unread_block(const Shell& shell, const Expanded& assignment) {
  const bool has_fields = !assignment.elements.empty() && !assignment.elements.front().fields.empty();
  const Text& first = has_fields ? assignment.elements.front().fields.front().text : assignment.value;
  return assignment.is_append && assignment.subscript.empty() && !shell.trace.unread_files.empty() &&
         shell.find(assignment.name) == nullptr && trim(first.bytes()).starts_with("--");
}

void apply_assignment(Shell& shell, const Expanded& assignment) {
  if (extends_unread_block(shell, assignment)) {
    const Unknown& start = shell.keep({.kind = Unknown::Kind::block,
                                       .shown = "$" + assignment.name,
                                       .needs = "the sourced file that starts $" + assignment.name});
    if (assignment.is_array) {
      shell.forget(assignment.name, start, assignment.place);
    } else {
      shell.assign(assignment.name, Text(start, assignment.place));
    }
  }
  if (!assignment.is_array) {
    shell.assign_item(assignment.name, assignment.subscript, assignment.value, assignment.is_append);
    note_block(shell, assignment);
    return;
  }
  Variable& array = shell.change(assignment.name);
  if (array.is_readonly) {
    return;
  }
  array.is_array = true;
  array.is_inherited = false;
  if (!assignment.is_append) {
    array.items.clear();
  }
  // An element without a subscript follows the one before it, which need not be the last.
  Text position;
  for (const Expanded::Element& element : assignment.elements) {
    for (const Field& field : element.fields) {
      if (!element.subscript.empty() || (!position.empty() && field.count == Field::Count::one)) {
        position.append("+1");
        position = element.subscript.empty() ? position : element.subscript;
        shell.assign_item(assignment.name, position, field.text);
        position = shell.change(assignment.name).is_associative ? Text() : position;
      } else if (Variable& variable = shell.change(assignment.name); !variable.is_associative) {
        variable.push(field);
      } else {
        shell.forget(assignment.name, *shell.opaque("a list of keys", Unknown::Kind::block, field.word).unknown(), {});
      }
    }
  }
  note_block(shell, assignment);
}

/// An argument such as "A=1" or NAME, which the parser has not taken for an assignment.
std::optional<Expanded> declaration_in(const Field& argument) {
  const std::size_t equals = argument.text.bytes().find('=');
  Expanded declaration{.name = std::string(argument.text.bytes().substr(0, equals)),
                       .has_value = equals != std::string_view::npos,
                       .place = argument.place()};
  if (declaration.has_value) {
    declaration.value = argument.text.slice(equals + 1);
  }
  return is_variable_name(declaration.name) ? std::optional(std::move(declaration)) : std::nullopt;
}

}  // namespace

void run_assignment(Shell& shell, const Assignment& assignment) {
  shell.budget.spend(Budget::k_node_bytes + assignment.name.size());
  apply_assignment(shell, expand_assignment(shell, assignment, true));
}

Status run_declare(Shell& shell, const Use& use) {
  std::string options = use.name == "export" ? "x" : use.name == "readonly" ? "r" : "";
  std::vector<Expanded> declarations;
  for (const Field& argument : use.arguments) {
    if (looks_like_flag(argument.text.bytes())) {
      options += argument.text.bytes().substr(1);
    } else if (auto declaration = declaration_in(argument)) {
      declarations.push_back(std::move(*declaration));
    } else if (argument.text.unknown() != nullptr) {
      // As in `export $(cat settings)` and `export "$KEY=$VALUE"`: any variable may now be set.
      if (may_assign_anything(argument.text)) {
        forget_variables(shell, use.place);
      }
    }
  }
  for (const Assignment& assignment : use.command.declarations) {
    declarations.push_back(expand_assignment(shell, assignment, false));
  }
  const auto has = [&](char option) { return options.find(option) != std::string::npos; };
  if (has('f') || has('n')) {
    shell.note(has('f') || use.name == "export" ? &Footprint::changes_shell : &Footprint::runs_unread_code);
  }
  if (has('f') || has('F') || has('p')) {
    return Status::unknown();
  }
  const bool is_local = shell.locals != nullptr && !has('g') && !is_one_of(use.name, "export readonly");
  for (const Expanded& declaration : declarations) {
    shell.budget.spend(Budget::k_node_bytes + options.size());
    if (is_local) {
      shell.hide(declaration.name, *shell.locals);
    }
    Variable& variable = shell.change(declaration.name);
    if (has('n') && use.name != "export" && is_variable_name(declaration.value.bytes())) {
      variable.target = declaration.value.bytes();
      continue;
    }
    if (has('A') && !variable.is_associative) {
      variable.items.clear();
      variable.is_associative = true;
    }
    variable.is_array |= has('a') || has('A');
    variable.is_inherited &= !variable.is_array;
    variable.is_integer |= has('i');
    variable.is_exported = use.name == "export" ? !has('n') : variable.is_exported || has('x');
    variable.letter_case = has('l') ? 'l' : has('u') ? 'u' : variable.letter_case;
    if (declaration.has_value) {
      apply_assignment(shell, declaration);
    }
    shell.change(declaration.name).is_readonly |= has('r');
    if (has('x')) {
      shell.trace.unused_blocks.erase(declaration.name);
    }
  }
  return {};
}

Status run_unset(Shell& shell, const Use& use) {
  shell.note(&Footprint::changes_shell);
  const bool is_function = !use.arguments.empty() && use.arguments.front().is("-f");
  for (const Field& argument : use.arguments) {
    const std::string_view word = argument.text.bytes();
    const std::size_t open = word.find('[');
    const std::string name(word.substr(0, open));
    if (is_function) {
      shell.change_functions().erase(name);
    }
    if (is_function || !is_variable_name(name) || shell.change(name).is_readonly) {
      continue;
    }
    if (open == std::string_view::npos) {
      shell.change(name) = {};
      shell.trace.unused_blocks.erase(name);
      continue;
    }
    const Text subscript = argument.text.slice(open + 1, word.size() - 1);
    const bool is_associative = shell.change(name).is_associative;
    const Number index = is_associative ? Number{0} : evaluate(shell, subscript, Unset::zero);
    const Item* open_item = shell.change(name).first_open_item();
    if (const Unknown* cause = open_item != nullptr ? open_item->field.text.unknown()
                               : is_associative     ? subscript.unknown()
                                                    : index.cause) {
      shell.forget(name, *cause, use.place);
      continue;
    }
    Variable& array = shell.change(name);
    shell.budget.spend(array.items.size() * sizeof(Item) / 4);
    const Item* item = is_associative ? array.find(subscript.value())
                                      : array.find(*index.value + (index.value < 0 ? array.next_index() : 0));
    if (item != nullptr) {
      array.items.erase(array.items.begin() + (item - array.items.data()));
    }
  }
  return {};
}

}  // namespace trainplan::shell
