#include "report/common/step_json.hpp"

#include <cmath>

namespace trainplan {

double to_millionths(double number) {
  return std::round(number * 1e6) / 1e6;
}

void write_step(JsonWriter& json, const std::optional<timing::Step>& step) {
  if (!step) {
    json.null();
    return;
  }
  const timing::Seconds& seconds = step->seconds;
  json.begin_object().field("seconds", to_millionths(seconds.total()));
  json.field("low_seconds", to_millionths(step->low_seconds)).field("high_seconds", to_millionths(step->high_seconds));
  json.field("tokens_per_second", std::round(step->tokens_per_second)).field("mfu", to_millionths(step->mfu));
  json.field("total_seconds", step->total_seconds ? std::optional(std::round(*step->total_seconds)) : std::nullopt);
  json.field("basis", name_of(step->basis)).key("terms").begin_object(JsonWriter::Layout::compact);
  for (std::size_t index = 0; index < seconds.terms.size(); ++index) {
    json.field(timing::k_term_names.at(index), to_millionths(seconds.terms.at(index)));
  }
  json.end_object().key("communication").begin_object(JsonWriter::Layout::compact);
  json.field("inside_nodes", to_millionths(seconds.communication.inside));
  json.field("across_nodes", to_millionths(seconds.communication.across)).end_object().end_object();
}

}  // namespace trainplan
