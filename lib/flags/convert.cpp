#include "flags/convert.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/json_tree.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/python_expression.hpp"

namespace trainplan {
namespace {

using Fault = Conversion::Fault;

/// What MindSpeed takes `--virtual-optimizer all` for: more than a device holds.
constexpr double k_all_gigabytes = 65;

Conversion failure(Fault fault) {
  return {Value::unknown(), fault};
}

Conversion to_integer(std::string_view word) {
  if (const auto number = parse_python_int(word)) {
    return {*number};
  }
  return failure(is_python_int(word) ? Fault::too_large : Fault::wrong_type);
}

Conversion to_real(std::string_view word) {
  const auto number = parse_python_float(word);
  return number ? Conversion{*number} : failure(Fault::wrong_type);
}

Conversion to_boolean(std::string_view word) {
  const std::string lower = to_lower(word);
  return lower == "true" || lower == "false" ? Conversion{lower == "true"} : failure(Fault::wrong_type);
}

Conversion to_tristate(std::string_view word) {
  return equals_ignoring_case(word, "none") ? Conversion{} : to_boolean(word);
}

Conversion to_tuple(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of("()"), word.size()));
  Value::List items;
  for (const std::string_view part : split(word.substr(0, word.find_last_not_of("()") + 1), ',')) {
    Conversion item = to_integer(part);
    if (item.fault != Fault::none) {
      return item;
    }
    items.push_back(std::move(item.value));
  }
  return items.empty() ? failure(Fault::wrong_type) : Conversion{std::move(items)};
}

Conversion to_layer_pattern(std::string_view word) {
  if (!contains(word, "[")) {
    return to_integer(word);
  }
  const Evaluation result = evaluate_python(word);
  switch (result.outcome) {
    case Evaluation::Outcome::value:
      return {result.value};
    case Evaluation::Outcome::unsupported:
      return {Value::unknown("a pattern made only of integers, lists, + and *")};
    case Evaluation::Outcome::too_large:
      return failure(Fault::too_large);
    default:
      return failure(Fault::wrong_type);
  }
}

Conversion convert_kind(Kind kind, std::string_view word) {
  switch (kind) {
    case Kind::On:
    case Kind::Off:
      return {word == "true"};
    case Kind::Int:
    case Kind::Ints:
    case Kind::IntsOrNone:
    case Kind::ThreeInts:
      return to_integer(word);
    case Kind::Real:
    case Kind::Reals:
      return to_real(word);
    case Kind::Gigabytes:
      return word == "all" ? Conversion{k_all_gigabytes} : to_real(word);
    case Kind::Truthy:
      return {!word.empty()};
    case Kind::Boolean:
      return to_boolean(word);
    case Kind::Tristate:
      return to_tristate(word);
    case Kind::Json:
      return is_valid_json(word) ? Conversion{word} : failure(Fault::wrong_type);
    case Kind::IntTuple:
      return to_tuple(word);
    case Kind::LayerPattern:
      return to_layer_pattern(word);
    default:
      return {word};
  }
}

}  // namespace

Conversion convert_word(const FlagSpec& spec, std::string_view word) {
  Conversion result = convert_kind(spec.kind, word);
  if (result.fault == Fault::none && !spec.choices.empty() && !is_one_of(result.value.to_string(), spec.choices)) {
    return failure(Fault::not_a_choice);
  }
  return result;
}

Value default_value(const FlagSpec& spec) {
  if (spec.default_text == nullptr) {
    return {};
  }
  if (!spec.is_list()) {
    return convert_kind(spec.kind, spec.default_text).value;
  }
  Value::List items;
  for (const std::string_view word : split_words(spec.default_text)) {
    items.push_back(convert_kind(spec.kind, word).value);
  }
  return items;
}

}  // namespace trainplan
