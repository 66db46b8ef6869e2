#include "input/python/dataclass_flags.hpp"

#include <algorithm>
#include <vector>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/python/argument_call.hpp"

namespace trainplan::python {
namespace {

constexpr Token k_one_or_more[] = {{"+", true}};
constexpr Token k_store_true[] = {{"store_true", true}};
constexpr Token k_store_false[] = {{"store_false", true}};
constexpr Token k_int_type[] = {{"int"}};

/// Gives the call the type, arity and choices that an annotation stands for.
void read_annotation(Tokens annotation, Call& call) {
  for (int depth = 0; depth < limits::k_nesting_depth && !annotation.empty(); ++depth) {
    annotation = split_at(annotation, "|").front();
    const auto open = static_cast<std::size_t>(std::ranges::find_if(annotation, &Token::opens) - annotation.begin());
    if (open == 0 || open + 2 >= annotation.size()) {
      break;
    }
    const std::string_view generic = annotation[open - 1].text;
    if (generic == "Literal") {
      call.keywords["choices"] = annotation.subspan(open);
      call.keywords["type"] = annotation[open + 1].is_string ? Tokens() : k_int_type;
      return;
    }
    if (!is_one_of(generic, "Optional Union list List") || inside(annotation, open).empty()) {
      break;
    }
    if (generic == "list" || generic == "List") {
      call.keywords["nargs"] = k_one_or_more;
    }
    annotation = split_at(inside(annotation, open), ",").front();
  }
  call.keywords["type"] = annotation;
  if (annotation.size() != 1 || !is_one_of(annotation[0].text, "int float str bool")) {
    // An enum's members are its choices.
    call.keywords["choices"] = annotation;
  }
}

/// The entries of `{"argparse_meta": {...}}`, which win over what the field implies.
void read_metadata(Tokens metadata, Call& call) {
  const auto key = std::ranges::find(metadata, "argparse_meta", &Token::text);
  const auto open = static_cast<std::size_t>(key - metadata.begin()) + 2;
  if (open >= metadata.size() || !metadata[open].opens()) {
    return;
  }
  for (const Tokens entry : split_at(inside(metadata, open), ",")) {
    if (entry.size() > 2 && entry[0].is_string) {
      call.keywords[entry[0].text] = entry.subspan(2);
    }
  }
}

void declare_field(std::string_view name, Tokens annotation, Tokens value, const Module& module, DeclaredFlags& flags) {
  const auto open = static_cast<std::size_t>(std::ranges::find_if(value, &Token::opens) - value.begin());
  const bool is_field_call = open > 0 && open < value.size() && value[open - 1].is("field");
  const Call field(is_field_call ? inside(value, open) : Tokens());
  if (mentions(field["init"], "False") || mentions(annotation, "ClassVar") || mentions(annotation, "InitVar")) {
    return;
  }
  const Token attribute[] = {{name, true}};
  Call call;
  call.keywords["dest"] = attribute;
  call.keywords["default"] = is_field_call ? field["default"] : value;
  read_annotation(annotation, call);
  const std::string words = replace_all(name, "_", "-");
  std::vector<std::string> names{"--" + words};
  if (call["type"].size() == 1 && call["type"][0].is("bool")) {
    const bool is_off_by_default = mentions(call["default"], "False");
    call.keywords["action"] = is_off_by_default ? k_store_true : k_store_false;
    names = is_off_by_default ? names : std::vector{"--no-" + words, "--disable-" + words};
  }
  read_metadata(field["metadata"], call);
  declare(literals_of(call["arg_names"]).value_or(names), call, module, flags);
}

}  // namespace

void declare_fields(const Module& module, const Line& class_line, std::set<std::string, std::less<>>& left_out,
                    DeclaredFlags& flags) {
  const std::span<const Line> body = module.with_block(class_line);
  for (std::size_t at = 1; at < body.size(); at += module.with_block(body[at]).size()) {
    const Tokens tokens = body[at].tokens;
    if (tokens.size() > 2 && tokens[0].is_name() && tokens[1].is(":") && left_out.emplace(tokens[0].text).second) {
      const Tokens annotation = split_at(tokens.subspan(2), "=").front();
      declare_field(tokens[0].text, annotation, tokens.subspan(std::min(annotation.size() + 3, tokens.size())), module,
                    flags);
    }
  }
}

}  // namespace trainplan::python
