#include "base/json_syntax.hpp"

#include <nlohmann/json.hpp>

namespace trainplan {

bool is_valid_json(std::string_view text) {
  return nlohmann::json::accept(text);
}

}  // namespace trainplan
