#pragma once

#include <cstddef>
#include <exception>
#include <optional>
#include <set>

#include "base/json_tree.hpp"
#include "base/limits.hpp"
#include "verify/numeric/dtype.hpp"

namespace trainplan::verify {

/// Thrown on reading a value that the planner could not work out. The checks that need it are skipped.
struct UnknownValue : std::exception {
  explicit UnknownValue(std::string name) : path(std::move(name)) {}
  std::string path;
};

/// A place in a plan, such as `args.hidden_size`. Each reader throws UnknownValue for null, and Error if the value is
/// missing, of the wrong kind or out of range.
class PlanValue {
public:
  PlanValue(const JsonNode* node, std::string path) : m_node(node), m_path(std::move(path)) {}

  PlanValue operator[](std::string_view key) const;
  bool exists() const { return m_node != nullptr; }
  bool is_known() const { return exists() && !m_node->is_null(); }
  bool is_boolean() const { return exists() && m_node->kind == JsonNode::Kind::boolean; }
  bool is_number() const { return exists() && m_node->kind == JsonNode::Kind::number; }
  bool is_list() const { return exists() && m_node->kind == JsonNode::Kind::array; }

  /// A flag that the stack does not have is off.
  bool is_on() const;
  /// For a flag of any kind: whether it is false, "" or "disable".
  bool is_false() const;
  double number() const;
  std::size_t whole(std::size_t least, std::size_t most) const;
  /// At least `least` and less than `bound`.
  double real(double least, double bound) const;
  const std::string& text() const;
  Dtype dtype() const;
  std::vector<PlanValue> items(std::size_t most = limits::k_layers) const;
  std::vector<PlanValue> members() const;

  [[noreturn]] void refuse(std::string_view expected) const;

private:
  const JsonNode& expect(JsonNode::Kind kind, std::string_view expected) const;

  const JsonNode* m_node;
  std::string m_path;
};

/// The output of `trainplan plan`.
class Plan {
public:
  /// Throws Error with the reason if the text is not a plan that this release understands.
  explicit Plan(std::string_view text);

  PlanValue operator[](std::string_view key) const { return PlanValue(&m_root, "")[key]; }
  PlanValue arg(std::string_view name) const { return (*this)["args"][name]; }
  /// A size from `parallel`.
  std::size_t degree(std::string_view name) const;

  /// Whether `features` lists it.
  bool installs(std::string_view feature) const { return m_features.contains(feature); }
  /// Whether --optimization-level keeps MindSpeed from installing its optional features.
  bool is_below_level_2() const {
    return arg("optimization_level").is_number() && arg("optimization_level").number() < 2;
  }
  /// Whether `parallel` and `groups` have TP-2D's grid. On plain Megatron, --tp-2d may be a fork's own flag.
  bool has_grid() const { return (installs("tp-2d") || (*this)["stack"].text() != "megatron") && arg("tp_2d").is_on(); }
  /// The argument with a feature's name, and whether that is on.
  PlanValue flag_of(std::string_view feature) const;
  bool asks_for(std::string_view feature) const { return flag_of(feature).exists() && !flag_of(feature).is_false(); }

private:
  JsonNode m_root;
  std::set<std::string, std::less<>> m_features;
};

}  // namespace trainplan::verify
