#pragma once

#include <span>
#include <string>
#include <string_view>

#include "flags/flag_set.hpp"

namespace trainplan::document {

enum class Dialect { none, own, model_args, flagscale, flagscale_task, manifest };

struct Recognition {
  Dialect dialect = Dialect::none;
  /// For Dialect::none, as in Input::declined.
  std::string declined;
  /// The file that a declined one extends, as written. If that is a config, so is this.
  std::string base;
};

/// Tells from its keys whether YAML or JSON text is meant to start a training job. The text may be malformed.
Recognition recognise(std::string_view path, std::string_view text, std::span<const ExtraFlag> extra_flags);

}  // namespace trainplan::document
