#include "job/routing.hpp"

#include <algorithm>
#include <span>

#include "flags/handles.hpp"

namespace trainplan::routing {
namespace {

std::span<const Value> one_or_many(const Value& value) {
  if (value.type() == Value::Type::list) {
    return value.list();
  }
  return {&value, value.is_none() ? 0U : 1U};
}

}  // namespace

std::vector<std::string_view> balancing_types(Reader& c) {
  std::vector<std::string_view> types;
  for (const Value& type : one_or_many(c.value(flag::moe_router_load_balancing_type))) {
    types.push_back(type.text());
  }
  return types;
}

std::vector<double> loss_weights(Reader& c) {
  std::vector<double> weights;
  for (const Value& weight : one_or_many(c.value(flag::moe_aux_loss_coeff))) {
    weights.push_back(weight.real());
  }
  return weights;
}

bool adds_loss(Reader& c, std::string_view type) {
  const std::vector<std::string_view> types = balancing_types(c);
  const auto place = static_cast<std::size_t>(std::ranges::find(types, type) - types.begin());
  if (place == types.size()) {
    return false;
  }
  const std::vector<double> weights = loss_weights(c);
  return place < weights.size() && weights[place] != 0;
}

std::string_view flex_back_end(Reader& c) {
  if (!c.has_flag(flag::moe_flex_dispatcher_backend) || c.on(flag::moe_enable_deepep)) {
    return "deepep";
  }
  return c[flag::moe_flex_dispatcher_backend];
}

}  // namespace trainplan::routing
