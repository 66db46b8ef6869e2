#include "input/shell/run/fan_out.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/leading_program.hpp"

namespace trainplan::shell {
namespace {

std::size_t pdsh_marker_size(std::string_view text) {
  return is_one_of(text.substr(0, 2), "%n %h %u") ? 2 : 0;
}

/// `{}`, `{1}`, `{#}`, `{2/.}` and so on.
std::size_t parallel_marker_size(std::string_view text) {
  constexpr std::size_t k_longest = 8;
  const std::size_t close = text.substr(0, k_longest).find_first_not_of("0123456789#%/.-", 1);
  return text.starts_with('{') && close != text.npos && text[close] == '}' ? close + 1 : 0;
}

/// What `-I`, `-i` or `--replace` names. Only the options in front of the command count.
std::string_view replacement_string(std::span<const Field> arguments) {
  for (auto field = arguments.begin(); field != arguments.end() && looks_like_flag(field->text.bytes()); ++field) {
    const std::string_view word = field->text.bytes();
    const bool has_next = field + 1 != arguments.end();
    if (word == "-I") {
      return has_next ? field[1].text.bytes() : "";
    }
    if (is_one_of(word, "-i --replace")) {
      return "{}";
    }
    if (word.starts_with("-I") || word.starts_with("-i") || word.starts_with("--replace=")) {
      return word.substr(word[1] == '-' ? word.find('=') + 1 : 2);
    }
    field += has_next && is_one_of(word, "-a -d -E -j -L -n -P -s -S") ? 1 : 0;
  }
  return {};
}

/// Gives whether the field held a marker.
template <typename MarkerSize>
bool mask_markers(Shell& shell, Field& field, const MarkerSize& marker_size) {
  const std::string_view bytes = field.text.bytes();
  Text masked;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t size = marker_size(bytes.substr(at));
    if (size > 0) {
      masked.append(field.text, copied, at);
      masked.append(
        shell.opaque(std::string(bytes.substr(at, size)), Unknown::Kind::word, field.text.place(at, at + size)));
      copied = at + size;
    }
    at += std::max<std::size_t>(size, 1);
  }
  if (copied > 0) {
    masked.append(field.text, copied, bytes.size());
    field.text = std::move(masked);
  }
  return copied > 0;
}

}  // namespace

std::optional<Fields> with_fan_out_unknowns(Shell& shell, std::span<const Field> fields) {
  const auto runner = find_leading_program(
    fields, [](std::string_view name) { return is_one_of(name, "pdsh xargs parallel"); });
  if (!runner) {
    return std::nullopt;
  }
  const std::string_view program = file_name_of(fields[*runner].text.bytes());
  const std::size_t first_argument = *runner + 1;
  constexpr std::size_t k_longest_replacement = 64;
  const std::string_view chosen = replacement_string(fields.subspan(first_argument)).substr(0, k_longest_replacement);
  const auto marker_size = [&](std::string_view text) -> std::size_t {
    if (program == "pdsh") {
      return pdsh_marker_size(text);
    }
    if (!chosen.empty() && text.starts_with(chosen)) {
      return chosen.size();
    }
    return program == "parallel" ? parallel_marker_size(text) : 0;
  };

  Fields result;
  bool has_marker = false;
  for (const Field& field : fields) {
    // The values that parallel runs the command for.
    if (program == "parallel" && field.text.bytes().starts_with(":::")) {
      break;
    }
    shell.budget.spend(sizeof(Field) + field.text.weight());
    result.push_back(field);
    has_marker |= result.size() > first_argument && mask_markers(shell, result.back(), marker_size);
  }
  if (program != "pdsh" && !has_marker) {
    const Location place = fields[*runner].place();
    result.push_back(
      {shell.opaque("the input of " + std::string(program), Unknown::Kind::block, place), Field::Count::any, place});
  }
  return result;
}

}  // namespace trainplan::shell
