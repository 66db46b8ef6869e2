#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/document/yaml.hpp"

namespace trainplan::document {

struct InjectedVariable {
  std::string name;
  /// Nothing if it differs between pods, or is settled only in the cluster.
  std::optional<std::string> value;
  /// What it is worked out from.
  Location where;
};

/// What the controller of a Kubernetes object does for the containers in it.
struct Operator {
  /// They come after the container's own, and so replace those of the same name.
  std::vector<InjectedVariable> variables;
  /// If set, only the container of this name gets them.
  std::string_view container;
  /// It may set others too.
  bool has_unknown_variables = false;
  /// Those may tell torchrun how many processes to start.
  bool may_size_launcher = false;
  /// How many pods the job has, if the object is a whole job of a fixed size.
  std::optional<std::int64_t> pods;
  std::vector<Location> replica_counts;
};

/// `object` is a document, or a map in one that has `apiVersion` and `kind`.
Operator operator_of(const Node& object);

}  // namespace trainplan::document
