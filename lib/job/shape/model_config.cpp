#include "job/shape/model_config.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/dependencies.hpp"
#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/yaml.hpp"
#include "job/shape/config_keys.hpp"

namespace trainplan::shape {
namespace {

using document::Node;

class NoLanguageModel : public Error {
public:
  using Error::Error;
};

/// Python also reads the three words that it writes for numbers which JSON lacks.
void refuse_unless_json(const std::string& path, std::string_view text) {
  if (trim(text).starts_with('{') && !trim(text).ends_with('}')) {
    throw Error(fmt::format("cannot read {}: its JSON ends too early", path));
  }
  try {
    parse_json(replace_all(replace_all(text, "Infinity", "10000000"), "NaN", "100"));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot read {}: {}", path, error.what()));
  }
}

/// A model for images or sound keeps its language model in a member.
const Node& language_model_in(const document::Yaml& document) {
  const Node& root = *document.root;
  for (const std::string_view key : {"text_config", "llm_config", "language_config"}) {
    if (root.at(key).is_map()) {
      return root.at(key);
    }
  }
  return root;
}

ModelConfig read_config_file(const Files& files, const std::string& path) {
  return parse_model_config(path, files.read(path, limits::k_config_bytes));
}

std::string config_in(const std::string& folder) {
  return folder + (folder.ends_with('/') ? "" : "/") + "config.json";
}

}  // namespace

ModelConfig parse_model_config(const std::string& path, std::string bytes) {
  DecodedText decoded = decode_text(std::move(bytes), path);
  if (decoded.encoding == Encoding::binary) {
    throw Error(fmt::format("cannot read {}: it is a binary file", path));
  }
  refuse_unless_json(path, decoded.text);
  ModelConfig config{.path = path};
  const SourceFile& file = config.sources.add(path, std::move(decoded));
  // This reader keeps the place of each value.
  document::Yaml document;
  try {
    document::parse_yaml(file, file.text, document);
  } catch (const document::Refusal& refusal) {
    throw Error(fmt::format("cannot read {}: {}", path, refusal.finding.message));
  }
  const Node& root = *document.root;
  const Node& model = language_model_in(document);
  const Node& type = model.at("model_type").is_scalar() ? model.at("model_type") : root.at("model_type");
  config.type = type.text;
  config.type_place = type.is_scalar() ? type.where : file.span(model.where.offset, 1);
  config.family = family_of(config.type);
  config.shape = shape_from_keys(model, root, config.family, config.type_place);
  if (!config.shape.knows(Field::hidden_size)) {
    throw NoLanguageModel(fmt::format("{} describes no language model that trainplan can read: it has no {}", path,
                                      type.is_scalar() ? "hidden_size" : "model_type and no hidden_size"));
  }
  return config;
}

std::shared_ptr<const ModelConfig> read_model_config(const Files& files, const std::string& path) {
  return remembered(read_config_file, files, files.is_folder(path) ? config_in(path) : path);
}

std::shared_ptr<const ModelConfig> find_model_config(const Files& files, const std::string& folder) {
  try {
    return !folder.empty() && files.is_regular_file(config_in(folder)) ? read_model_config(files, folder) : nullptr;
  } catch (const NoLanguageModel&) {
    return nullptr;
  }
}

}  // namespace trainplan::shape
