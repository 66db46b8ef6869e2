#include "server/documents.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "check/code/code.hpp"
#include "workspace/project.hpp"

namespace trainplan::server {
namespace {

/// Every half-typed name and path leaves something in the caches.
constexpr int k_checks_between_renewals = 1000;

const std::string& text_in(const JsonNode& node, std::string_view key) {
  if (node.at(key).kind != JsonNode::Kind::text) {
    throw Error(std::string(key) + " must be a string");
  }
  return node.at(key).text;
}

std::int64_t version_in(const JsonNode& params) {
  return static_cast<std::int64_t>(std::clamp(params.at("textDocument").at("version").number, -1e15, 1e15));
}

/// A fault of the project, or a limit, is no news in a file that holds no launch.
bool is_worth_telling(const CheckedInput& verdict, const Document& document) {
  return file_name_of(document.path) == ".trainplan.yaml" || document.setup != nullptr ||
         (verdict.is_project_faulty && contains(document.text, "pretrain_"));
}

}  // namespace

Documents::Documents(Settings settings) : m_settings(std::move(settings)) {
  renew_caches();
}

void Documents::renew_caches() {
  m_workspace = std::make_unique<Workspace>();
  m_settings.check.library = std::make_shared<CodeLibrary>();
  m_read_for_library.clear();
  m_checks_until_renewal = k_checks_between_renewals;
  for (auto& [uri, document] : m_open) {
    m_workspace->set_unsaved(document.path, document.text);
    document.verdict.reset();
  }
}

void Documents::open(const JsonNode& params) {
  const JsonNode& item = params.at("textDocument");
  const std::string& uri = text_in(item, "uri");
  Document document{uri, path_from_uri(uri), text_in(item, "text"), version_in(params)};
  m_workspace->set_unsaved(document.path, document.text);
  m_open.insert_or_assign(uri, std::move(document));
}

void Documents::change(const JsonNode& params) {
  const auto found = m_open.find(text_in(params.at("textDocument"), "uri"));
  if (found == m_open.end()) {
    return;
  }
  Document& document = found->second;
  std::string text = document.text;
  for (const JsonNode& change : params.at("contentChanges").items) {
    const JsonNode& range = change.at("range");
    const std::size_t start = range.is_null() ? 0 : offset_at(text, range.at("start"));
    const std::size_t end = range.is_null() ? text.size() : offset_at(text, range.at("end"));
    text.replace(start, std::max(start, end) - start, text_in(change, "text"));
  }
  document.text = std::move(text);
  document.version = version_in(params);
  document.verdict.reset();
  m_workspace->set_unsaved(document.path, document.text);
}

void Documents::close(const std::string& uri) {
  if (const auto found = m_open.find(uri); found != m_open.end()) {
    m_workspace->drop_unsaved(found->second.path);
    m_open.erase(found);
  }
}

void Documents::check(Document& document) {
  if (--m_checks_until_renewal == 0) {
    renew_caches();
  }
  document.is_published = false;
  CheckedInput& verdict = document.verdict.emplace(m_workspace->check(document.path, m_settings));
  if (!verdict.is_project_faulty && m_workspace->excludes(document.path, m_settings)) {
    verdict = {.dependencies = std::move(verdict.dependencies)};
    document.setup = nullptr;
  }
  if (!is_worth_telling(verdict, document)) {
    verdict.fault.clear();
  }
  for (const Checked& checked : verdict.launches) {
    if (const Launch& launch = *checked.job->launch; !launch.is_unreadable || document.setup == nullptr) {
      document.setup = checked.job->setup;
      document.spelling = launch.spelling;
    }
  }
  for (const auto& [path, status] : verdict.dependencies) {
    if (std::ranges::none_of(
          m_open, [absolute = absolute_path(path)](const auto& entry) { return entry.second.path == absolute; })) {
      m_read_for_library.emplace(path, status);
    }
  }
}

const Document* Documents::checked(const std::string& uri) {
  const auto found = m_open.find(uri);
  if (found == m_open.end()) {
    return nullptr;
  }
  if (Document& document = found->second; !document.verdict || !m_workspace->is_current(*document.verdict)) {
    check(document);
  }
  return &found->second;
}

void Documents::expire(bool with_code) {
  if (with_code && !is_current(m_read_for_library, *m_workspace->files())) {
    renew_caches();
  }
  for (auto& [uri, document] : m_open) {
    if (document.verdict && !m_workspace->is_current(*document.verdict)) {
      document.verdict.reset();
    }
  }
}

const Document* Documents::take_unpublished() {
  for (auto& [uri, document] : m_open) {
    if (!document.verdict) {
      check(document);
    }
    if (!std::exchange(document.is_published, true)) {
      return &document;
    }
  }
  return nullptr;
}

}  // namespace trainplan::server
