#include "input/document/yaml_faults.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/encoding.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

struct Complaint {
  std::string_view from_parser;
  std::string_view message;
  std::string_view help;
};

constexpr std::string_view k_alignment_help = "line up the keys of a group, and quote a value that holds `: `";
constexpr Complaint k_complaints[] = {
  {"expected key", "a key was expected here", k_alignment_help},
  {"mapping values are not allowed", "a key cannot start here", k_alignment_help},
  {"mapping keys are not allowed", "a key cannot start here", "quote a value that starts with `?`"},
  {"expected ':'", "a key, a colon and a value were expected here", k_alignment_help},
  {"unexpected ':'", "the colon after a key needs a space after it", "write `key: value`"},
  {"expected '-' indicator", "an item of the list was expected here", "line up the items of the list"},
  {"block sequence entries", "a list item cannot start here", "start the list on a line of its own"},
  {"expected ',' or ']'", "a `,` or the `]` that closes the list is missing", ""},
  {"expected ',' or '}'", "a `,` or the closing `}` is missing", ""},
  {"expected node content", "a value was expected here", "close each bracket, or quote the value"},
  {"expected <document start>", "this text belongs to no key", "check its indentation, and remove any `...` above it"},
  {"unexpected end of stream", "this quote is never closed", ""},
  {"unexpected document indicator", "this quote is never closed", ""},
  {"alphabetic or numeric", "this is no name for an anchor", "quote a value that starts with `*` or `&`"},
  {"escape", "this backslash starts no escape that YAML knows", "use single quotes, or double the backslash"},
  {"hexdecimal", "this backslash starts no escape that YAML knows", "use single quotes, or double the backslash"},
  {"comment or line break", "only a comment may follow on this line", "quote a value that starts with `|` or `>`"},
  {"cannot start any token", "no value can start with this character", "quote the value"},
};

Diagnostic syntax_at(Location where, std::string message, std::string help) {
  return finding_at(text_rules::k_config_syntax, where, std::move(message), std::move(help));
}

/// The mistakes that show in one line, which is given without its comment and outer blanks.
std::optional<Diagnostic> fault_in_line(Location line, bool is_json) {
  const std::string_view text = line.text();
  const std::size_t colon = is_json ? text.find(':') : std::min(text.find(": "), text.find(":\t"));
  const bool has_key = colon != std::string_view::npos || text.ends_with(':');
  const std::string_view value = colon == std::string_view::npos ? "" : trim(text.substr(colon + 1));
  const bool is_quoted = value.starts_with('"') || value.starts_with('\'');
  // Wide punctuation in a value breaks no syntax, unless it stands between the items of a list or group.
  const bool is_flow = is_json || value.starts_with('[') || value.starts_with('{');
  const std::string_view bare = is_quoted || !is_flow ? text.substr(0, colon) : text;
  if (const auto pasted = find_pasted_character(bare); pasted && !(text.starts_with("- ") && !has_key)) {
    return finding_at(text_rules::k_pasted_character, line, fmt::format("this line holds {}", pasted->description),
                      "retype it with ASCII punctuation, plain spaces, and a space after the colon");
  }
  if (!has_key && !is_valid_utf8(text)) {
    return syntax_at(line, "this line holds text that is not UTF-8, perhaps a full-width colon in GBK",
                     "save the file as UTF-8, and retype the punctuation");
  }
  if (text.starts_with("```")) {
    return syntax_at(line, "this is a Markdown fence, copied with the config", "remove it, and the one that closes it");
  }
  if (text.starts_with("//") || text.starts_with("/*") ||
      (is_json && (contains(text, " //") || contains(text, " /*")))) {
    return syntax_at(line, is_json ? "JSON has no comments" : "a YAML comment starts with `#`", "");
  }
  if (is_quoted && value.find(value.front(), 1) == std::string_view::npos) {
    return syntax_at(line.file->span(line.offset + text.size() - value.size(), 1), "this quote is never closed", "");
  }
  if (value.starts_with("{{")) {
    return syntax_at(line, "this is a template's placeholder, not a value",
                     "fill in the template first, or quote the value");
  }
  if (is_json) {
    return std::nullopt;
  }
  const std::size_t name_end = text.find_first_of(":= ");
  if (!has_key && name_end != std::string_view::npos && !text.starts_with("- ") && !contains(text, ",")) {
    if (text[name_end] == ':') {
      return syntax_at(line, "the colon after a key needs a space after it", "write `key: value`");
    }
    return syntax_at(line, "this line has no colon after its key", "write `key: value`");
  }
  if (value.starts_with('[') &&
      (contains(value, "]*") || contains(value, "]+") || contains(value, "] *") || contains(value, "] +"))) {
    return syntax_at(line, "YAML reads the start of this expression as a list", "quote the whole value");
  }
  return std::nullopt;
}

}  // namespace

Diagnostic syntax_fault(const SourceFile& file, std::size_t offset, std::string_view complaint) {
  // The end of the file is no place to show.
  offset = std::min(offset, file.text.find_last_not_of(" \t\r\n"));
  const Location stop = file.span(offset, 1);
  const bool is_json = trim(file.text).starts_with('{') || file.path.ends_with(".json");

  constexpr int k_lines_back = 3;
  std::optional<Diagnostic> earliest;
  for (int number = stop.line(), seen = 0; number > 0 && seen < k_lines_back; --number) {
    const std::size_t start = file.line_starts[static_cast<std::size_t>(number - 1)];
    const std::string_view line = file.span(start, 0).line_text();
    const std::size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string_view::npos || line[indent] == '#') {
      continue;
    }
    ++seen;
    std::string_view code = line.substr(indent);
    code = code.substr(0, code.find(" #"));
    code = code.substr(0, code.find_last_not_of(" \t") + 1);
    if (const std::size_t tab = line.find('\t'); tab < indent && !is_json) {
      earliest = syntax_at(file.span(start + tab, 1), "this line is indented with a tab, which YAML does not allow",
                           "indent with spaces");
    } else if (auto fault = fault_in_line(file.span(start + indent, code.size()), is_json)) {
      earliest = std::move(fault);
    }
  }
  if (earliest) {
    return *earliest;
  }
  for (const Complaint& known : k_complaints) {
    if (contains(complaint, known.from_parser)) {
      return syntax_at(stop, std::string(known.message), std::string(known.help));
    }
  }
  return syntax_at(stop, std::string(complaint), "");
}

}  // namespace trainplan::document
