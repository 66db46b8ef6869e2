#include "flags/value.hpp"

#include <atomic>
#include <stdexcept>

#include "base/number.hpp"

namespace trainplan {

struct Value::Content {
  const std::string text;
  const List items;
  std::atomic<std::size_t> owners = 1;
};

Value::Value(std::string_view text)
    : m_type(Type::text), m_is_owner(true), m_payload{.content = new Content{.text = std::string(text)}} {}

Value::Value(List items)
    : m_type(Type::list), m_is_owner(true), m_payload{.content = new Content{.items = std::move(items)}} {}

void Value::retain() const {
  ++m_payload.content->owners;
}

void Value::release() const {
  if (--m_payload.content->owners == 0) {
    delete m_payload.content;
  }
}

Value Value::unknown(std::string_view needs) {
  Value value(needs);
  value.m_type = Type::unknown;
  return value;
}

void Value::expect(Type type) const {
  if (m_type != type) {
    throw std::logic_error("the value '" + to_string() + "' was read as another type than it has");
  }
}

bool Value::is_truthy() const {
  switch (m_type) {
    case Type::boolean:
    case Type::integer:
      return m_payload.integer != 0;
    case Type::real:
      return m_payload.real != 0;
    case Type::text:
      return !text().empty();
    case Type::list:
      return !list().empty();
    default:
      return false;
  }
}

std::int64_t Value::integer() const {
  expect(Type::integer);
  return m_payload.integer;
}

double Value::real() const {
  return m_type == Type::real ? m_payload.real : static_cast<double>(integer());
}

std::string_view Value::text() const {
  expect(Type::text);
  return m_payload.content->text;
}

const Value::List& Value::list() const {
  expect(Type::list);
  return m_payload.content->items;
}

std::string_view Value::needs() const {
  expect(Type::unknown);
  return m_payload.content->text;
}

std::string Value::to_string() const {
  switch (m_type) {
    case Type::none:
      return "None";
    case Type::unknown:
      return "unknown";
    case Type::boolean:
      return m_payload.integer != 0 ? "true" : "false";
    case Type::integer:
      return std::to_string(m_payload.integer);
    case Type::real:
      return format_float(m_payload.real);
    case Type::text:
      return std::string(text());
    case Type::list:
      break;
  }
  std::string joined;
  for (const Value& item : list()) {
    joined.append(&item == list().data() ? "" : " ").append(item.to_string());
  }
  return joined;
}

bool Value::operator==(const Value& other) const {
  if (m_type != other.m_type) {
    return false;
  }
  switch (m_type) {
    case Type::unknown:
      return true;
    case Type::text:
      return text() == other.text();
    case Type::list:
      return list() == other.list();
    case Type::real:
      return m_payload.real == other.m_payload.real;
    default:
      return m_payload.integer == other.m_payload.integer;
  }
}

}  // namespace trainplan
