#include "report/common/redactor.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_name_characters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";

/// A value such as `1` or `4096` is all over a config by chance, so it is hidden only where it is assigned.
bool is_distinctive(std::string_view value) {
  return value.size() >= (is_python_int(value) ? 8 : 4);
}

/// The end of the shell word or YAML scalar that starts at `start`.
std::size_t value_end(std::string_view line, std::size_t start, std::string_view terminators) {
  char quote = 0;
  std::size_t end = start;
  for (; end < line.size() && (quote != 0 || terminators.find(line[end]) == std::string_view::npos); ++end) {
    if (line[end] == '\\') {
      ++end;
    } else if (line[end] == quote) {
      quote = 0;
    } else if (quote == 0 && (line[end] == '"' || line[end] == '\'')) {
      quote = line[end];
    }
  }
  return std::min(end, line.size());
}

}  // namespace

Redactor::Redactor(const Launch& launch) {
  const auto add = [&](const std::string& name, const Word& value) {
    if (!is_secret_name(name)) {
      return;
    }
    m_names.push_back(name);
    if (value.is_known() && is_distinctive(value.text)) {
      m_secrets.push_back({name, value.text});
    }
  };
  for (const Variable& variable : launch.env) {
    add(variable.name, variable.value);
  }
  std::ranges::stable_sort(m_secrets, std::ranges::greater(), [](const Secret& secret) { return secret.value.size(); });
}

std::string Redactor::text(std::string_view text) const {
  std::string out(text);
  for (const Secret& secret : m_secrets) {
    out = replace_all(out, secret.value, "${" + secret.name + "}");
  }
  return out;
}

bool Redactor::is_secret_here(std::string_view name) const {
  // A flag such as --add-eos-token, or its YAML key, is no variable.
  return std::ranges::count(m_names, name) > 0 ||
         (is_secret_name(name) && !name.starts_with('-') && !flag_for_key(name, {}));
}

std::string Redactor::source_line(std::string_view line) const {
  std::string out(line);
  for (const Secret& secret : m_secrets) {
    for (const std::string_view part : split(secret.value, '\n')) {
      out = is_distinctive(part) ? replace_all(out, part, std::string(part.size(), '*')) : out;
    }
  }
  for (auto start = line.find_first_of(k_name_characters); start != std::string_view::npos;) {
    const auto end = std::min(line.find_first_not_of(k_name_characters, start), line.size());
    const auto sign = std::min(line.find_first_not_of("\"'", end), line.size());
    if (sign < line.size() && (line[sign] == '=' || line[sign] == ':') &&
        is_secret_here(line.substr(start, end - start))) {
      const auto value = std::min(line.find_first_not_of(' ', sign + 1), line.size());
      const std::size_t size = value_end(line, value, line[sign] == '=' ? " \t;" : ",}") - value;
      out.replace(value, size, size, '*');
    }
    start = line.find_first_of(k_name_characters, end);
  }
  return out;
}

std::string Redactor::shell_word(std::string_view word) const {
  for (const Secret& secret : m_secrets) {
    if (const auto at = word.find(secret.value); at != std::string_view::npos) {
      const std::string_view before = word.substr(0, at);
      const std::string_view after = word.substr(at + secret.value.size());
      return (before.empty() ? "" : shell_word(before)) + "\"${" + secret.name + "}\"" +
             (after.empty() ? "" : shell_word(after));
    }
  }
  return shell_quote(word);
}

}  // namespace trainplan
