#include "verify/input/plan.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/plan_schema.hpp"
#include "base/text.hpp"

namespace trainplan::verify {
namespace {

constexpr std::array<std::string_view, 2> k_unread_plan_keys = {"groups", "diagnostics"};

std::string describe(const JsonNode& node) {
  switch (node.kind) {
    case JsonNode::Kind::null:
      return "null";
    case JsonNode::Kind::boolean:
      return node.number != 0 ? "true" : "false";
    case JsonNode::Kind::number:
      return fmt::format("{}", node.number);
    case JsonNode::Kind::text:
      return fmt::format("{:?}", abridged(node.text));
    case JsonNode::Kind::array:
      return "a list";
    case JsonNode::Kind::object:
      break;
  }
  return "an object";
}

}  // namespace

PlanValue PlanValue::operator[](std::string_view key) const {
  const JsonNode& object = expect(JsonNode::Kind::object, "an object");
  return {object.find(key), m_path.empty() ? std::string(key) : fmt::format("{}.{}", m_path, key)};
}

bool PlanValue::is_on() const {
  return exists() && expect(JsonNode::Kind::boolean, "true or false").number != 0;
}

bool PlanValue::is_false() const {
  if (is_known() && m_node->kind == JsonNode::Kind::text) {
    return m_node->text.empty() || m_node->text == "disable";
  }
  return !is_list() && !is_number() && !is_on();
}

double PlanValue::number() const {
  return expect(JsonNode::Kind::number, "a number").number;
}

std::size_t PlanValue::whole(std::size_t least, std::size_t most) const {
  const std::string expected = fmt::format("a whole number from {} to {}", least, most);
  const double number = expect(JsonNode::Kind::number, expected).number;
  if (number != std::floor(number) || number < static_cast<double>(least) || number > static_cast<double>(most)) {
    refuse(expected);
  }
  return static_cast<std::size_t>(number);
}

double PlanValue::real(double least, double bound) const {
  const std::string expected = fmt::format("a number of at least {} and below {}", least, bound);
  const double number = expect(JsonNode::Kind::number, expected).number;
  // The kernels take floats, so the bound must hold after rounding too.
  if (number < least || number >= bound || static_cast<float>(number) >= bound) {
    refuse(expected);
  }
  return number;
}

const std::string& PlanValue::text() const {
  return expect(JsonNode::Kind::text, "a string").text;
}

Dtype PlanValue::dtype() const {
  const std::optional<Dtype> dtype = parse_dtype(text());
  if (!dtype) {
    refuse("bf16, fp16 or fp32");
  }
  return *dtype;
}

std::vector<PlanValue> PlanValue::items(std::size_t most) const {
  const JsonNode& list = expect(JsonNode::Kind::array, "a list");
  if (list.items.size() > most) {
    refuse(fmt::format("one of at most {} items", most));
  }
  std::vector<PlanValue> values;
  values.reserve(list.items.size());
  for (const JsonNode& item : list.items) {
    values.emplace_back(&item, fmt::format("{}[{}]", m_path, values.size()));
  }
  return values;
}

std::vector<PlanValue> PlanValue::members() const {
  std::vector<PlanValue> values;
  for (const JsonNode& member : expect(JsonNode::Kind::object, "an object").items) {
    values.emplace_back(&member, fmt::format("{}.{}", m_path, abridged(member.key)));
  }
  return values;
}

void PlanValue::refuse(std::string_view expected) const {
  throw Error(fmt::format("{} is {}, but should be {}", m_path, exists() ? describe(*m_node) : "missing", expected));
}

const JsonNode& PlanValue::expect(JsonNode::Kind kind, std::string_view expected) const {
  if (exists() && m_node->is_null()) {
    throw UnknownValue(m_path);
  }
  if (!exists() || m_node->kind != kind) {
    refuse(expected);
  }
  return *m_node;
}

Plan::Plan(std::string_view text) {
  if (trim(text).empty()) {
    throw Error("it is empty");
  }
  m_root = parse_json(text, k_unread_plan_keys);
  if (m_root.find("schema_version") == nullptr) {
    throw Error("it has no schema_version, so it is not the output of `trainplan plan`");
  }
  const PlanValue version = (*this)["schema_version"];
  if (!version.is_known()) {
    version.refuse("a whole number");
  }
  refuse_newer_plan(static_cast<std::int64_t>(version.whole(1, 1'000'000'000)));
  const JsonNode* args = m_root.find("args");
  if (args == nullptr || args->kind != JsonNode::Kind::object) {
    (*this)["args"].refuse("an object");
  }
  for (const std::string_view key : {"stack", "parallel", "features", "optimizer", "requires", "patches"}) {
    if (!(*this)[key].is_known()) {
      (*this)[key].refuse("known in every plan");
    }
  }
  for (const std::string_view key : {"world_size", "stages"}) {
    if (!(*this)[key].exists()) {
      (*this)[key].refuse("in every plan");
    }
  }
  for (const PlanValue& feature : (*this)["features"].items()) {
    if (!feature.is_known() || !m_features.insert(feature.text()).second) {
      feature.refuse("a feature that is not listed before");
    }
  }
}

PlanValue Plan::flag_of(std::string_view feature) const {
  return arg(replace_all(feature, "-", "_"));
}

std::size_t Plan::degree(std::string_view name) const {
  return (*this)["parallel"][name].whole(1, limits::k_world_size);
}

}  // namespace trainplan::verify
