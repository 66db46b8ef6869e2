#include <algorithm>
#include <map>

#include "base/number.hpp"
#include "base/text.hpp"
#include "input/shell/run/builtins.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/flow.hpp"

namespace trainplan::shell {
namespace {

struct ReadRequest {
  std::map<char, std::string> options;
  std::vector<std::string> names;
};

ReadRequest read_request(std::span<const Field> arguments, std::string_view options_with_value) {
  ReadRequest request;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string word = arguments[index].text.value();
    if (is_variable_name(word)) {
      request.names.push_back(word);
    }
    for (std::size_t at = 1; looks_like_flag(word) && at < word.size(); ++at) {
      std::string& value = request.options[word[at]];
      if (contains(options_with_value, word.substr(at, 1))) {
        value = at + 1 < word.size()         ? word.substr(at + 1)
                : ++index < arguments.size() ? arguments[index].text.value()
                                             : "";
        break;
      }
    }
  }
  return request;
}

/// Null if standard input is unknown, or if it is unknown how much of it has been read.
Stream* readable_input(Shell& shell) {
  Stream* stream = shell.input;
  if (stream != nullptr && stream->doubt != open_condition(shell)) {
    *stream = {shell.opaque("standard input", Unknown::Kind::block, open_condition(shell)), 0, stream->doubt};
  }
  shell.budget.spend(stream != nullptr ? stream->text.runs().size() : 0);
  return stream;
}

/// What stops the input from being taken apart, if anything does.
const Unknown* obstacle_in(Shell& shell, const Stream* stream, Location place) {
  if (stream == nullptr) {
    return shell.opaque("standard input", Unknown::Kind::block, place).unknown();
  }
  const Unknown* unset = stream->text.unset();
  return stream->text.unknown() != nullptr        ? stream->text.unknown()
         : unset != nullptr && unset->is_expected ? unset
                                                  : nullptr;
}

Text without_backslashes(Shell& shell, const Text& line) {
  Text plain;
  for (std::size_t begin = 0, from = 0; begin < line.size();) {
    const std::size_t end = std::min(line.bytes().find('\\', from), line.size());
    shell.budget.spend(Budget::k_node_bytes);
    plain.append(line, begin, end);
    from = end + 2;
    begin = line.bytes().substr(end).starts_with("\\\n") ? from : end + 1;
  }
  return plain;
}

/// Splits into at most `most` fields. The last keeps the rest of the line.
Fields split_line(Shell& shell, const Text& line, const std::string& separators, std::size_t most) {
  const std::string_view bytes = line.bytes();
  shell.budget.spend(bytes.size() * separators.size());
  const auto is_padding = [&](std::size_t at) {
    return is_blank(bytes[at]) && contains(separators, bytes.substr(at, 1));
  };
  std::size_t at = 0;
  std::size_t size = bytes.size();
  const auto skip_padding = [&] {
    while (at < size && is_padding(at)) {
      ++at;
    }
  };
  while (size > 0 && is_padding(size - 1)) {
    --size;
  }
  Fields fields;
  for (skip_padding(); at < size; skip_padding()) {
    std::size_t end = std::min(bytes.find_first_of(separators, at), size);
    end = fields.size() + 1 == most && end + 1 < size ? size : end;
    shell.budget.spend(Budget::k_node_bytes);
    fields.push_back({line.slice(at, end)});
    at = end;
    skip_padding();
    at += at < size && contains(separators, bytes.substr(at, 1)) ? 1 : 0;
  }
  return fields;
}

}  // namespace

std::optional<Text> take_input(Shell& shell) {
  Stream* stream = readable_input(shell);
  if (stream == nullptr) {
    return std::nullopt;
  }
  return stream->text.slice(std::exchange(stream->position, stream->text.size()));
}

Status run_read(Shell& shell, const Use& use) {
  ReadRequest request = read_request(use.arguments, "adinNptu");
  const auto has = [&](char option) { return request.options.contains(option); };
  if (has('a') || request.names.empty()) {
    request.names = {has('a') ? request.options['a'] : "REPLY"};
  }
  const auto separators = field_separators(shell);
  Stream* stream = has('u') || has('n') || has('N') || !separators ? nullptr : readable_input(shell);
  const bool takes_all = has('d') && request.options['d'].empty();
  const bool keeps_unknowns = stream != nullptr && takes_all && request.names.size() == 1 && !has('a');
  if (const Unknown* cause = keeps_unknowns ? nullptr : obstacle_in(shell, stream, use.place)) {
    for (const std::string& name : request.names) {
      if (has('a')) {
        shell.forget(name, *cause, use.place);
      } else {
        shell.assign(name, shell.derive(*cause, Unknown::Kind::block, use.place));
      }
    }
    return Status::unknown(cause);
  }
  const std::string_view bytes = stream->text.bytes();
  const char delimiter = has('d') ? request.options['d'][0] : '\n';
  std::size_t end = stream->position;
  for (; end < bytes.size() && bytes[end] != delimiter; ++end) {
    end += !has('r') && bytes[end] == '\\' ? 1 : 0;
  }
  Text line = stream->text.slice(stream->position, end);
  stream->position = std::min(end + 1, bytes.size());
  line = has('r') ? line : without_backslashes(shell, line);
  line = keeps_unknowns ? line : line.without_unset();
  Fields fields = split_line(shell, line, request.names[0] == "REPLY" ? "" : *separators,
                             has('a') ? 0 : request.names.size());
  if (has('a')) {
    shell.assign_array(request.names[0], std::move(fields));
  } else {
    fields.resize(request.names.size());
    for (std::size_t index = 0; index < fields.size(); ++index) {
      shell.assign(request.names[index], std::move(fields[index].text));
    }
  }
  return Status::of(end < bytes.size());
}

Status run_mapfile(Shell& shell, const Use& use) {
  const ReadRequest request = read_request(use.arguments, "dnOsuCc");
  const std::string name = request.names.empty() ? "MAPFILE" : request.names.front();
  const std::size_t trimmed = request.options.count('t');
  Stream* stream = request.options.size() > trimmed ? nullptr : readable_input(shell);
  if (const Unknown* cause = obstacle_in(shell, stream, use.place)) {
    shell.forget(name, *cause, use.place);
    return {};
  }
  const Text text = take_input(shell)->without_unset();
  Fields lines;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.bytes().find('\n', begin), text.size());
    shell.budget.spend(2 * Budget::k_node_bytes);
    lines.push_back({text.slice(begin, end + 1 - trimmed)});
    begin = end + 1;
  }
  shell.assign_array(name, std::move(lines));
  return {};
}

Status run_getopts(Shell& shell, const Use& use) {
  if (use.arguments.size() < 2 || !is_variable_name(use.arguments[1].text.bytes())) {
    return {2};
  }
  const std::string known = use.arguments[0].text.value();
  const std::string name = use.arguments[1].text.value();
  Fields words(use.arguments.begin() + 2, use.arguments.end());
  if (words.empty()) {
    const Variable& arguments = shell.arguments();
    shell.budget.spend(arguments.weight());
    for (const Item& item : arguments.items) {
      if (item.field.count != Field::Count::none) {
        words.push_back(item.field);
      }
    }
    if (arguments.is_inherited) {
      shell.assume_empty("1");
    }
  }
  const Text position = shell.value_of("OPTIND", use.place);
  auto index = static_cast<std::size_t>(std::max<std::int64_t>(parse_python_int(position.value()).value_or(1), 1) - 1);
  const Text word = index < words.size() ? words[index].text : Text();
  if (const Unknown* cause = position.unknown() != nullptr ? position.unknown() : word.unknown()) {
    for (const std::string_view changed : {std::string_view(name), std::string_view("OPTARG"), {"OPTIND"}}) {
      shell.assign(changed, shell.derive(*cause, Unknown::Kind::word, use.place));
    }
    return Status::unknown(cause);
  }
  std::size_t& at = shell.option_position;
  const bool is_option = word.size() > at && word.bytes().front() == '-' && word.bytes() != "--";
  std::string option = is_option ? std::string(word.bytes().substr(at++, 1)) : "?";
  const std::size_t found = option == ":" ? std::string::npos : known.find(option);
  const bool takes_value = is_option && found != std::string::npos && known[found + 1] == ':';
  Text value = takes_value ? word.slice(at) : Text();
  if (!is_option || takes_value || at == word.size()) {
    index += is_option || word.bytes() == "--" ? 1 : 0;
    at = 1;
  }
  if (takes_value && value.empty() && index < words.size()) {
    value = words[index++].text;
  } else if (is_option && (found == std::string::npos || (takes_value && value.empty()))) {
    value = Text(known.starts_with(':') ? option : "", use.place);
    option = takes_value && known.starts_with(':') ? ":" : "?";
  }
  shell.assign(name, Text(option, use.place));
  shell.assign("OPTARG", std::move(value));
  shell.assign("OPTIND", Text(std::to_string(index + 1), use.place));
  return Status::of(is_option);
}

}  // namespace trainplan::shell
