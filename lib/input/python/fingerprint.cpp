#include "input/python/fingerprint.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace trainplan::python {
namespace {

using Lines = std::span<const Line>;

/// 64-bit FNV-1a of tokens with blanks between them.
class Digest {
public:
  void add(const Token& token) {
    const std::string_view quote = token.is_string ? "\"" : "";
    for (const std::string_view part : {std::exchange(m_separator, " "), quote, token.text, quote}) {
      for (const char c : part) {
        m_state = (m_state ^ static_cast<unsigned char>(c)) * 0x100000001B3ULL;
      }
    }
  }
  std::uint64_t value() const { return m_state; }

private:
  std::uint64_t m_state = 0xCBF29CE484222325ULL;
  std::string_view m_separator;
};

/// A reworded check is the same check.
Tokens without_message(Tokens tokens) {
  if (tokens[0].is("raise")) {
    return {tokens.begin(), std::ranges::find_if(tokens, [](const Token& token) { return token.is("("); })};
  }
  return tokens[0].is("assert") ? split_at(tokens, ",").front() : tokens;
}

/// The functions and classes whose dotted name ends with the wanted names.
std::vector<Lines> definitions_named(const Module& module, std::span<const std::string_view> wanted) {
  std::vector<Lines> found;
  std::vector<const Line*> path;
  const Lines lines = module.lines();
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const Line& line = lines[index];
    if (line.defined_name().empty()) {
      continue;
    }
    while (!path.empty() && path.back()->block_end <= index) {
      path.pop_back();
    }
    path.push_back(&line);
    if (path.size() >= wanted.size() &&
        std::ranges::equal(std::span(path).last(wanted.size()), wanted, {}, &Line::defined_name)) {
      found.push_back(module.with_block(line));
      index = line.block_end - 1;
    }
  }
  return found;
}

/// An `if` makes one statement with its `elif` and `else`.
void add_statements(const Module& module, Lines block, std::vector<Lines>& statements) {
  for (std::size_t at = 0; at < block.size();) {
    const Lines part = module.with_block(block[at]);
    const Token& first = part[0].tokens[0];
    if (at > 0 && !first.is_string && is_one_of(first.text, "elif else except finally")) {
      statements.back() = {statements.back().data(), statements.back().size() + part.size()};
    } else {
      statements.push_back(part);
    }
    at += part.size();
  }
}

/// A name in double quotes is a string's.
bool has_name(Lines lines, std::string_view name) {
  const bool is_string = name.size() > 1 && name.starts_with('"');
  const auto is_name = [&](const Token& token) {
    return token.is_string == is_string && token.text == (is_string ? name.substr(1, name.size() - 2) : name);
  };
  return std::ranges::any_of(
    lines, [&](const Line& line) { return std::ranges::any_of(without_message(line.tokens), is_name); });
}

void add_lines(const Module& module, Lines lines, Digest& digest) {
  std::vector<const Line*> block_ends;
  for (const Line& line : lines) {
    for (const Token& token : without_message(line.tokens)) {
      digest.add(token);
    }
    digest.add({"\n"});
    block_ends.push_back(module.lines().data() + line.block_end);
    for (; !block_ends.empty() && block_ends.back() == &line + 1; block_ends.pop_back()) {
      digest.add({"\r"});
    }
  }
}

}  // namespace

std::optional<std::uint64_t> fingerprint_of_code(const Module& module, std::string_view symbol,
                                                 std::span<const std::string_view> names) {
  std::vector<Lines> cited = symbol.empty() ? std::vector{module.lines()}
                                            : definitions_named(module, split(symbol, '.'));
  if (!names.empty()) {
    for (const Lines whole : std::exchange(cited, {})) {
      add_statements(module, whole.subspan(symbol.empty() ? 0 : 1), cited);
    }
    std::erase_if(cited, [&](Lines statement) {
      return std::ranges::none_of(names, [&](std::string_view name) { return has_name(statement, name); });
    });
  }
  const auto is_there = [&](std::string_view name) {
    return std::ranges::any_of(cited, [&](Lines lines) { return has_name(lines, name); });
  };
  if (cited.empty() || cited.front().empty() || !std::ranges::all_of(names, is_there)) {
    return std::nullopt;
  }
  Digest digest;
  for (const Lines lines : cited) {
    add_lines(module, lines, digest);
  }
  return digest.value();
}

std::uint64_t fingerprint_of_document(std::string_view text) {
  Digest digest;
  for (const std::string_view word : split_words(text)) {
    digest.add({word});
  }
  return digest.value();
}

}  // namespace trainplan::python
