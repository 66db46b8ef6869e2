#include "input/python/argument_call.hpp"

#include <algorithm>
#include <utility>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"

namespace trainplan::python {
namespace {

/// The last part of a name such as `argparse.BooleanOptionalAction`, or a string's content.
std::string_view last_word(Tokens tokens) {
  return tokens.empty() ? "" : tokens.back().text;
}

Kind kind_with_values(std::string_view type, std::string_view count) {
  const bool is_int = type == "int";
  if (count.empty() || count == "None" || count == "1") {
    return is_int ? Kind::Int : type == "float" ? Kind::Real : type == "bool" ? Kind::Truthy : Kind::Text;
  }
  if (count == "3" && is_int) {
    return Kind::ThreeInts;
  }
  if (count == "+" || (count != "0" && parse_python_int(count))) {
    return is_int ? Kind::Ints : type == "float" ? Kind::Reals : Kind::Texts;
  }
  return is_int ? Kind::IntsOrNone : Kind::TextsOrNone;
}

void read_kind(const Call& call, DeclaredFlag& flag) {
  const std::string_view action = last_word(call["action"]);
  flag.may_repeat = is_one_of(action, "append extend count append_const");
  if (is_one_of(action, "store_true store_false store_const append_const count help version BooleanOptionalAction")) {
    flag.kind = action == "store_false" ? Kind::Off : Kind::On;
    return;
  }
  const std::string_view type = call["type"].size() == 1 ? last_word(call["type"]) : "";
  flag.has_own_type = !call["type"].empty() && !is_one_of(type, "int float str bool");
  // An action of the code's own may take any number of words.
  const bool is_plain = action.empty() || is_one_of(action, "store append extend");
  flag.kind = kind_with_values(type, is_plain || !call["nargs"].empty() ? last_word(call["nargs"]) : "*");
}

void read_choices(Tokens choices, const Module& module, DeclaredFlag& flag) {
  if (choices.empty() || choices[0].is("None")) {
    return;
  }
  if (const Line* constant = choices.size() == 1 ? module.definition_of(choices[0].text) : nullptr) {
    choices = split_at(constant->tokens, "=").back();
  }
  const auto words = literals_of(choices);
  const auto is_one_word = [](const std::string& word) {
    return split_words(word) == std::vector<std::string_view>{word};
  };
  // A function may change the word before it is compared.
  flag.has_unread_choices = !words || flag.has_own_type || !std::ranges::all_of(*words, is_one_word) ||
                            choices.size() > limits::k_python_choices_bytes;
  flag.choices = flag.has_unread_choices ? "" : join(*words, " ");
}

std::optional<std::string> default_in(Tokens tokens) {
  const auto items = literals_of(tokens);
  return items ? join(*items, " ") : literal_of(tokens);
}

}  // namespace

Call::Call(Tokens between_brackets) {
  for (const Tokens argument : split_at(between_brackets, ",")) {
    if (argument.size() > 2 && argument[0].is_name() && argument[1].is("=") && !argument[2].is("=")) {
      keywords[argument[0].text] = argument.subspan(2);
    } else if (!argument.empty()) {
      positional.push_back(argument);
    }
  }
}

Tokens Call::operator[](std::string_view keyword) const {
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? Tokens() : found->second;
}

std::optional<std::string> literal_of(Tokens tokens) {
  std::string text;
  for (const Token& token : tokens) {
    text += token.text;
  }
  if (tokens.empty() || contains(text, "\\") || text.size() > limits::k_python_name_bytes) {
    return std::nullopt;
  }
  if (std::ranges::all_of(tokens, &Token::is_string)) {
    return text;
  }
  if (text == "True" || text == "False") {
    return to_lower(text);
  }
  const bool is_number = !tokens[0].is_name() && std::ranges::none_of(tokens, &Token::is_string);
  return is_number && parse_python_float(text) ? std::optional(text) : std::nullopt;
}

std::optional<std::vector<std::string>> literals_of(Tokens tokens) {
  if (tokens.empty() || !tokens[0].opens() || inside(tokens, 0).size() + 2 != tokens.size()) {
    return std::nullopt;
  }
  std::vector<std::string> items;
  for (const Tokens item : split_at(inside(tokens, 0), ",")) {
    if (auto literal = literal_of(item)) {
      items.push_back(std::move(*literal));
    } else if (item.size() != 1 || !item[0].is("None")) {
      return std::nullopt;
    }
  }
  return items;
}

void declare(std::span<const std::string> names, const Call& call, const Module& module, DeclaredFlags& flags) {
  DeclaredFlag flag;
  flag.file = module.path();
  read_kind(call, flag);
  read_choices(call["choices"], module, flag);
  flag.default_text = default_in(call["default"]);
  const auto long_name = std::ranges::find_if(names, [](const std::string& name) { return name.starts_with("--"); });
  flag.attribute = literal_of(call["dest"]).value_or(long_name == names.end() ? "" : key_for_spelling(*long_name));
  for (const std::string& name : names) {
    if (name.size() < 2 || name == "--" || !name.starts_with('-') || name.find_first_of("= \t\n") != name.npos) {
      continue;
    }
    flag.spelling = name;
    flags.add(flag);
    if (last_word(call["action"]) == "BooleanOptionalAction" && name.starts_with("--")) {
      DeclaredFlag opposite = flag;
      opposite.spelling = "--no-" + name.substr(2);
      opposite.kind = Kind::Off;
      flags.add(std::move(opposite));
    }
  }
}

}  // namespace trainplan::python
