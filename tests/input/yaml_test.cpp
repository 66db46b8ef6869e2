#include "input/document/yaml.hpp"

#include <doctest/doctest.h>

#include <string>
#include <utility>

using namespace trainplan;
using namespace trainplan::document;

namespace {

struct ParsedYaml {
  explicit ParsedYaml(const std::string& text) { parse_yaml(sources.add("c.yaml", text), text, yaml); }

  const Node& at(std::string_view key) const { return yaml.root->at(key); }

  Sources sources;
  Yaml yaml;
};

}  // namespace

TEST_CASE("a node spans exactly its own bytes") {
  const std::pair<std::string, std::string> cases[] = {
    {"x", "x"},
    {"层数 \xB2\xE3  # note", "层数 \xB2\xE3"},
    {"&a !!str 'it''s'", "'it''s'"},
    {"!!int &a # note\n  3", "3"},
    {"\r\n  one\r\n  two", "one\r\n  two"},
    {"\"a\\\n  b\"", "\"a\\\n  b\""},
    {"|+ # note\n  a\n\n  b\n\n", "|+ # note\n  a\n\n  b"},
    {"&a [1, [2], {b: 3} , ] # note", "[1, [2], {b: 3} , ]"},
    {"[b: 1]", "[b: 1]"},
    {"\n- 1\n- [2]  # note\n", "- 1\n- [2]"},
    {"&a\n  b: 1\n  c:\n  # note", "b: 1\n  c:"},
    {"\n  ? b\n  : 1", "? b\n  : 1"},
  };
  for (const auto& [written, span] : cases) {
    CAPTURE(written);
    const ParsedYaml parsed("名: é\nkey: " + written + "\nlast: 1");
    CHECK(parsed.at("key").where.text() == span);
    CHECK(parsed.at("key").is_flow == span.starts_with('['));
    CHECK(parsed.at("last").where.text() == "1");
  }
}

TEST_CASE("an empty value stands right after its colon") {
  CHECK(ParsedYaml("a :  # note\nb: 1").at("a").where.offset == 3);
  CHECK(ParsedYaml("{a:   , b: 1}").at("a").where.offset == 3);
  CHECK(ParsedYaml("? a\n\nb: 1").at("a").where.offset == 3);
}

TEST_CASE("YAML that libyaml alone would refuse is read") {
  CHECK(ParsedYaml("a: &qwen2.5 1\nb: &qwen2_5 2\nc: *qwen2.5").at("c").text == "1");
  CHECK(ParsedYaml("a: &层 1\nb: &头 2\nc: [*层]").at("c").items.at(0)->text == "1");
  CHECK(ParsedYaml("a:\n\t\n-\t1\n\t# note").at("a").items.at(0)->text == "1");
  CHECK(ParsedYaml("a: cp *.5 b &c.d").at("a").text == "cp *.5 b &c.d");
  const ParsedYaml json(R"({"a": "\ud83d\ude80\\ud83d"})");
  CHECK(json.at("a").text == "\U0001F680\\ud83d");
  CHECK(json.at("a").where.length == 21);
}
