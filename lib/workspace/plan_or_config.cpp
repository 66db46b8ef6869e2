#include "workspace/plan_or_config.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/log/digest.hpp"

namespace trainplan {
namespace {

bool looks_like_plan(std::string_view text) {
  const auto has_key = [&](std::string_view key) { return contains(text, fmt::format("\"{}\"", key)); };
  if (!trim(text).starts_with('{')) {
    // `2>&1` puts messages in front of it.
    return contains(text, "\n{\n  \"schema_version\"") && has_key("starts_on_stock");
  }
  return !contains(text, R"("configs":)") &&
         (has_key("stack_version") || has_key("starts_on_stock") || (has_key("schema_version") && has_key("stages")));
}

}  // namespace

PlanOrConfig read_plan_or_config(const Workspace& workspace, const std::string& path) {
  if (path.empty()) {
    return {};
  }
  std::string bytes = workspace.read(path, limits::k_plan_bytes);
  if (looks_like_plan(bytes)) {
    return {std::move(bytes), true};
  }
  if (log::is_log(path, bytes)) {
    return {.bytes = std::move(bytes), .is_log = true};
  }
  // PowerShell's `>` and some editors save a plan with a byte order mark, or as UTF-16.
  const bool may_be_config = bytes.size() <= limits::k_file_bytes;
  if (std::string text = decode_text(may_be_config ? std::string(bytes) : std::exchange(bytes, {}), path).text;
      looks_like_plan(text)) {
    return {std::move(text), true};
  }
  if (!may_be_config) {
    throw Error(fmt::format("cannot read {}: it is no plan, and larger than the limit of {} for a config", path,
                            format_bytes(limits::k_file_bytes)));
  }
  return {std::move(bytes), false};
}

}  // namespace trainplan
