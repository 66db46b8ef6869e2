#include "report/reference/checkout.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/json_writer.hpp"
#include "base/text.hpp"
#include "check/code/cited_code.hpp"
#include "check/rule_list.hpp"

namespace trainplan {
namespace {

void write_declared_flags(JsonWriter& json, const Checkout& checkout) {
  json.key("flags").begin_array();
  for (const auto& [spelling, flag] : checkout.flags.by_spelling) {
    if (flag.only_widens) {
      continue;
    }
    const FlagSpec spec{.kind = flag.kind};
    const std::string words = spec.most_words() == spec.fewest_words() ? std::to_string(spec.most_words())
                              : spec.fewest_words() == 0               ? "*"
                                                                       : "+";
    json.begin_object(JsonWriter::Layout::compact).field("name", spelling).field("words", words);
    json.field("choices", split_words(flag.choices)).field("default", flag.default_text);
    json.field("differs", checkout.differs_in(spelling)).end_object();
  }
  json.end_array();
}

}  // namespace

std::string checkout_reference(const std::vector<std::string>& folders, const Files& files) {
  CodeLibrary library;
  const Code& code = library.code_for({.sources = folders}, files);
  if (std::ranges::count(code.checkouts, nullptr) == std::ssize(code.checkouts)) {
    throw Error(fmt::format("there is no Megatron-LM, MindSpeed or MindSpeed-LLM in {}", join_prose(folders, "or")));
  }
  JsonWriter json;
  json.begin_object().key("checkouts").begin_array();
  for (const Checkout* checkout : code.checkouts) {
    if (checkout != nullptr) {
      json.begin_object().field("project", checkout->lineage.nearest->title).field("path", checkout->package.root());
      json.field("release", checkout->lineage.description);
      json.field("has_unread_flags", !checkout->flags.is_complete || checkout->flags.is_open);
      write_declared_flags(json, *checkout);
      json.end_object();
    }
  }
  json.end_array().key("citations").begin_array();
  for (const ListedRule& rule : all_rules()) {
    if (rule.step == nullptr) {
      continue;
    }
    const Checkout* cited = checkout_cited_by(*rule.step, code);
    const auto found = cited != nullptr ? fingerprint_in(*cited, *rule.step, library, files) : std::nullopt;
    json.begin_object(JsonWriter::Layout::compact)
      .field("rule", rule.info->name)
      .field("upstream", rule.info->upstream);
    json.field("upstream_names", split_words(rule.step->upstream_names));
    json.field("releases", labels_of(rule.stacks | rule.unchecked_stacks));
    json.field("is_in_view", cited != nullptr);
    json.field("fingerprint", found ? std::optional(fmt::format("{:016x}", *found)) : std::nullopt).end_object();
  }
  return json.end_array().end_object().finish();
}

}  // namespace trainplan
