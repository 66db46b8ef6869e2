#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/document.hpp"

namespace trainplan::server {

/// The open documents, each with a verdict that follows its text and every file that it depends on.
class Documents {
public:
  explicit Documents(Settings settings);

  /// These take the parameters of the protocol's notifications. They throw Error for faulty ones.
  void open(const JsonNode& params);
  void change(const JsonNode& params);
  void close(const std::string& uri);

  /// With a verdict. Null unless it is open.
  const Document* checked(const std::string& uri);
  /// Drops the verdicts that rest on files which have changed. Only `with_code` looks at the checkouts' Python.
  void expire(bool with_code);
  /// One whose verdict the editor has not been given yet, or null. It then counts as given.
  const Document* take_unpublished();

  const Workspace& workspace() const { return *m_workspace; }
  const Settings& settings() const { return m_settings; }

private:
  void check(Document& document);
  void renew_caches();

  Settings m_settings;
  std::unique_ptr<Workspace> m_workspace;
  std::map<std::string, Document> m_open;
  /// The library of checkouts reads a file once, so only the verdict that first needed it knows of it.
  Dependencies m_read_for_library;
  int m_checks_until_renewal = 0;
};

}  // namespace trainplan::server
