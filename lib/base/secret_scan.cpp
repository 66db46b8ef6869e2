#include "base/secret_scan.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/ascii.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

/// A program that takes a credential after a short option, or with none.
struct SecretOption {
  std::string_view command;
  /// Empty for the first word that is no option.
  std::string_view option;
  std::string_view name;
  /// Other options, whose value is the next word.
  std::string_view with_value;
};

constexpr SecretOption k_secret_options[] = {
  {"sshpass", "-p", "SSHPASS", "-P"},
  {"sshpass", "-vp", "SSHPASS", "-P"},
  {"login", "-p", "LOGIN_PASSWORD"},
  {"login", "-k", "LOGIN_KEY"},
  {"wandb login", "", "WANDB_API_KEY", "--host"},
  {"mysql", "-p", "MYSQL_PWD"},
  {"redis-cli", "-a", "REDISCLI_AUTH"},
  {"curl", "-u", "CURL_CREDENTIALS"},
  {"curl", "--user", "CURL_CREDENTIALS"},
  {"curl", "-U", "PROXY_CREDENTIALS"},
  {"obsutil", "-i", "OBS_AK"},
  {"obsutil", "-k", "OBS_SK"},
  {"ossutil", "-i", "OSS_AK"},
  {"ossutil", "-k", "OSS_SK"},
  {"Bearer", "", "BEARER_TOKEN"},
  {"aws_secret_access_key", "", "AWS_SK"},
};

// With their full-width forms, in UTF-8 and in GBK.
constexpr std::string_view k_equals_signs[] = {"=", "+=", "\uFF1D", "\xA3\xBD"};
constexpr std::string_view k_colons[] = {":", "\uFF1A", "\xA3\xBA"};
constexpr std::string_view k_pasted_fillers[] = {"\u00A0", "\u3000", "\u2018", "\u2019", "\u201C", "\u201D"};

bool is_among(char c, std::string_view characters) {
  return std::ranges::find(characters, c) != characters.end();
}

bool is_in_name(char c) {
  return is_name_character(c) || c == '-';
}

/// Whether the text only says where a value comes from: `$TOKEN`, `${USER}:${PASS}`, `$(cat token)`.
bool is_reference(std::string_view text) {
  int depth = 0;
  bool is_in_variable = false;
  bool is_in_backquotes = false;
  for (const char c : text) {
    depth += is_among(c, "({") ? 1 : is_among(c, ")}") ? -1 : 0;
    is_in_backquotes ^= c == '`';
    is_in_variable = c == '$' || (is_in_variable && is_name_character(c));
    if (depth <= 0 && !is_in_variable && !is_in_backquotes && is_name_character(c)) {
      return false;
    }
  }
  const bool has_fallback = contains(text, ":-") && !contains(text, ":-}") && !contains(text, ":-$");
  const bool prints_value = contains(text, "echo ") && !contains(text.substr(1), "$");
  return text.find_first_of("$`") != std::string_view::npos && !has_fallback && !prints_value;
}

/// Reads from left to right and needs no parser, since an excerpt is most wanted where the text is broken.
class SecretScanner {
public:
  SecretScanner(std::string_view text, TextKind kind) : m_text(text), m_kind(kind) {}

  std::vector<SecretSpan> run() {
    for (std::size_t at = 0; at < m_text.size();) {
      const std::size_t end = skip_while(at, is_in_name);
      if (end == at) {
        pass(at++);
      } else {
        if (at >= m_examined && end < m_text.size()) {
          read_name(at, end);
        }
        at = end;
      }
    }
    std::vector<SecretSpan> shapes;
    find_secret_shapes(m_text, shapes);
    for (SecretSpan& shape : shapes) {
      if (shape.end > shape.start && !is_reference(shape.in(m_text))) {
        m_found.push_back(std::move(shape));
      }
    }
    return std::move(m_found);
  }

private:
  /// A value without its quotes.
  struct Value {
    std::size_t start;
    std::size_t end;
    char quote = 0;
  };

  char byte(std::size_t at) const { return at < m_text.size() ? m_text[at] : '\n'; }
  std::string_view slice(std::size_t start, std::size_t end) const { return m_text.substr(start, end - start); }

  std::size_t skip_while(std::size_t at, const auto& belongs) const {
    while (at < m_text.size() && belongs(m_text[at])) {
      ++at;
    }
    return at;
  }
  std::size_t skip(std::size_t at, std::string_view characters) const {
    return skip_while(at, [&](char c) { return is_among(c, characters); });
  }
  std::size_t skip_to(std::size_t at, std::string_view characters) const {
    return skip_while(at, [&](char c) { return !is_among(c, characters); });
  }
  std::size_t skip_one_of(std::size_t at, const auto& texts) const {
    const auto found = std::ranges::find_if(texts, [&](auto text) { return m_text.substr(at).starts_with(text); });
    return found == std::end(texts) ? at : at + found->size();
  }
  std::size_t skip_filler(std::size_t at, std::string_view characters) const {
    return skip(skip_one_of(skip(at, characters), k_pasted_fillers), characters);
  }

  void pass(std::size_t at) {
    const char c = m_text[at];
    if (c == '\n') {
      m_line_start = at + 1;
      m_quote = 0;
    } else if (is_among(c, "\"'") && (m_quote == 0 || m_quote == c) && byte(at - 1) != '\\') {
      m_quote = m_quote == 0 ? c : '\0';
    }
  }

  void read_name(std::size_t start, std::size_t end) {
    const std::string_view name = slice(start, end);
    if (is_letter(name.front()) && is_among(byte(end), " \t")) {
      read_command(start);
    }
    // Kubernetes writes a variable as `name: HF_TOKEN`, and then its `value`.
    const bool is_listed_value = name == "value" && !m_listed_name.empty();
    const bool is_signature = is_among(byte(start - 1), "?&") &&
                              (name == "sig" || to_lower(name).ends_with("signature"));
    if (byte(start - 1) == '$' || (name != "name" && !is_listed_value && !is_signature && !may_name_secret(name))) {
      return;
    }
    const std::string_view meant = is_listed_value ? m_listed_name : is_signature ? "URL_SECRET" : name;
    const std::size_t sign = skip_filler(end, "\"'\\] \t");
    const std::size_t after_equals = skip_one_of(sign, k_equals_signs);
    const std::size_t after_colon = skip_one_of(sign, k_colons);
    if (start >= 2 && slice(start - 2, start) == "${") {
      read_fallback(meant, end);
    } else if (after_equals > sign) {
      read_assigned(meant, after_equals, byte(sign - 1) == ' ');
    } else if (after_colon > sign) {
      read_keyed(meant, start, after_colon);
    } else if (name.starts_with("--")) {
      read_flag_value(name, end);
    }
  }

  /// `${TOKEN:-value}`
  void read_fallback(std::string_view name, std::size_t at) {
    at += byte(at) == ':' ? 1U : 0U;
    if (is_among(byte(at), "-=")) {
      report(name, {skip(at + 1, "\"'"), skip_to(skip(at + 1, "\"'"), "}\"'\n")});
    }
  }

  void read_assigned(std::string_view name, std::size_t at, bool follows_blank) {
    if (byte(at) == '=' || (follows_blank && m_kind == TextKind::message)) {
      return;
    }
    // `TOKEN= word` at the end of a line is a slip, where `TOKEN= command word` empties the variable.
    const std::size_t word = skip_filler(at, " \t");
    const bool is_slip = m_kind == TextKind::source && is_among(byte(skip_to(word, " \t\r\n")), "\r\n");
    const Value value = shell_value(follows_blank || is_slip ? word : skip_one_of(at, k_pasted_fillers));
    // Advice such as `--env HF_TOKEN=VALUE` holds none.
    if (m_kind != TextKind::message || !slice(value.start, value.end).starts_with("VALUE")) {
      report(name, value);
    }
  }

  /// The next word, on this line or a continued one, or the next item of a YAML or JSON list.
  void read_flag_value(std::string_view name, std::size_t at) {
    const bool is_closed = m_quote != 0 && byte(at) == m_quote;
    std::size_t next = skip_filler(at + (is_closed ? 1 : 0), " \t\r\n\\,");
    next = byte(next) == '-' && byte(next + 1) == ' ' ? next + 2 : next;
    if (next == at || is_among(byte(next), "-#")) {
      return;
    }
    // A sentence may go on after a flag's name.
    if (const Value value = shell_value(next, is_closed);
        m_kind != TextKind::message || is_distinctive(slice(value.start, value.end))) {
      report(name, value);
    }
  }

  /// `key: value`, in YAML, JSON or an HTTP header.
  void read_keyed(std::string_view name, std::size_t key, std::size_t at) {
    std::size_t lead = key;
    while (lead > m_line_start && is_among(byte(lead - 1), " \t-#\"'\\")) {
      --lead;
    }
    const bool is_quoted = is_among(byte(key - 1), "\"'");
    const bool is_key_closed = is_quoted && is_among(byte(skip_while(key, is_in_name)), "\"'\\");
    const bool starts_line = lead == m_line_start;
    const bool is_in_flow = !starts_line && is_among(byte(lead - 1), "{,");
    const bool starts_comment = contains(slice(lead, key), "# ") && is_secret_name(name);
    // In `//token:password@host`, or in `token:8080`, the name is a user's or a host's.
    const bool is_key = m_kind == TextKind::source ? starts_line || starts_comment || is_in_flow || is_quoted
                        : m_kind == TextKind::word ? is_key_closed || (starts_line && byte(at) == ' ')
                                                   : is_key_closed;
    if (!is_key) {
      return;
    }
    at = skip_filler(at, " \t");
    Value value{at, at};
    if (is_quoted && !is_key_closed) {
      value.start = skip_scheme(at);
      value.end = skip_to(at, "\"'\n");
    } else if (is_among(byte(at), "\"'\\")) {
      value = shell_value(at, is_key_closed || m_quote == 0);
    } else if (is_in_flow || m_kind != TextKind::source) {
      value.start = skip_scheme(at);
      value.end = skip_to(at, byte(at) == '$' ? ",\n" : ",}\n");
    } else {
      value.end = block_end(key - m_line_start, at);
    }
    if (name == "name") {
      m_listed_name = may_name_secret(slice(value.start, value.end)) ? trim(slice(value.start, value.end)) : "";
    } else {
      report(name, value);
    }
  }

  std::size_t skip_scheme(std::size_t at) const {
    const std::size_t end = skip_while(at, is_letter);
    return byte(end) == ' ' && is_one_of(to_lower(slice(at, end)), "bearer basic token") ? end + 1 : at;
  }

  /// A YAML value ends at a comment, or with the last line that is indented below its key.
  std::size_t block_end(std::size_t key_column, std::size_t at) const {
    std::size_t end = skip_to(at, "\r\n");
    if (const std::size_t comment = slice(at, end).find(" #");
        comment != std::string_view::npos && !is_among(byte(at), "|>&!")) {
      return at + comment;
    }
    for (std::size_t first = skip(end, " \t\r\n"); first < m_text.size(); first = skip(end, " \t\r\n")) {
      if (first - m_text.rfind('\n', first) - 1 <= key_column) {
        break;
      }
      end = skip_to(first, "\r\n");
    }
    return end;
  }

  /// The shell word that starts here. With `is_outside`, the quote that was open at the name has been closed since.
  Value shell_value(std::size_t start, bool is_outside = false) const {
    const char open = is_outside ? '\0' : m_quote;
    if (byte(start) == '\\' && byte(start + 1) == '"') {
      return {start + 2, std::min(m_text.find("\\\"", start + 2), skip_to(start, "\n")), '"'};
    }
    if (is_among(byte(start), "\"'") && byte(start) != open) {
      return quoted_value(start);
    }
    // In `"TOKEN="abc`, the quote ends before the value and not the value itself.
    start += byte(start) == open && is_name_character(byte(start + 1)) ? 1U : 0U;
    const bool is_code = m_kind == TextKind::source && open == 0;
    std::size_t end = start;
    for (int depth = 0; end < m_text.size() && byte(end) != '\n'; ++end) {
      const char c = m_text[end];
      if (is_code && is_among(c, "\"'")) {
        // A quoted part of the word. Without a partner, the quote closes a string from an earlier line.
        if (const std::size_t partner = skip_to(end + 1, c == '"' ? "\"\n" : "'\n"); byte(partner) == c) {
          end = partner;
          continue;
        }
      }
      const bool ends_word = is_white_space(c) || c == open || (is_code && is_among(c, ";&|)")) ||
                             (is_among(c, ";&,") && starts_next_setting(end + 1)) ||
                             (is_among(c, "\"'`") && is_among(byte(end + 1), " \r\n,;]"));
      if (depth == 0 && ends_word) {
        break;
      }
      const bool opens_array = is_code && end == start && c == '(';
      depth += opens_array || (is_among(c, "({") && (depth > 0 || byte(end - 1) == '$')) ? 1
               : is_among(c, ")}") && depth > 0                                          ? -1
                                                                                         : 0;
      depth = c == '`' && byte(start) == '`' ? 1 - depth : depth;
      end += c == '\\' && m_kind == TextKind::source && byte(end + 1) != '\n' ? 1U : 0U;
    }
    return {start, end};
  }

  /// `a=1&b=2`, `a=1,b=2` and `a=1; b` each have two.
  bool starts_next_setting(std::size_t at) const {
    return is_white_space(byte(at)) || (is_letter(byte(at)) && byte(skip_while(at, is_in_name)) == '=');
  }

  /// One that is never closed ends with its line.
  Value quoted_value(std::size_t start) const {
    const char quote = m_text[start];
    // In 'a'"b" the word goes on, unless the double quote ends a string around it.
    const std::string_view followers = m_quote == '"' ? ",;&|)]}`\"" : ",;&|)]}`";
    for (std::size_t at = start + 1; at < m_text.size(); ++at) {
      if (m_text[at] == '\\' && quote == '"') {
        ++at;
      } else if (m_text[at] == quote && (is_white_space(byte(at + 1)) || is_among(byte(at + 1), followers))) {
        return {start + 1, at, quote};
      }
    }
    return {start + 1, skip_to(start, "\r\n"), quote};
  }

  void read_command(std::size_t start) {
    for (const SecretOption& row : k_secret_options) {
      if (m_text[start] == row.command.front() && m_text.substr(start).starts_with(row.command) &&
          is_among(byte(start + row.command.size()), " \t")) {
        read_option(row, start + row.command.size());
      }
    }
    if (m_text.substr(start).starts_with("echo ")) {
      const Value value = shell_value(skip(start + (m_text.substr(start).starts_with("echo -n ") ? 8 : 5), " "));
      const std::string_view rest = trim(m_text.substr(skip(value.end, "\"'"), k_longest_command));
      const std::string_view reader = rest.substr(0, rest.find('\n'));
      if (reader.starts_with('|') && (contains(reader, "--password-stdin") || contains(reader, "sudo -S"))) {
        report("PASSWORD", value);
      }
    }
  }

  void read_option(const SecretOption& row, std::size_t at) {
    for (const std::size_t limit = std::min(at + k_longest_command, m_text.size()); at < limit;) {
      at = skip(at, " \t");
      at = byte(at) == '\\' && is_white_space(byte(at + 1)) ? skip(at + 1, " \t\r\n") : at;
      const std::string_view word = slice(at, skip_to(at, " \t\r\n;|&"));
      if (row.option.empty() ? !word.starts_with('-') : word.starts_with(row.option)) {
        // mysql asks for the password if a blank follows its option.
        const Value value = shell_value(skip(at + row.option.size(), row.command == "mysql" ? "" : "= \t"));
        if (!contains(slice(value.start, value.end), "://")) {
          report("PASSWORD", value, row.name);
        }
        return;
      }
      // The options after sshpass's own are those of the command that it runs.
      if (word.empty() || (row.command == "sshpass" && !word.starts_with('-'))) {
        return;
      }
      at += word.size();
      at = is_one_of(word, row.with_value) ? skip(shell_value(skip(at, " \t")).end, "\"'") : at;
    }
  }

  void report(std::string_view name, Value value, std::string_view variable = {}) {
    const std::string_view text = trim(slice(value.start, std::max(value.start, value.end)));
    if (!may_name_secret(name)) {
      return;
    }
    const bool is_literal = value.quote == '\'' && m_quote == 0 && !text.starts_with("${");
    if ((is_literal || !is_reference(text)) && !is_path_from_variable(text) && is_secret(name, text)) {
      const auto start = static_cast<std::size_t>(text.data() - m_text.data());
      m_found.push_back({start, start + text.size(), variable_name_for(variable.empty() ? name : variable)});
    } else if (value.quote != 0 || contains(text, " ") || contains(text, "${") || !variable.empty()) {
      return;
    }
    m_examined = variable.empty() ? value.end : m_examined;
  }

  /// `$HOME/.ssh/id_rsa`
  static bool is_path_from_variable(std::string_view text) {
    return contains(text, "/") && is_reference(text.substr(0, text.find('/')));
  }

  static constexpr std::size_t k_longest_command = 400;

  std::string_view m_text;
  TextKind m_kind;
  std::vector<SecretSpan> m_found;
  std::size_t m_line_start = 0;
  /// The quote that is open at this point of the line.
  char m_quote = 0;
  /// The end of the last value that was judged. Names inside it are not, which keeps the time linear.
  std::size_t m_examined = 0;
  std::string_view m_listed_name;
};

}  // namespace

std::vector<SecretSpan> find_secrets(std::string_view text, TextKind kind) {
  return SecretScanner(text, kind).run();
}

void join_overlapping(std::vector<SecretSpan>& spans) {
  std::ranges::stable_sort(spans, [](const SecretSpan& a, const SecretSpan& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  });
  std::vector<SecretSpan> joined;
  for (SecretSpan& span : spans) {
    if (joined.empty() || span.start >= joined.back().end) {
      joined.push_back(std::move(span));
    } else {
      joined.back().end = std::max(joined.back().end, span.end);
    }
  }
  spans = std::move(joined);
}

std::string without_secrets(std::string_view text, TextKind kind) {
  std::vector<SecretSpan> spans = find_secrets(text, kind);
  join_overlapping(spans);
  std::string out;
  std::size_t done = 0;
  for (const SecretSpan& span : spans) {
    out.append(text.substr(done, span.start - done)).append("***");
    done = span.end;
  }
  return out.append(text.substr(done));
}

}  // namespace trainplan
