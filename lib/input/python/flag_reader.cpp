#include "input/python/flag_reader.hpp"

#include <algorithm>
#include <array>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/python/dataclass_flags.hpp"

namespace trainplan::python {
namespace {

/// Megatron-LM's maker of flags from a dataclass.
constexpr std::string_view k_factory = "ArgumentGroupFactory";

/// Whether an imported name sounds as if it could add flags.
bool is_about_flags(std::string_view name) {
  const std::string lower = to_lower(name);
  const auto is_telling = [](std::string_view word) {
    return is_one_of(word, "arg args argument arguments parser flags options cli");
  };
  return !is_one_of(name, "get_args set_args get_full_args") && std::ranges::any_of(split(lower, '_'), is_telling);
}

bool is_spelling(Tokens argument) {
  return argument.size() == 1 && argument[0].is_string && argument[0].text.starts_with('-');
}

bool is_long_spelling(const Token& token) {
  return token.is_string && token.text.starts_with("--");
}

Tokens few_from(Tokens tokens, std::size_t first) {
  return tokens.subspan(first, std::min<std::size_t>(5, tokens.size() - first));
}

/// A feature that registers its own flags without `super()` has none of its base's.
bool hides_base(std::span<const Line> definition) {
  const auto method = std::ranges::find(definition, "register_args", &Line::defined_name);
  const auto calls_base = [](const Line& line) {
    return line.defined_name().empty() && mentions(line.tokens, "register_args");
  };
  return method != definition.end() && std::ranges::none_of(definition, calls_base);
}

/// The literal list that a name was last given before the line.
Tokens list_behind(Tokens value, const Module& module, const Line& line) {
  for (const Line* earlier = &line; value.size() == 1 && earlier != module.lines().data();) {
    if (const Tokens tokens = (--earlier)->tokens;
        tokens.size() > 2 && tokens[0].is(value[0].text) && tokens[1].is("=")) {
      return tokens.subspan(2);
    }
  }
  return value;
}

}  // namespace

std::string_view stack_package_in(std::string_view dotted_name) {
  const std::string_view package = dotted_name.substr(0, dotted_name.find('.'));
  return is_one_of(package, "megatron mindspeed mindspeed_llm modellink") ? package : "";
}

void FlagReader::read(const Module& module, std::string_view name) {
  visit({&module, module.definition_of(name)});
  read_pending();
}

std::vector<const Module*> FlagReader::read_own(const Module& module) {
  std::vector<const Module*> own{&module};
  std::set<const Module*> known{&module};
  for (std::size_t next = 0; next < own.size(); ++next) {
    const Module& importer = *own[next];
    visit({&importer});
    for (const Import& import : importer.imports()) {
      if (!stack_package_in(import.module).empty()) {
        continue;
      }
      const Module* source = m_imports.source_of(importer, import.module);
      for (const Module* found : {source, m_imports.resolve(importer, import).module}) {
        if (found != nullptr && known.insert(found).second) {
          own.push_back(found);
        }
      }
    }
  }
  read_pending();
  return own;
}

DeclaredFlags FlagReader::finish() {
  for (auto& [spelling, flag] : m_flags.by_spelling) {
    if (m_redefaulted.contains(flag.attribute)) {
      flag.default_text.reset();
    }
  }
  m_flags.is_complete &= !m_imports.has_skipped();
  return std::move(m_flags);
}

void FlagReader::visit(Definition definition) {
  const void* key = definition.line != nullptr ? static_cast<const void*>(definition.line) : definition.module;
  if (definition.module != nullptr && !m_seen.contains(definition.module) && m_seen.insert(key).second) {
    m_pending.push_back(definition);
  }
}

void FlagReader::read_pending() {
  while (!m_pending.empty()) {
    const auto [module, line] = m_pending.back();
    m_pending.pop_back();
    const std::span<const Line> lines = line == nullptr ? module->lines() : module->with_block(*line);
    const bool is_class = line != nullptr && line->tokens[0].is("class");
    read_lines(*module, lines.subspan(is_class && hides_base(lines) ? 1 : 0));
  }
}

void FlagReader::read_lines(const Module& module, std::span<const Line> lines) {
  const bool lists_features = module.path().ends_with("features_manager/__init__.py");
  Tokens header;
  for (const Line& line : lines) {
    const Tokens tokens = line.tokens;
    if (tokens[0].is("import") || tokens[0].is("from")) {
      continue;
    }
    header = tokens[0].is("def") ? tokens : header;
    std::size_t depth = 0;
    for (std::size_t at = 0; at < tokens.size(); ++at) {
      const Token& token = tokens[at];
      const std::string_view next = at + 1 < tokens.size() && !tokens[at + 1].is_string ? tokens[at + 1].text : "";
      depth += token.opens() ? 1 : 0;
      depth -= token.closes() && depth > 0 ? 1 : 0;
      if (next == "in" && is_long_spelling(token) && mentions(few_from(tokens, at), "option_strings")) {
        // The code looks the flag up in the parser, to change it in some way.
        widen(token.text, std::nullopt);
      }
      if (!token.is_name()) {
        continue;
      }
      if (next == "(" && line.defined_name().empty() && depth < limits::k_python_call_depth) {
        read_call(module, line, at + 1, header);
      }
      if (at > 1 && tokens[at - 1].is(".")) {
        follow_member(module, tokens[at - 2].text, token.text);
      } else if (const Line* own = module.definition_of(token.text)) {
        visit({&module, own});
      } else if (module.import_of(token.text) != nullptr &&
                 (lists_features || tokens[0].is("class") || token.is("FEATURES_LIST") || is_about_flags(token.text))) {
        follow(module, token.text);
      }
    }
  }
}

void FlagReader::follow(const Module& module, std::string_view name) {
  const Definition found = m_imports.resolve(module, name);
  visit(found);
  // What the stacks themselves register is in the tables, but not what a script asks of them besides.
  const std::string_view source = module.import_of(name)->module;
  const bool may_add = stack_package_in(source).empty() ? !is_one_of(source, "typing argparse dataclasses inspect")
                                                        : name.starts_with("add_") && name != "add_modelopt_args";
  m_flags.is_complete &= found.module != nullptr || !may_add || !is_about_flags(name);
}

void FlagReader::follow_member(const Module& module, std::string_view owner, std::string_view name) {
  // As in `deepspeed.add_config_arguments(parser)`.
  if (name.starts_with("add_") && !name.starts_with("add_argument") && is_about_flags(name) &&
      module.import_of(owner) != nullptr) {
    const Definition found = m_imports.resolve(module, owner);
    visit(found.module != nullptr && found.line == nullptr ? m_imports.resolve(*found.module, name) : found);
    m_flags.is_complete &= found.module != nullptr;
  }
}

void FlagReader::read_call(const Module& module, const Line& line, std::size_t open, Tokens header) {
  const std::string_view callee = line.tokens[open - 1].text;
  if (!contains(callee, "arg") && !contains(callee, "choice") && callee != k_factory && callee != "set_defaults" &&
      std::ranges::none_of(few_from(line.tokens, open), is_long_spelling)) {
    return;
  }
  const Call call(inside(line.tokens, open));
  std::vector<std::string> names;
  for (const Tokens argument : call.positional) {
    if (is_spelling(argument)) {
      names.emplace_back(argument[0].text);
    }
  }
  const auto describes_flag = [&](std::string_view keyword) { return !call[keyword].empty(); };
  if (callee == k_factory) {
    read_dataclass(module, line, call);
  } else if (callee == "set_defaults") {
    for (const auto& [attribute, value] : call.keywords) {
      m_redefaulted.insert(attribute);
    }
  } else if (!names.empty() && contains(callee, "choice")) {
    widen(names[0], literal_of(call.positional.back()));
  } else if (!names.empty()) {
    // Forks wrap `add_argument` in functions of their own.
    if (callee == "add_argument" ||
        std::ranges::any_of(std::array{"type", "action", "default", "help"}, describes_flag)) {
      declare(names, call, module, m_flags);
    }
  } else if (callee == "add_argument" && !call.positional.empty() && !literal_of(call.positional[0])) {
    const Tokens name = call.positional[0];
    const bool is_wrapper = name.size() <= 2 && !name.back().is_string && mentions(header, name.back().text);
    m_flags.is_open |= !is_wrapper;
  }
  m_flags.is_open |= mentions(call["ignore_unknown_args"], "True");
}

void FlagReader::read_dataclass(const Module& module, const Line& line, const Call& factory) {
  const Tokens excluded = factory.positional.size() > 1 ? factory.positional[1] : factory["exclude"];
  const auto names = literals_of(list_behind(excluded, module, line)).value_or(std::vector<std::string>());
  std::set<std::string, std::less<>> left_out(names.begin(), names.end());
  std::vector<Definition> classes;
  if (!factory.positional.empty()) {
    classes.push_back(m_imports.resolve(module, factory.positional[0].back().text));
  }
  for (std::size_t next = 0; next < classes.size() && next < limits::k_include_depth; ++next) {
    const auto [owner, definition] = classes[next];
    if (definition == nullptr || ++m_dataclasses > limits::k_python_dataclasses) {
      m_flags.is_complete = false;
      continue;
    }
    declare_fields(*owner, *definition, left_out, m_flags);
    const Tokens tokens = definition->tokens;
    for (const Tokens base : Call(tokens.size() > 2 && tokens[2].is("(") ? inside(tokens, 2) : Tokens()).positional) {
      if (const Definition found = m_imports.resolve(*owner, base.back().text); found.line != nullptr) {
        classes.push_back(found);
      }
    }
  }
}

void FlagReader::widen(std::string_view spelling, const std::optional<std::string>& choice) {
  DeclaredFlag flag;
  flag.spelling = spelling;
  flag.choices = choice.value_or("");
  flag.has_unread_choices = !choice;
  flag.only_widens = true;
  m_flags.add(std::move(flag));
}

}  // namespace trainplan::python
