#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"
#include "job/shape/model_config.hpp"
#include "plan/init/draft.hpp"

namespace trainplan::init {

/// One of the stack's programs that turn Hugging Face weights into a checkpoint for one layout.
struct Converter {
  enum class Kind : std::uint8_t { llm, older_llm, megatron };

  Kind kind;
  /// Its name for the model's family.
  std::string_view model_type;

  std::string_view program() const;
  /// Flags that it cannot write a checkpoint for, so that the job must do without them.
  std::vector<Flag> unknown_flags() const;
  /// Whether it writes a layout that has none of those.
  bool writes(Reader& job) const;
  /// The program's arguments for the job's layout.
  std::vector<edit::Setting> arguments(const Draft& job, const shape::ModelConfig& model) const;
};

/// Empty if the release has none for the model.
std::optional<Converter> converter_for(const Stack& stack, const shape::ModelConfig& model);

}  // namespace trainplan::init
