#include "input/python/module.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"

namespace trainplan::python {
namespace {

std::string with_line_feeds(std::string_view bytes) {
  constexpr std::string_view k_byte_order_mark = "\xEF\xBB\xBF";
  bytes.remove_prefix(bytes.starts_with(k_byte_order_mark) ? k_byte_order_mark.size() : 0);
  return replace_all(replace_all(bytes, "\r\n", "\n"), "\r", "\n");
}

std::string dotted(Tokens tokens) {
  std::string name;
  for (const Token& token : tokens) {
    name += token.text;
  }
  return name;
}

}  // namespace

Module::Module(std::string path, std::string_view bytes)
    : m_path(std::move(path)), m_text(with_line_feeds(bytes)), m_lines(logical_lines(m_text, m_tokens)) {
  std::size_t definition_end = 0;
  for (std::size_t index = 0; index < m_lines.size(); ++index) {
    const Line& line = m_lines[index];
    const Tokens tokens = line.tokens;
    if (tokens[0].is("import") || tokens[0].is("from")) {
      read_import(tokens);
    } else if (index >= definition_end && !line.defined_name().empty()) {
      m_definitions[line.defined_name()] = &line;
      definition_end = line.block_end;
    } else if (index >= definition_end && tokens.size() > 2 && (tokens[1].is("=") || tokens[1].is(":"))) {
      m_definitions.emplace(tokens[0].text, &line);
    }
  }
}

void Module::read_import(Tokens tokens) {
  const auto keyword = std::ranges::find_if(tokens, [](const Token& token) { return token.is("import"); });
  if (tokens.end() - keyword < 2) {
    return;
  }
  const bool is_from = keyword != tokens.begin();
  const std::string from = is_from ? dotted({tokens.begin() + 1, keyword}) : "";
  const Tokens names(keyword + 1, tokens.end());
  for (const Tokens item : split_at(names[0].opens() ? inside(names, 0) : names, ",")) {
    const std::vector<Tokens> parts = split_at(item, "as");
    if (parts.empty() || parts[0].empty() || from.size() > limits::k_python_name_bytes) {
      continue;
    }
    const std::string_view alias = item.back().text;
    m_aliases.try_emplace(alias, m_imports.size());
    m_imports.push_back(is_from ? Import{from, parts[0][0].text, alias} : Import{dotted(parts[0]), {}, alias});
  }
}

const Line* Module::definition_of(std::string_view name) const {
  const auto found = m_definitions.find(name);
  return found == m_definitions.end() ? nullptr : found->second;
}

const Import* Module::import_of(std::string_view alias) const {
  const auto found = m_aliases.find(alias);
  return found == m_aliases.end() ? nullptr : &m_imports[found->second];
}

const Module* Modules::at(const Files& files, const std::string& path) {
  const std::scoped_lock lock(m_mutex);
  const auto [known, is_new] = m_modules.try_emplace(path);
  if (is_new && files.is_regular_file(path)) {
    try {
      known->second = std::make_unique<const Module>(path, files.read(path, limits::k_python_file_bytes));
    } catch (const Error&) {
      return nullptr;
    }
  }
  return known->second.get();
}

}  // namespace trainplan::python
