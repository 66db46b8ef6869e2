#pragma once

#include <string_view>
#include <vector>

#include "engine/reader.hpp"

/// How tokens are balanced over the experts, and sent to them.
namespace trainplan::routing {

/// The kinds of `--moe-router-load-balancing-type`. From Megatron-LM 0.14 there can be several.
std::vector<std::string_view> balancing_types(Reader& c);
/// The values of `--moe-aux-loss-coeff`, which go with those kinds in order.
std::vector<double> loss_weights(Reader& c);
/// Whether that kind of balancing is chosen, with a weight other than 0.
bool adds_loss(Reader& c, std::string_view type);
/// The library behind the flex dispatcher, as `--moe-flex-dispatcher-backend` names it.
std::string_view flex_back_end(Reader& c);

}  // namespace trainplan::routing
