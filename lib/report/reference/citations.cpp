#include "report/reference/citations.hpp"

#include <vector>

#include "base/json_writer.hpp"
#include "base/text.hpp"
#include "check/rule_list.hpp"
#include "engine/feature.hpp"

namespace trainplan {

std::string rule_citations() {
  JsonWriter json;
  json.begin_array();
  for (const ListedRule& rule : all_rules()) {
    if (rule.step == nullptr) {
      continue;
    }
    const std::vector<std::string> releases = labels_of(rule.stacks | rule.unchecked_stacks);
    json.begin_object(JsonWriter::Layout::compact)
      .field("rule", rule.info->name)
      .field("upstream", rule.info->upstream);
    json.field("upstream_names", split_words(rule.step->upstream_names)).field("releases", releases).end_object();
  }
  return json.end_array().finish();
}

}  // namespace trainplan
