#include <array>

#include "report/common/value_json.hpp"
#include "report/diff/comparison.hpp"

namespace trainplan::diff {
namespace {

constexpr int k_diff_schema_version = 1;
constexpr std::array k_section_keys{"flags", "defaults", "findings", "job", "arguments", "layout", "memory", "time"};

void write_side(JsonWriter& json, const Snapshot& side) {
  json.begin_object().field("source", side.source).field("remarks", side.remarks).end_object();
}

}  // namespace

std::string changes_as_json(const Snapshot& a, const Snapshot& b, const std::vector<Change>& changes) {
  JsonWriter json;
  json.begin_object().field("schema_version", k_diff_schema_version);
  write_side(json.key("a"), a);
  write_side(json.key("b"), b);
  json.key("changes").begin_array();
  for (const Change& change : changes) {
    json.begin_object(JsonWriter::Layout::compact);
    json.field("section", k_section_keys.at(static_cast<std::size_t>(change.section))).field("name", change.name);
    if (change.a) {
      write_value(json.key("a"), *change.a);
    }
    if (change.b) {
      write_value(json.key("b"), *change.b);
    }
    json.end_object();
  }
  return json.end_array().end_object().finish();
}

}  // namespace trainplan::diff
