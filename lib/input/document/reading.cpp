#include "input/document/reading.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/yaml_faults.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

/// YAML ends a line at a lone carriage return too, so findings must count it.
void mend_line_ends(std::string& text) {
  for (std::size_t at = text.find('\r'); at != std::string::npos; at = text.find('\r', at + 1)) {
    text[at] = text[at + 1] == '\n' ? '\r' : '\n';
  }
}

/// The key on the comment's line, or the one whose value is there. For a comment on a line of its own, the next key.
Location statement_for(Location comment, std::span<const Location> statements) {
  const std::size_t line_start = comment.line_offset();
  const bool stands_alone = trim(comment.line_text()).starts_with('#');
  const auto next = std::ranges::lower_bound(statements, line_start, {}, &Location::offset);
  if (next != statements.end() && (stands_alone || next->offset < comment.offset)) {
    return *next;
  }
  return next == statements.begin() || stands_alone ? Location{} : *std::prev(next);
}

void collect_suppressions(const SourceFile& file, const Yaml& yaml, std::vector<Suppression>& suppressions) {
  const std::string_view text = file.text;
  if (!contains(text, "trainplan")) {
    return;
  }
  auto node = yaml.nodes.begin();
  for (std::size_t at = text.find('#'); at != std::string_view::npos; at = text.find('#', at + 1)) {
    node = std::find_if(node, yaml.nodes.end(),
                        [&](const Node& n) { return n.is_scalar() && n.where.offset + n.where.length > at; });
    const bool is_in_scalar = node != yaml.nodes.end() && node->where.offset <= at;
    if (is_in_scalar || (at > 0 && !contains(" \t\n", text.substr(at - 1, 1)))) {
      continue;
    }
    const Location comment = file.span(at, text.find_first_of("\r\n", at) - at);
    if (auto suppression = read_suppression(comment, statement_for(comment, yaml.statements))) {
      suppressions.push_back(std::move(*suppression));
    }
    at += comment.length - 1;
  }
}

}  // namespace

void Reading::report(const RuleInfo& rule, Location where, std::string message, std::string help) {
  document::report(m_launch.diagnostics, finding_at(rule, where, std::move(message), std::move(help)));
}

const Yaml& Reading::parse_documents(const std::string& path, DecodedText decoded) {
  std::string text = decoded.text;
  m_bytes += text.size();
  const bool is_too_large = m_bytes > limits::k_config_bytes;
  text.resize(std::min(text.size(), limits::k_config_bytes));
  mend_line_ends(text);
  if (decoded.saved_bytes.empty()) {
    decoded.saved_bytes = std::move(decoded.text);
  }
  decoded.text = std::move(text);
  const SourceFile& file = m_sources.add(path, std::move(decoded));
  if (!m_launch.where) {
    m_launch.where = file.span(0, 0);
  }
  if (is_too_large) {
    throw Refusal{finding_at(text_rules::k_config_too_large, file.span(0, 0),
                             fmt::format("with the files that it builds on, the config is larger than the limit of {}",
                                         format_bytes(limits::k_config_bytes)))};
  }
  Yaml& yaml = m_files.emplace_back();
  try {
    parse_yaml(file, file.text, yaml);
  } catch (const Refusal&) {
    collect_suppressions(file, {}, m_launch.suppressions);
    throw;
  }
  m_extent.add(yaml.extent, file.span(0, 0));
  collect_suppressions(file, yaml, m_launch.suppressions);
  for (Diagnostic& finding : yaml.duplicate_keys) {
    document::report(m_launch.diagnostics, std::move(finding));
  }
  return yaml;
}

const Node& Reading::parse(const std::string& path, DecodedText decoded) {
  const Yaml& yaml = parse_documents(path, std::move(decoded));
  if (yaml.documents.size() > 1) {
    throw Refusal{finding_at(text_rules::k_several_documents, yaml.documents[1].start,
                             "a second YAML document starts here",
                             "remove the `---`, or give each job a file of its own and share keys with `extends`")};
  }
  if (!yaml.root->is_map() && !yaml.root->is_null()) {
    throw Refusal{syntax_fault(*yaml.root->where.file, yaml.root->where.offset,
                               "a config holds keys with values, and this is no key")};
  }
  return *yaml.root;
}

const Node& Reading::load(const std::string& path, Location reference) {
  if (m_files.size() >= limits::k_config_files) {
    throw Refusal{
      finding_at(text_rules::k_config_too_large, reference,
                 fmt::format("the config builds on more than the limit of {} files", limits::k_config_files))};
  }
  DecodedText decoded;
  try {
    decoded = decode_text(m_options.files->read(path), path);
  } catch (const Error& error) {
    throw Refusal{finding_at(text_rules::k_base_unreadable, reference, error.what())};
  }
  if (decoded.encoding == Encoding::binary) {
    throw Refusal{finding_at(text_rules::k_base_unreadable, reference, fmt::format("{} is a binary file", path))};
  }
  return parse(path, std::move(decoded));
}

std::string path_beside(const std::string& file, std::string_view path) {
  return file.substr(0, path.starts_with('/') ? 0 : file.rfind('/') + 1).append(path);
}

}  // namespace trainplan::document
