#include "input/document/yaml_events.hpp"

#include <fmt/core.h>
#include <yaml.h>

#include <algorithm>
#include <charconv>
#include <new>
#include <optional>
#include <span>
#include <unordered_set>

#include "base/ascii.hpp"
#include "base/json_tree.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "input/document/findings.hpp"
#include "input/document/yaml_faults.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

/// libyaml counts characters and takes only UTF-8. So each byte beyond ASCII reaches it as one private character, this
/// one plus the byte, and is turned back in the values. This character itself stands for no byte.
constexpr char32_t k_first_stand_in = 0x10FF00;

/// libyaml refuses a tab on a line that is empty or only a comment, and after a list's dash. YAML allows both.
void replace_harmless_tabs(std::string& text) {
  for (std::size_t tab = text.find('\t'); tab != std::string::npos;) {
    const std::size_t start = text.find_last_of("\r\n", tab) + 1;
    const std::size_t end = std::min(text.find_first_not_of(" \t", tab), text.size());
    const std::string_view before = trim(std::string_view(text).substr(start, tab - start));
    if (before == "-" || (before.empty() && (end == text.size() || contains("\r\n#", text.substr(end, 1))))) {
      text.replace(tab, end - tab, end - tab, ' ');
    }
    tab = text.find('\t', text.find_first_of("\r\n", end));
  }
}

/// libyaml takes only letters, digits, `-` and `_` in an anchor's name, and YAML also takes `&qwen2.5`.
void simplify_anchor_names(std::string_view original, std::string& text) {
  std::unordered_set<std::string_view> names;
  for (std::size_t at = original.find_first_of("&*", 2); at != std::string_view::npos;) {
    const std::string_view name = anchor_name(original.substr(at));
    if (const std::string_view start = original.substr(at - 2, 3); start == ": &" || start == "- &") {
      names.insert(name);
    }
    if (names.contains(name)) {
      std::ranges::replace_if(
        std::span(text).subspan(at + 1, name.size()), [](char c) { return c == '.' || c == '/' || !is_ascii({&c, 1}); },
        '_');
    }
    at = original.find_first_of("&*", at + 1 + name.size());
  }
}

/// JSON may write one character as two escapes, as in `\ud83d\ude80`. YAML has one longer escape for it.
void join_surrogates(std::string& json) {
  const auto half_at = [&](std::size_t at) {
    unsigned half = 0;
    std::from_chars(&json[at + 2], &json[at + 6], half, 16);
    return half;
  };
  for (std::size_t at = json.find('\\'); at != std::string::npos; at = json.find('\\', at + 2)) {
    if (json[at + 1] == 'u' && (half_at(at) & 0xFC00U) == 0xD800U) {
      const unsigned character = 0x10000U + ((half_at(at) & 0x3FFU) << 10U | (half_at(at + 6) & 0x3FFU));
      json.replace(at, 12, fmt::format("\\U{:08X}", character).append(2, '\0'));
    }
  }
}

/// Between brackets, libyaml takes the first colon of a value such as `:4096:8` for that of a key.
bool is_leading_colon(std::string_view text, std::size_t at) {
  const std::string_view before = text.substr(0, at);
  return text[at] == ':' && at + 1 < text.size() && !is_white_space(text[at + 1]) &&
         (before.ends_with(": ") || before.ends_with(", ") || before.ends_with('['));
}

/// Has one character for each byte of the original.
std::string input_for_libyaml(std::string_view original) {
  std::string text(original);
  replace_harmless_tabs(text);
  simplify_anchor_names(original, text);
  if (contains(text, "\\u") && is_valid_json(text)) {
    join_surrogates(text);
  }
  std::string input;
  input.reserve(text.size());
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (const auto byte = static_cast<unsigned char>(text[at]); byte == 0 || byte > '~' || is_leading_colon(text, at)) {
      append_utf8(input, k_first_stand_in + byte);
    } else {
      input += text[at];
    }
  }
  return input;
}

std::string bytes_of(const yaml_char_t* data, std::size_t size) {
  std::string value(data, data + size);
  if (is_ascii(value)) {
    return value;
  }
  std::string bytes;
  for (std::string_view rest = value; !rest.empty();) {
    if (const char32_t character = pop_character(rest); character < k_first_stand_in) {
      append_utf8(bytes, character);
    } else if (character > k_first_stand_in) {
      bytes += static_cast<char>(character - k_first_stand_in);
    }
  }
  return bytes;
}

void take_properties(const auto& node, YamlEvent& event) {
  event.has_anchor = node.anchor != nullptr;
  event.tag = node.tag == nullptr ? "" : reinterpret_cast<const char*>(node.tag);
}

/// Empty for an event that says nothing of the tree.
std::optional<YamlEvent> translated(const yaml_event_t& raw) {
  using Type = YamlEvent::Type;
  using Style = YamlEvent::Style;
  YamlEvent event;
  switch (raw.type) {
    case YAML_STREAM_START_EVENT:
    case YAML_DOCUMENT_END_EVENT:
      return std::nullopt;
    case YAML_DOCUMENT_START_EVENT:
      return YamlEvent{.type = Type::document};
    case YAML_ALIAS_EVENT:
      return YamlEvent{.type = Type::alias};
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
      return YamlEvent{.type = Type::close};
    case YAML_SEQUENCE_START_EVENT:
      event = {Type::list, raw.data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE ? Style::flow : Style::block};
      take_properties(raw.data.sequence_start, event);
      return event;
    case YAML_MAPPING_START_EVENT:
      event = {Type::map, raw.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE ? Style::flow : Style::block};
      take_properties(raw.data.mapping_start, event);
      return event;
    case YAML_SCALAR_EVENT: {
      const yaml_scalar_style_t style = raw.data.scalar.style;
      const bool is_block = style == YAML_LITERAL_SCALAR_STYLE || style == YAML_FOLDED_SCALAR_STYLE;
      event = {Type::scalar, style == YAML_PLAIN_SCALAR_STYLE ? Style::plain : is_block ? Style::block : Style::quoted};
      event.value = bytes_of(raw.data.scalar.value, raw.data.scalar.length);
      take_properties(raw.data.scalar, event);
      return event;
    }
    default:
      return event;
  }
}

void delete_parser(yaml_parser_t* parser) {
  yaml_parser_delete(parser);
  std::default_delete<yaml_parser_t>()(parser);
}

}  // namespace

YamlEvents::YamlEvents(const SourceFile& file, std::string_view text)
    : m_file(file), m_input(input_for_libyaml(text)), m_parser(new yaml_parser_t{}, delete_parser) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\n' || (c == '\r' && !text.substr(at).starts_with("\r\n"))) {
      m_line_starts.push_back(at + 1);
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\t' && c != '\r') {
      throw Refusal{finding_at(text_rules::k_config_syntax, file.span(at, 1),
                               fmt::format("this line holds the control character U+{:04X}", int{c}), "remove it")};
    }
  }
  if (yaml_parser_initialize(m_parser.get()) == 0) {
    throw std::bad_alloc();
  }
  yaml_parser_set_input_string(m_parser.get(), reinterpret_cast<const yaml_char_t*>(m_input.data()), m_input.size());
}

YamlEvent YamlEvents::next() {
  while (true) {
    yaml_event_t raw;
    if (yaml_parser_parse(m_parser.get(), &raw) == 0) {
      refuse();
    }
    const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> owner(&raw, yaml_event_delete);
    if (auto event = translated(raw)) {
      const std::size_t start = offset_of(raw.start_mark.line, raw.start_mark.column);
      event->where = m_file.span(start, offset_of(raw.end_mark.line, raw.end_mark.column) - start);
      return std::move(*event);
    }
  }
}

/// A mark's own index counts characters in some releases of libyaml, and bytes in others.
std::size_t YamlEvents::offset_of(std::size_t line, std::size_t column) const {
  return line < m_line_starts.size() ? m_line_starts[line] + column : m_file.text.size();
}

void YamlEvents::refuse() const {
  if (m_parser->error == YAML_MEMORY_ERROR) {
    throw std::bad_alloc();
  }
  const std::string_view problem = m_parser->problem;
  // These show only at the next key or the end of the file, and are the fault of what was open.
  const bool is_unfinished = contains(problem, "expected ':'") || contains(problem, "unexpected end of stream") ||
                             contains(problem, "unexpected document indicator");
  const yaml_mark_t& mark = is_unfinished ? m_parser->context_mark : m_parser->problem_mark;
  throw Refusal{syntax_fault(m_file, offset_of(mark.line, mark.column), problem)};
}

std::string_view anchor_name(std::string_view text) {
  text.remove_prefix(1);
  return text.substr(0, text.find_first_of(" \t\r\n,:[]{}"));
}

}  // namespace trainplan::document
