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
    std::vector<std::string> releases;
    for (const Stack& stack : all_stacks()) {
      if (stack.is(rule.stacks | rule.unchecked_stacks)) {
        releases.push_back(stack.label());
      }
    }
    json.begin_object(JsonWriter::Layout::compact)
      .field("rule", rule.info->name)
      .field("upstream", rule.info->upstream);
    json.field("upstream_names", split_words(rule.step->upstream_names)).field("releases", releases).end_object();
  }
  return json.end_array().finish();
}

}  // namespace trainplan
