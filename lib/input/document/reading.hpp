#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/encoding.hpp"
#include "input/document/yaml.hpp"
#include "input/launch.hpp"
#include "input/read_options.hpp"

namespace trainplan::document {

/// One config and the files that it builds on, while they are read. Its functions throw Refusal.
class Reading {
public:
  Reading(const ReadOptions& options, Sources& sources) : m_options(options), m_sources(sources) {}

  const ReadOptions& options() const { return m_options; }
  Launch& launch() { return m_launch; }
  void report(const RuleInfo& rule, Location where, std::string message, std::string help = {});

  /// Parses decoded text. The result lives as long as this object.
  const Yaml& parse_documents(const std::string& path, DecodedText decoded);
  /// The same for a config, which is one document: a map, or null for an empty file.
  const Node& parse(const std::string& path, DecodedText decoded);
  /// The same for a file that `reference` names.
  const Node& load(const std::string& path, Location reference);

private:
  const ReadOptions& m_options;
  Sources& m_sources;
  Launch m_launch;
  std::deque<Yaml> m_files;
  std::size_t m_bytes = 0;
  Extent m_extent;
};

/// A path as seen from the file's folder.
std::string path_beside(const std::string& file, std::string_view path);

}  // namespace trainplan::document
