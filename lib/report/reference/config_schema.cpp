#include "report/reference/config_schema.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/json_writer.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "flags/summary.hpp"
#include "report/reference/facts.hpp"

namespace trainplan {
namespace {

using Names = std::vector<std::string_view>;

constexpr auto k_one_line = JsonWriter::Layout::compact;

/// Any value may be quoted or be a `${VARIABLE}`, and null or false takes an inherited one out.
Names json_types_of(Kind kind) {
  switch (kind) {
    case Kind::On:
    case Kind::Off:
      return {"boolean", "string", "null"};
    case Kind::Int:
      return {"integer", "string", "null"};
    case Kind::Real:
      return {"number", "string", "null"};
    case Kind::Json:
      return {"object", "string", "null"};
    default:
      return {"string", "number", "boolean", "array", "null"};
  }
}

void write_flag_schema(JsonWriter& json, std::span<const FlagSpec* const> specs) {
  std::set<std::string_view> choices;
  for (const FlagSpec* spec : specs) {
    const Names words = split_words(spec->choices);
    choices.insert(words.begin(), words.end());
  }
  const FlagSpec& first = *specs.front();
  json.key(key_for_spelling(first.spelling)).begin_object(k_one_line);
  std::vector<std::string> types;
  for (const auto& [type, stacks] : facts::types_of(specs)) {
    types.push_back(fmt::format("({}, on {})", type, facts::stack_names(stacks)));
  }
  json.field("description", fmt::format("{} {}", summary_of(first.spelling), join(types, " ")));
  if (std::ranges::all_of(specs, [](const FlagSpec* s) { return s->kind == Kind::Text && !s->choices.empty(); })) {
    json.key("anyOf").begin_array().begin_object().field("enum", Names(choices.begin(), choices.end())).end_object();
    json.begin_object().field("$ref", "#/definitions/deferred").end_object().end_array();
  } else {
    const bool is_uniform = std::ranges::count(specs, first.kind, &FlagSpec::kind) == std::ssize(specs);
    json.field("type", json_types_of(is_uniform ? first.kind : Kind::Texts));
  }
  json.end_object();
}

void write_typed(JsonWriter& json, std::string_view key, const Names& types, std::string_view description) {
  json.key(key).begin_object(k_one_line).field("type", types).field("description", description).end_object();
}

void write_top_level(JsonWriter& json) {
  json.key("properties").begin_object().key("schema_version").begin_object(k_one_line).field("const", 1).end_object();
  std::vector<std::string> stacks;
  for (const Stack& stack : all_stacks()) {
    if (stack.is(k_default_releases)) {
      stacks.emplace_back(stack.name);
    }
    stacks.push_back(stack.label());
  }
  json.key("stack").begin_object(k_one_line).key("anyOf").begin_array().begin_object().field("enum", stacks);
  json.end_object().begin_object().field("type", Names{"string", "null"});
  json.field("pattern", "^(megatron|mindspeed|mindspeed-llm)@[0-9]+[.][0-9]+([.][0-9]+)?$");
  json.end_object().end_array().end_object();
  write_typed(json, "extends", {"string", "array"}, "Configs to start from; this file's keys win");
  write_typed(json, "entry", {"string"}, "The entry script");
  write_typed(json, "with_features", {"string", "array"}, "Features that a fork adds to the stack");
  write_typed(json, "env", {"object", "null"}, "The job's environment variables");
  json.key("cluster")
    .begin_object()
    .field("type", "object")
    .field("additionalProperties", false)
    .key("properties")
    .begin_object();
  for (const std::string_view key : {"nodes", "devices_per_node", "world_size", "master_port", "node_rank"}) {
    json.key(key)
      .begin_object(k_one_line)
      .field("type", Names{"integer", "string", "null"})
      .field("minimum", key == "node_rank" ? 0 : 1)
      .end_object();
  }
  write_typed(json, "master_addr", {"string", "null"}, "The address of node 0");
  json.end_object().end_object();
  json.key("args").begin_object(k_one_line).field("$ref", "#/definitions/flags").end_object().end_object();
}

}  // namespace

std::string config_schema() {
  JsonWriter json;
  json.begin_object().field("$schema", "http://json-schema.org/draft-07/schema#").field("title", "trainplan config");
  json.field("description",
             "Generated from the flag table. Keys in other spellings, and a fork's own, are left to trainplan check.");
  json.field("type", "object");
  write_top_level(json);
  json.key("allOf")
    .begin_array(k_one_line)
    .begin_object()
    .field("$ref", "#/definitions/flags")
    .end_object()
    .end_array();

  json.key("definitions").begin_object();
  json.key("deferred")
    .begin_object(k_one_line)
    .field("type", Names{"string", "null"})
    .field("pattern", "[$]")
    .end_object();
  json.key("flags").begin_object();
  // A group is any other key that holds a mapping.
  json.key("additionalProperties").begin_object(k_one_line).field("$ref", "#/definitions/flags").end_object();
  json.key("properties").begin_object();
  for (const FlagSpec* spec : facts::sorted_specs()) {
    if (const auto specs = specs_spelled(spec->spelling); specs.front() == spec) {
      write_flag_schema(json, specs);
    }
  }
  return json.end_object().end_object().end_object().end_object().finish();
}

}  // namespace trainplan
