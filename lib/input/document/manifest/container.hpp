#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "input/document/manifest/operators.hpp"
#include "input/document/yaml.hpp"
#include "input/read_options.hpp"
#include "input/shell/script.hpp"

namespace trainplan::document {

/// A container of a manifest, and what stands around it.
struct Container {
  const Node* node = nullptr;
  const Operator* controller = nullptr;
  /// Those of its pod, or null.
  const Node* volumes = nullptr;
};

/// The `data` of the manifest's ConfigMaps, by their names.
using ConfigMaps = std::map<std::string_view, const Node*>;

/// Its `command`, and then its `args`.
std::vector<const Node*> command_of(const Node& container);
/// Whether the text has a field of Helm, Jinja or their like, still to be filled in.
bool has_template_field(std::string_view text);

/// The launches that the container's command starts. Throws Refusal, and Error as read_script does.
shell::Outcome read_container(const Container& container, const ConfigMaps& config_maps, const ReadOptions& options,
                              Sources& sources);

}  // namespace trainplan::document
