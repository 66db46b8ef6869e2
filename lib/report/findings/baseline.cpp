#include "report/findings/baseline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/json_writer.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

namespace fs = std::filesystem;

constexpr int k_baseline_schema_version = 1;
constexpr std::size_t k_most_baseline_bytes = std::size_t{32} << 20;

/// Counts by source and fingerprint.
using KnownFindings = std::map<std::pair<std::string, std::string>, int>;

std::string name_in_baseline(const std::string& source, const std::string& baseline_path) {
  if (source.starts_with('<')) {
    return source;
  }
  // JSON cannot hold a name in GBK as it is.
  return printable(fs::absolute(source)
                     .lexically_normal()
                     .lexically_proximate(fs::absolute(baseline_path).lexically_normal().parent_path())
                     .string());
}

const JsonNode& member_of(const JsonNode& object, std::string_view key, JsonNode::Kind kind) {
  const JsonNode* member = object.find(key);
  if (member == nullptr || member->kind != kind) {
    throw Error(fmt::format("`{}` is missing or of the wrong kind", key));
  }
  return *member;
}

/// A JSON report of `check` serves as a baseline too.
KnownFindings findings_in(const JsonNode& document, const std::string& path) {
  using Kind = JsonNode::Kind;
  KnownFindings known;
  if (document.find("configs") == nullptr) {
    for (const JsonNode& finding : member_of(document, "findings", Kind::array).items) {
      ++known[{member_of(finding, "source", Kind::text).text, member_of(finding, "fingerprint", Kind::text).text}];
    }
    return known;
  }
  for (const JsonNode& config : member_of(document, "configs", Kind::array).items) {
    const std::string source = name_in_baseline(member_of(config, "source", Kind::text).text, path);
    for (const JsonNode& finding : member_of(config, "diagnostics", Kind::array).items) {
      ++known[{source, member_of(finding, "fingerprint", Kind::text).text}];
    }
  }
  return known;
}

std::string baseline_text(const Files& files, const std::string& path) {
  return decode_text(files.read(path, k_most_baseline_bytes), path).text;
}

KnownFindings read_baseline(const Files& files, const std::string& path) {
  const std::string text = baseline_text(files, path);
  try {
    const JsonNode document = parse_json(text);
    if (member_of(document, "schema_version", JsonNode::Kind::number).number <= k_baseline_schema_version) {
      return findings_in(document, path);
    }
  } catch (const Error& fault) {
    throw Error(fmt::format("{} is not a baseline: {}; make one with --write-baseline", path, fault.what()));
  }
  throw Error(fmt::format("{} was written by a newer trainplan", path));
}

}  // namespace

void refuse_unless_baseline(const Files& files, const std::string& path) {
  if (files.is_regular_file(path) && files.status(path).size_bytes > 0) {
    if (const std::string old = baseline_text(files, path);
        !contains(old, R"("findings")") && !contains(old, R"("fingerprint")")) {
      throw Error(fmt::format("--write-baseline would overwrite {}, which is not a baseline", path));
    }
  }
}

std::string baseline_of(const Report& report, const std::string& path) {
  JsonWriter json;
  json.begin_object().field("schema_version", k_baseline_schema_version).key("findings").begin_array();
  for (const ConfigReport& config : report.configs) {
    const std::string source = name_in_baseline(config.source, path);
    for (const ShownFinding& finding : config.findings) {
      json.begin_object(JsonWriter::Layout::compact).field("source", source).field("rule", finding.rule->name);
      json.field("fingerprint", finding.fingerprint).end_object();
    }
  }
  return json.end_array().end_object().finish();
}

void apply_baseline(Report& report, const Files& files, const std::string& path) {
  KnownFindings known = read_baseline(files, path);
  for (ConfigReport& config : report.configs) {
    const std::string source = name_in_baseline(config.source, path);
    const auto take = [&](const std::string& fingerprint) {
      const auto entry = known.find({source, fingerprint});
      return entry != known.end() && entry->second-- > 0;
    };
    const auto hide = [&](const auto& is_in_baseline) {
      report.baselined += static_cast<int>(std::erase_if(config.findings, [&](const ShownFinding& finding) {
        const bool is_known = is_in_baseline(finding);
        config.has_baselined_problems |= is_known && finding.severity != Severity::note;
        return is_known;
      }));
    };
    // Exact matches come first, so that a new finding cannot take an old one's entry.
    hide([&](const ShownFinding& finding) { return take(finding.fingerprint); });
    hide([&](const ShownFinding& finding) { return std::ranges::any_of(finding.other_fingerprints, take); });
  }
}

}  // namespace trainplan
