#pragma once

#include <memory>
#include <string>

#include "base/files.hpp"
#include "base/source.hpp"
#include "job/shape/family.hpp"
#include "job/shape/shape.hpp"

namespace trainplan::shape {

/// A Hugging Face config.json. Its places point into its own copy of the text.
struct ModelConfig {
  std::string path;
  /// Its `model_type`, and where that stands.
  std::string type;
  Location type_place;
  /// Null if the type is not known. The shape then holds only what the common keys state.
  const Family* family = nullptr;
  Shape shape;
  Sources sources;
};

/// Throws Error, with the file and line, for text that is no JSON, describes no language model or has a senseless
/// value.
ModelConfig parse_model_config(const std::string& path, std::string bytes);
/// Takes the file or its folder. Throws Error as above, and if there is no such file.
std::shared_ptr<const ModelConfig> read_model_config(const Files& files, const std::string& path);
/// For a folder that may hold anything: null unless it has the config.json of a language model. Throws Error for one
/// that is damaged.
std::shared_ptr<const ModelConfig> find_model_config(const Files& files, const std::string& folder);

}  // namespace trainplan::shape
