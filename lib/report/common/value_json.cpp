#include "report/common/value_json.hpp"

#include "report/common/redactor.hpp"

namespace trainplan {

void write_value(JsonWriter& json, const Value& value, const Redactor* redactor) {
  switch (value.type()) {
    case Value::Type::boolean:
      json.value(value.is_truthy());
      break;
    case Value::Type::integer:
      json.value(value.integer());
      break;
    case Value::Type::real:
      json.value(value.real());
      break;
    case Value::Type::text:
      json.value(redactor == nullptr ? std::string(value.text()) : redactor->text(value.text()));
      break;
    case Value::Type::list:
      json.begin_array(JsonWriter::Layout::compact);
      for (const Value& item : value.list()) {
        write_value(json, item, redactor);
      }
      json.end_array();
      break;
    default:
      json.null();
  }
}

}  // namespace trainplan
