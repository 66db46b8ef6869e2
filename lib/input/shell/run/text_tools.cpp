#include "input/shell/run/text_tools.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/printing.hpp"
#include "input/shell/run/regex_tools.hpp"

namespace trainplan::shell {
namespace {

std::optional<std::int64_t> plain_integer(std::string_view text) {
  constexpr std::size_t k_most_digits = 15;
  return text.size() <= k_most_digits && !contains(text, "_") ? parse_python_int(text) : std::nullopt;
}

/// Integer arithmetic that bash, `expr` and `bc` agree on.
Output exact_sum(Shell& shell, const std::string& expression) {
  for (std::size_t at = 0; at < expression.size(); ++at) {
    const bool starts_number = at == 0 || !is_digit(expression[at - 1]);
    if (!contains("0123456789+-*/%() \n", expression.substr(at, 1)) ||
        (starts_number && expression[at] == '0' && is_digit(expression[at + 1]))) {
      return std::nullopt;
    }
  }
  const Number sum = evaluate(shell, Text(expression, {}), Unset::unknown);
  return sum.value && !sum.has_wrapped && !trim(expression).empty() ? Output(fmt::format("{}\n", *sum.value))
                                                                    : std::nullopt;
}

Output run_expr(const Invocation& call) {
  if (call.operands.size() == 2 && call.operands[0] == "length") {
    return fmt::format("{}\n", call.operands[1].size());
  }
  const auto is_token = [](const std::string& word) { return plain_integer(word) || word.size() == 1; };
  return std::ranges::all_of(call.operands, is_token) ? exact_sum(call.shell, join(call.operands, " ")) : std::nullopt;
}

Output run_bc(const Invocation& call) {
  const std::string sum = replace_all(replace_all(call.input, "scale=0;", ""), "^", "**");
  return call.lines.size() == 1 ? exact_sum(call.shell, sum) : std::nullopt;
}

Output run_seq(const Invocation& call) {
  const std::vector<std::string>& terms = call.operands;
  const auto first = terms.size() > 1 ? plain_integer(terms.front()) : 1;
  const auto step = terms.size() > 2 ? plain_integer(terms[1]) : 1;
  const auto last = terms.empty() ? std::nullopt : plain_integer(terms.back());
  if (!first || !last || step.value_or(0) == 0 || terms.size() > 3) {
    return std::nullopt;
  }
  const std::size_t width = call.has('w') ? std::max(terms.front().size(), terms.back().size()) : 1;
  const std::string separator = call.option('s', "\n");
  std::string output;
  for (std::int64_t value = *first; *step > 0 ? value <= *last : value >= *last; value += *step) {
    call.shell.budget.spend(Budget::k_node_bytes + separator.size());
    output += fmt::format("{}{:0{}}", value == *first ? "" : separator, value, width);
  }
  return output.empty() ? output : output + "\n";
}

Output run_dirname(const Invocation& call) {
  return call.operands.size() == 1 ? Output(folder_of(call.operands[0]) + "\n") : std::nullopt;
}

Output run_basename(const Invocation& call) {
  if (call.operands.empty() || call.operands.size() > (call.has('s') ? 1 : 2)) {
    return std::nullopt;
  }
  const std::string_view path = call.operands[0];
  std::string_view name = path.substr(0, path.find_last_not_of('/') + 1);
  name = name.empty() ? path.substr(0, 1) : name.substr(name.rfind('/') + 1);
  const std::string suffix = call.operands.size() == 2 ? call.operands[1] : call.option('s', "");
  if (name != suffix && name.ends_with(suffix)) {
    name.remove_suffix(suffix.size());
  }
  return std::string(name) + "\n";
}

Output run_realpath(const Invocation& call) {
  const auto path = call.operands.size() == 1 ? resolve_path(call.shell, call.operands[0]) : std::nullopt;
  return path ? Output(*path + "\n") : std::nullopt;
}

Output run_cut(const Invocation& call) {
  const std::string list = call.option(call.has('c') ? 'c' : 'f', "");
  const std::string delimiter = call.has('c') ? "" : call.option('d', "\t");
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const std::string_view range : split(list, ',')) {
    const auto ends = split(range, '-');
    const auto low = ends.front().empty() ? 1 : plain_integer(ends.front());
    const auto high = ends.back().empty() ? INT32_MAX : plain_integer(ends.back());
    if (!low || !high || range.empty() || delimiter.size() > 1) {
      return std::nullopt;
    }
    ranges.emplace_back(*low, *high);
  }
  call.shell.budget.spend(ranges.size() * call.input.size());
  std::string output;
  for (const std::string_view line : call.lines) {
    const auto fields = delimiter.empty() ? std::vector<std::string_view>() : split(line, delimiter.front());
    std::vector<std::string> chosen;
    for (std::size_t index = 0; index < (delimiter.empty() ? line.size() : fields.size()); ++index) {
      const auto number = static_cast<std::int64_t>(index + 1);
      if (std::ranges::any_of(ranges, [&](auto range) { return range.first <= number && number <= range.second; })) {
        chosen.emplace_back(delimiter.empty() ? line.substr(index, 1) : fields[index]);
      }
    }
    output.append(contains(line, delimiter) ? join(chosen, delimiter) : line).append("\n");
  }
  return output;
}

std::string characters_in(const std::string& set) {
  std::string listed = replace_all(replace_all(set, "[:upper:]", "A-Z"), "[:lower:]", "a-z");
  listed = replace_all(replace_all(listed, "[:digit:]", "0-9"), "[:space:]", " \t\n\r");
  listed = decode_escapes(Text(listed, {})).value();
  std::string characters;
  for (std::size_t at = 0; at < listed.size(); ++at) {
    const bool is_range = at + 2 < listed.size() && listed[at + 1] == '-';
    const int last = static_cast<unsigned char>(listed[at + (is_range ? 2 : 0)]);
    for (int c = static_cast<unsigned char>(listed[at]); c <= last; ++c) {
      characters += static_cast<char>(c);
    }
    at += is_range ? 2 : 0;
  }
  return characters;
}

Output run_tr(const Invocation& call) {
  constexpr std::size_t k_longest_set = 100;
  const bool has_one_set = call.has('d') || (call.has('s') && call.operands.size() == 1);
  if (call.operands.size() != (has_one_set ? 1 : 2) || (call.has('d') && call.has('s')) ||
      call.operands.front().size() > k_longest_set || call.operands.back().size() > k_longest_set) {
    return std::nullopt;
  }
  const std::string from = characters_in(call.operands.front());
  const std::string to = characters_in(call.operands.back());
  if (contains(from + to, "[:") || to.empty() || (call.has('c') && !call.has('d'))) {
    return std::nullopt;
  }
  call.shell.budget.spend((from.size() + to.size()) * call.input.size() / 8);
  std::string output;
  for (const char c : call.input) {
    const std::size_t index = from.rfind(c);
    const char kept = index == std::string::npos ? c : to[std::min(index, to.size() - 1)];
    const bool is_deleted = call.has('d') && (index == std::string::npos) == call.has('c');
    const bool is_squeezed = call.has('s') && output.ends_with(kept) && to.find(kept) != std::string::npos;
    if (!is_deleted && !is_squeezed) {
      output += call.has('d') ? c : kept;
    }
  }
  return output;
}

Output run_wc(const Invocation& call) {
  const std::size_t count = call.has('l')   ? static_cast<std::size_t>(std::ranges::count(call.input, '\n'))
                            : call.has('w') ? split_words(call.input).size()
                                            : call.input.size();
  return call.options.size() == 1 ? Output(fmt::format("{}\n", count)) : std::nullopt;
}

template <bool FromFront>
Output run_head_or_tail(const Invocation& call) {
  const std::string number = call.option('n', "10");
  if (!is_digits(number)) {
    return std::nullopt;
  }
  const std::size_t count = std::min(static_cast<std::size_t>(plain_integer(number).value_or(INT32_MAX)),
                                     call.lines.size());
  std::string output;
  for (const std::string_view line : std::span(call.lines).subspan(FromFront ? 0 : call.lines.size() - count, count)) {
    output.append(line).append("\n");
  }
  return output;
}

Output run_paste(const Invocation& call) {
  const std::vector<std::string> lines(call.lines.begin(), call.lines.end());
  const std::string delimiter = call.option('d', "\t");
  return call.has('s') && delimiter.size() == 1 ? Output(join(lines, delimiter) + "\n") : std::nullopt;
}

/// Only `{print $2}`, `{print $NF}` and `{print NF}`.
Output run_awk(const Invocation& call) {
  const std::string program = replace_all(call.operands.front(), " ", "");
  const std::string separator = call.option('F', " ");
  if (!program.starts_with("{print") || !program.ends_with('}') || separator.size() != 1) {
    return std::nullopt;
  }
  const std::string wanted = program.substr(6, program.size() - 7);
  const std::int64_t number = wanted.starts_with('$') ? plain_integer(wanted.substr(1)).value_or(0) : 0;
  if (number < 1 && wanted != "NF" && wanted != "$NF") {
    return std::nullopt;
  }
  std::string output;
  for (const std::string_view line : call.lines) {
    const auto fields = separator == " " || line.empty() ? split_words(line) : split(line, separator.front());
    const std::size_t index = (number > 0 ? static_cast<std::size_t>(number) : fields.size()) - 1;
    output += wanted == "NF" ? std::to_string(fields.size()) : std::string(index < fields.size() ? fields[index] : "");
    output += '\n';
  }
  return output;
}

/// Only of numbers: the order of words depends on the job's locale.
Output run_sort(const Invocation& call) {
  std::vector<std::int64_t> numbers;
  for (const std::string_view line : call.lines) {
    const auto number = plain_integer(line);
    if (!call.has('n') || !number || std::to_string(*number) != line) {
      return std::nullopt;
    }
    numbers.push_back(*number);
  }
  std::ranges::sort(numbers, [&](std::int64_t a, std::int64_t b) { return call.has('r') ? a > b : a < b; });
  numbers.erase(call.has('u') ? std::unique(numbers.begin(), numbers.end()) : numbers.end(), numbers.end());
  std::string output;
  for (const std::int64_t number : numbers) {
    output += fmt::format("{}\n", number);
  }
  return output;
}

Output run_rev(const Invocation& call) {
  std::string output;
  for (const std::string_view line : call.lines) {
    output.append(line.rbegin(), line.rend()).append("\n");
  }
  return is_ascii(output) && call.input.ends_with('\n') ? Output(output) : std::nullopt;
}

/// Only with no command, where it tidies blanks.
Output run_xargs(const Invocation& call) {
  const std::string per_line = call.option('n', "");
  const auto words = split_words(call.input);
  if (call.input.find_first_of("\"'\\") != std::string_view::npos || (call.has('n') && per_line != "1") ||
      std::ranges::any_of(words, looks_like_flag)) {
    return std::nullopt;
  }
  return join(std::vector<std::string>(words.begin(), words.end()), call.has('n') ? "\n" : " ") + "\n";
}

struct Tool {
  std::string_view name;
  /// As for `getopts`.
  std::string_view options;
  /// For a filter, how many operands come before any file. -1 for a tool that reads no input.
  int operands;
  Output (*run)(const Invocation&);
};

constexpr Tool k_text_tools[] = {
  {"awk", "F:", 1, run_awk},
  {"basename", "s:", -1, run_basename},
  {"bc", "", 0, run_bc},
  {"cut", "d:f:c:", 0, run_cut},
  {"dirname", "", -1, run_dirname},
  {"expr", "", -1, run_expr},
  {"grep", "qovcE", 1, run_grep},
  {"head", "n:", 0, run_head_or_tail<true>},
  {"paste", "sd:", 0, run_paste},
  {"readlink", "fem", -1, run_realpath},
  {"realpath", "sem", -1, run_realpath},
  {"rev", "", 0, run_rev},
  {"sed", "eEr", 1, run_sed},
  {"seq", "ws:", -1, run_seq},
  {"sort", "nru", 0, run_sort},
  {"tail", "n:", 0, run_head_or_tail<false>},
  {"tr", "dcs", 2, run_tr},
  {"wc", "lwc", 0, run_wc},
  {"xargs", "n:", 0, run_xargs},
};

bool read_tool_options(const Tool& tool, std::span<const std::string> arguments, Invocation& call) {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    if (is_one_of(tool.name, "head tail") && word.starts_with('-') && is_digits(word.substr(1))) {
      call.options['n'] = word.substr(1);
    } else if (!looks_like_flag(word) && word != "--" && (word != "-" || tool.operands != 0)) {
      call.operands.push_back(word);
    }
    for (std::size_t at = 1; looks_like_flag(word) && at < word.size(); ++at) {
      const std::size_t known = tool.options.find(word[at]);
      if (known == std::string_view::npos) {
        return false;
      }
      std::string& value = call.options[word[at]];
      if (tool.options.substr(known + 1).starts_with(':')) {
        value = at + 1 < word.size() ? word.substr(at + 1) : ++index < arguments.size() ? arguments[index] : "";
        break;
      }
    }
  }
  return tool.operands < 0 || tool.name == "tr" || call.operands.size() == static_cast<std::size_t>(tool.operands);
}

}  // namespace

bool is_text_tool(std::string_view name) {
  return std::ranges::find(k_text_tools, name, &Tool::name) != std::end(k_text_tools);
}

std::optional<std::string> run_text_tool(Shell& shell, std::string_view name, std::span<const std::string> arguments,
                                         const std::optional<std::string>& input) {
  const Tool& tool = *std::ranges::find(k_text_tools, name, &Tool::name);
  Invocation call{shell};
  if (!read_tool_options(tool, arguments, call) || (tool.operands >= 0 && !input)) {
    return std::nullopt;
  }
  // Splitting can make a view or a string of each byte.
  constexpr std::size_t k_bytes_per_byte = 64;
  for (const std::string& argument : arguments) {
    shell.budget.spend(k_bytes_per_byte * argument.size());
  }
  if (tool.operands >= 0 && !input->empty()) {
    shell.budget.spend(k_bytes_per_byte * input->size());
    call.input = *input;
    call.lines = split(call.input.substr(0, input->size() - (input->ends_with('\n') ? 1 : 0)), '\n');
  }
  return tool.run(call);
}

std::optional<std::string> resolve_path(Shell& shell, const std::string& path) {
  const Text current = shell.value_of("PWD", {});
  if (path.starts_with('/') || current.unknown() == nullptr) {
    return absolute_path(path.starts_with('/') ? path : current.value() + "/" + path);
  }
  // A path made from $0 starts where trainplan was started, until the script changes its folder.
  const std::string folder = folder_of(shell.file->path);
  const bool is_from_script = path == shell.file->path || path == folder || path.starts_with(folder + "/");
  return is_from_script && shell.find("PWD") == nullptr ? std::optional(absolute_path(path)) : std::nullopt;
}

std::string recased(std::string text, bool wants_upper) {
  for (char& c : text) {
    c = wants_upper ? to_upper(c) : to_lower(c);
  }
  return text;
}

}  // namespace trainplan::shell
