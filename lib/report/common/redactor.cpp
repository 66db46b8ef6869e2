#include "report/common/redactor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/ascii.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"

namespace trainplan {
namespace {

/// A file is starred a page at a time, with the pages beside it in view, so that a huge one costs no more.
constexpr std::size_t k_page_bytes = 8192;

bool stands_alone(std::string_view text, std::size_t start, std::size_t end) {
  return (start == 0 || !is_name_character(text[start - 1])) && (end == text.size() || !is_name_character(text[end]));
}

bool is_from_command_line(const Word& word) {
  return !word.where || word.where.file->is_command_line;
}

/// Messages end a long value with `...`, which may leave the start of a secret.
void find_cut_short(std::string_view value, std::string_view name, std::string_view text,
                    std::vector<SecretSpan>& spans) {
  for (std::size_t cut = text.find("..."); cut != std::string_view::npos; cut = text.find("...", cut + 3)) {
    for (std::size_t size = std::min(cut, value.size()); size >= k_shortest_secret; --size) {
      if (text.substr(0, cut).ends_with(value.substr(0, size))) {
        spans.push_back({cut - size, cut, std::string(name)});
        break;
      }
    }
  }
}

}  // namespace

Redactor::Redactor(const Launch& launch) : m_launch(launch) {
  for (const Word& word : launch.argv) {
    m_words.push_back(&word);
  }
  if (launch.entry) {
    m_words.push_back(&*launch.entry);
  }
  // Exported secrets come first, so that they keep their names.
  for (const auto& [name, value] : launch.env) {
    m_wishes[name] = 1;
    if (value.is_known() && is_secret(name, value.text)) {
      m_names.emplace(value.text, name);
    } else {
      m_words.push_back(&value);
    }
  }
  for (const auto& [name, value] : launch.env) {
    if (value.is_known() && is_secret(name, value.text)) {
      learn({name, value.text, {value.origin().length >= value.text.size() ? value.origin() : Location()}});
    }
  }
  for (const Secret& secret : launch.secrets) {
    learn(secret);
  }
  learn_flag_values();
  for (const Word* word : m_words) {
    for (const SecretSpan& span : spans_in(word->text, TextKind::word)) {
      if (const std::string_view value = span.in(word->text); is_distinctive(value)) {
        learn({span.name, std::string(value)});
      }
    }
  }
}

void Redactor::learn(Secret secret) {
  auto known = std::ranges::find(m_secrets, secret.value, &Secret::value);
  if (known == m_secrets.end() && m_secrets.size() == k_most_known_secrets) {
    return;
  }
  if (known == m_secrets.end()) {
    known = m_secrets.insert(known,
                             {{name_for(secret.value, secret.name), secret.value}, is_distinctive(secret.value)});
  }
  known->is_distinctive = known->is_distinctive || secret.holders.size() >= Secret::k_most_holders;
  known->places.insert(known->places.end(), secret.places.begin(), secret.places.end());
  known->holders.insert(known->holders.end(), secret.holders.begin(), secret.holders.end());
  for (const Word* word : m_words) {
    const std::size_t at = word->text.find(secret.value);
    if (at == std::string::npos) {
      continue;
    }
    // The user's own shell has expanded the words of the command line, and a YAML alias shares its anchor's place.
    if (is_from_command_line(*word) ? stands_alone(word->text, at, at + secret.value.size()) && word->where
                                    : std::ranges::count(known->places, word->origin()) > 0) {
      known->holders.push_back(word->text);
    }
    known->is_passed = known->is_passed || std::ranges::count(known->holders, word->text) > 0;
  }
}

void Redactor::learn_flag_values() {
  std::string_view name;
  for (const Word& word : m_launch.argv) {
    std::string_view value = word.text;
    if (value.starts_with("--")) {
      const std::string_view spelling = spelling_in(word);
      // A config's key may as well be a variable that has strayed from `env`.
      name = spelling.substr(m_launch.spelling == Launch::Spelling::keys && !is_from_command_line(word) ? 2 : 0);
      value.remove_prefix(std::min(spelling.size() + 1, value.size()));
    }
    if (word.is_known() && !value.empty() && is_secret(name, value)) {
      learn({variable_name_for(name), std::string(value), {word.defined}, {word.text, std::string(value)}});
    }
  }
}

const std::string& Redactor::name_for(std::string_view value, const std::string& wish) const {
  if (const auto named = m_names.find(value); named != m_names.end()) {
    return named->second;
  }
  std::string name = wish;
  for (std::size_t count = ++m_wishes[wish]; count > 1; count = ++m_wishes[name]) {
    name = fmt::format("{}_{}", name, count);
  }
  return m_names.emplace(value, std::move(name)).first->second;
}

void Redactor::find_known(const KnownSecret& secret, std::string_view text, TextKind kind,
                          std::vector<SecretSpan>& spans) const {
  const std::string_view value = secret.value;
  if (kind == TextKind::message && (secret.is_distinctive || secret.is_passed)) {
    find_cut_short(value, secret.name, text, spans);
  }
  if (value.size() < k_shortest_secret || !contains(text, value)) {
    return;
  }
  // An ordinary value is a secret in the words that it went into, and in what is made of those.
  const auto is_in_text = [&](const std::string& holder) { return contains(text, holder); };
  const bool is_holder = std::ranges::count(secret.holders, text) > 0;
  const bool is_other_word = !is_holder && kind == TextKind::word &&
                             std::ranges::any_of(m_words, [&](const Word* word) { return word->text == text; });
  if (!secret.is_distinctive && !is_holder && (!secret.is_passed || is_other_word || kind == TextKind::source)) {
    return;
  }
  const bool may_be_inside = secret.is_distinctive ||
                             std::ranges::any_of(secret.holders, [&](const std::string& holder) {
                               const std::size_t at = holder.find(value);
                               return at != std::string::npos && !stands_alone(holder, at, at + value.size()) &&
                                      is_in_text(holder);
                             });
  for (std::size_t at = text.find(value); at != std::string_view::npos; at = text.find(value, at + value.size())) {
    if (may_be_inside || stands_alone(text, at, at + value.size())) {
      spans.push_back({at, at + value.size(), secret.name});
    }
  }
}

std::vector<SecretSpan> Redactor::spans_in(std::string_view text, TextKind kind) const {
  std::vector<SecretSpan> spans;
  for (const KnownSecret& secret : m_secrets) {
    find_known(secret, text, kind, spans);
  }
  std::ranges::move(find_secrets(text, kind), std::back_inserter(spans));
  join_overlapping(spans);
  // What a variable stands for in a word must be exactly its value, or the job would change.
  if (kind == TextKind::word) {
    for (SecretSpan& span : spans) {
      span.name = name_for(span.in(text), span.name);
    }
  }
  return spans;
}

std::string Redactor::with_names(std::string_view text, TextKind kind) const {
  std::string out;
  std::size_t done = 0;
  for (const SecretSpan& span : spans_in(text, kind)) {
    const auto named = m_names.find(span.in(text));
    out += fmt::format("{}${{{}}}", text.substr(done, span.start - done),
                       named == m_names.end() ? span.name : named->second);
    done = span.end;
  }
  return out.append(text.substr(done));
}

std::string Redactor::text(std::string_view word) const {
  return with_names(word, TextKind::word);
}

std::string Redactor::message(std::string_view sentence) const {
  return with_names(sentence, TextKind::message);
}

std::string Redactor::shell_word(std::string_view word) const {
  std::string out;
  std::size_t done = 0;
  for (const SecretSpan& span : spans_in(word, TextKind::word)) {
    out += span.start > done ? shell_quote(word.substr(done, span.start - done)) : "";
    out += "\"" + shell_reference(span.name) + "\"";
    done = span.end;
  }
  return done < word.size() || word.empty() ? out + shell_quote(word.substr(done)) : out;
}

std::vector<std::string> Redactor::variables_in(std::string_view word) const {
  std::vector<std::string> names;
  for (SecretSpan& span : spans_in(word, TextKind::word)) {
    if (std::ranges::count(names, span.name) == 0) {
      names.push_back(std::move(span.name));
    }
  }
  return names;
}

std::string Redactor::shell_reference(std::string_view name) {
  return fmt::format("${{{}:?a secret that this node must supply}}", name);
}

std::vector<SecretSpan> Redactor::secrets_in_code(std::string_view code) const {
  std::vector<SecretSpan> spans = spans_in(code, TextKind::source);
  for (SecretSpan& span : spans) {
    // In `${TOKEN:-value}`, only the default is the secret.
    if (const std::string_view text = span.in(code); text.starts_with("${") && text.find('}') == text.size() - 1) {
      span.start += text.find_first_not_of(":-=", std::min(text.find_first_of(":-="), text.size() - 1));
      span.end -= 1;
    }
    span.name = name_for(span.in(code), span.name);
  }
  return spans;
}

const std::string& Redactor::starred_page(const SourceFile& file, std::size_t start) const {
  const auto [page, is_new] = m_pages.try_emplace({&file, start});
  if (!is_new) {
    return page->second;
  }
  const std::size_t earliest = start - std::min(start, k_page_bytes);
  const std::size_t first = earliest == 0 ? 0 : std::min(file.text.find('\n', earliest), earliest + k_page_bytes / 4);
  std::string text = file.text.substr(first, start - first + 2 * k_page_bytes);
  std::vector<SecretSpan> spans = spans_in(text, TextKind::source);
  for (const KnownSecret& secret : m_secrets) {
    for (const Location place : secret.places) {
      if (place.file == &file && place.offset + place.length > first) {
        spans.push_back({std::max<std::size_t>(place.offset, first) - first, place.offset + place.length - first});
      }
    }
  }
  for (const SecretSpan& span : spans) {
    for (std::size_t at = span.start; at < std::min(span.end, text.size()); ++at) {
      text[at] = is_white_space(text[at]) ? text[at] : '*';
    }
  }
  return page->second = text.substr(start - first, k_page_bytes);
}

std::string Redactor::source(Location span) const {
  std::string out;
  while (out.size() < span.length) {
    const std::size_t at = span.offset + out.size();
    out.append(starred_page(*span.file, at - at % k_page_bytes), at % k_page_bytes, span.length - out.size());
  }
  return out;
}

}  // namespace trainplan
