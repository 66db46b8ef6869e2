#include "input/shell/run/printing.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan::shell {
namespace {

/// Appends what the escape after a backslash stands for, and gives how many bytes of `rest` it takes.
std::size_t decode_escape(std::string_view rest, std::string& out) {
  constexpr std::string_view k_letters = "abefnrtv\\'\"";
  constexpr std::string_view k_meanings = "\a\b\x1b\f\n\r\t\v\\'\"";
  if (const std::size_t index = k_letters.find(rest.front()); index != std::string_view::npos) {
    out += k_meanings[index];
    return 1;
  }
  const std::size_t skip = contains("xuU", rest.substr(0, 1)) ? 1 : 0;
  const std::size_t most = rest.front() == 'x' ? 2 : rest.front() == 'u' ? 4 : rest.front() == 'U' ? 8 : 3;
  const std::string_view digits = rest.substr(skip, most);
  std::uint32_t code = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, skip == 1 ? 16 : 8);
  if (error != std::errc() || code > 0x10FFFF) {
    out += '\\';
    return 0;
  }
  if (most > 3) {
    append_utf8(out, code);
  } else if (code != 0) {
    out += static_cast<char>(code);
  }
  return static_cast<std::size_t>(end - rest.data());
}

template <typename Number>
std::string c_format(const std::string& format, Number number) {
  std::string text(static_cast<std::size_t>(std::max(std::snprintf(nullptr, 0, format.c_str(), number), 0)), '\0');
  std::snprintf(text.data(), text.size() + 1, format.c_str(), number);
  return text;
}

/// One conversion, such as `%-5d`. Nothing if it is one that is not followed, or if the argument does not suit it.
std::optional<Text> convert(const std::string& modifiers, char conversion, const Text& argument, Location place) {
  const std::string value = argument.value();
  const std::string format = "%" + modifiers;
  char* end = nullptr;
  std::string text;
  if (conversion == 's') {
    text = c_format(format + "s", value.c_str());
  } else if (conversion == 'q' || conversion == 'c') {
    text = conversion == 'q' ? shell_quote(value) : value.substr(0, 1);
  } else if (contains("diuxXo", {&conversion, 1})) {
    text = c_format(format + "ll" + conversion, std::strtoll(value.c_str(), &end, 0));
  } else if (contains("feEgG", {&conversion, 1})) {
    text = c_format(format + "L" + conversion, std::strtold(value.c_str(), &end));
  } else {
    return std::nullopt;
  }
  return end != nullptr && *end != '\0' ? std::nullopt : std::optional(Text(std::move(text), place));
}

/// At most three digits of width and of precision.
bool is_modest(std::string_view modifiers) {
  modifiers.remove_prefix(std::min(modifiers.find_first_not_of("-+ #0"), modifiers.size()));
  const auto numbers = split(modifiers, '.');
  return numbers.size() <= 2 && std::ranges::all_of(numbers, [](std::string_view number) {
           return number.empty() || (number.size() <= 3 && is_digits(number));
         });
}

}  // namespace

Text decode_escapes(const Text& text) {
  const std::string_view bytes = text.bytes();
  if (!contains(bytes, "\\")) {
    return text;
  }
  // One run for each stretch between unknowns keeps the result small.
  Text decoded;
  std::size_t at = 0;
  for (const Text::Run& run : text.runs()) {
    if (run.unknown != nullptr) {
      decoded.append(text, at, run.end);
      at = run.end;
      continue;
    }
    std::string plain;
    while (at < run.end) {
      const char c = bytes[at++];
      if (c == '\\' && at < bytes.size()) {
        at += decode_escape(bytes.substr(at), plain);
      } else {
        plain += c;
      }
    }
    decoded.append(plain, run.place());
  }
  return decoded;
}

Text join_fields(std::span<const Field> fields) {
  Text joined;
  for (const Field& field : fields) {
    joined.append(&field == fields.data() ? "" : " ", field.word);
    joined.append(field.text);
  }
  return joined;
}

Text echo_output(std::span<const Field> arguments) {
  bool ends_line = true;
  bool has_escapes = false;
  for (; !arguments.empty(); arguments = arguments.subspan(1)) {
    const std::string_view word = arguments.front().text.bytes();
    if (!looks_like_flag(word) || word.find_first_not_of("neE", 1) != std::string_view::npos) {
      break;
    }
    ends_line &= !contains(word, "n");
    has_escapes = contains(word, "e") || (has_escapes && !contains(word, "E"));
  }
  Text output = has_escapes ? decode_escapes(join_fields(arguments)) : join_fields(arguments);
  output.append(ends_line ? "\n" : "");
  return output;
}

Text printf_output(Shell& shell, std::span<const Field> arguments, Location place) {
  const auto open = std::ranges::find(arguments, Field::Count::any, &Field::count);
  if (open != arguments.end()) {
    return shell.derive(*open->text.unknown(), Unknown::Kind::block, place);
  }
  if (arguments.empty()) {
    return {};
  }
  const Text format = decode_escapes(arguments.front().text);
  const std::string_view bytes = format.bytes();
  Text output;
  std::size_t next = 1;
  do {
    shell.budget.spend(format.weight());
    for (std::size_t at = 0; at < bytes.size();) {
      const std::size_t percent = std::min(bytes.find('%', at), bytes.size());
      output.append(format, at, percent);
      if (percent == bytes.size()) {
        break;
      }
      const std::size_t letter = std::min(bytes.find_first_not_of("-+ #.0123456789", percent + 1), bytes.size() - 1);
      const std::string modifiers(bytes.substr(percent + 1, letter - std::min(letter, percent + 1)));
      at = letter + 1;
      const Text argument = bytes[letter] != '%' && next < arguments.size() ? arguments[next++].text : Text();
      std::optional<Text> converted;
      if (bytes[letter] == '%') {
        converted = Text("%", place);
      } else if (modifiers.empty() && (bytes[letter] == 's' || bytes[letter] == 'b')) {
        converted = bytes[letter] == 's' ? argument : decode_escapes(argument);
      } else if (const Unknown* cause = argument.cause()) {
        converted = shell.derive(*cause, Unknown::Kind::word, place);
      } else if (is_modest(modifiers)) {
        converted = convert(modifiers, bytes[letter], argument, place);
      }
      if (!converted) {
        return shell.opaque("$(printf)", Unknown::Kind::block, place);
      }
      shell.budget.spend(Budget::k_node_bytes + 8 * converted->size());
      output.append(*converted);
      shell.budget.check_string(output.size());
    }
  } while (next > 1 && next < arguments.size());
  return output;
}

}  // namespace trainplan::shell
