#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainplan {

/// What an attribute of the stack's `args` holds: a Python value, or "unknown".
///
/// A job copies a thousand of them several times, so one takes two words, and copies share their text or list.
class Value {
public:
  enum class Type : std::uint8_t { none, unknown, boolean, integer, real, text, list };
  using List = std::vector<Value>;

  Value() = default;
  Value(bool truth) : m_type(Type::boolean), m_payload{.integer = truth ? 1 : 0} {}
  template <std::integral T>
  Value(T number) : m_type(Type::integer), m_payload{.integer = static_cast<std::int64_t>(number)} {}
  Value(double number) : m_type(Type::real), m_payload{.real = number} {}
  Value(std::string_view text);
  Value(const std::string& text) : Value(std::string_view(text)) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(List items);

  Value(const Value& other) : m_type(other.m_type), m_is_owner(other.m_is_owner), m_payload(other.m_payload) {
    if (m_is_owner) {
      retain();
    }
  }
  Value(Value&& other) noexcept { swap(other); }
  Value& operator=(Value other) noexcept {
    swap(other);
    return *this;
  }
  ~Value() {
    if (m_is_owner) {
      release();
    }
  }

  /// `needs` says what would settle it. It is empty when the cause is a fault that has been reported.
  static Value unknown(std::string_view needs = {});

  Type type() const { return m_type; }
  bool is_none() const { return m_type == Type::none; }
  bool is_unknown() const { return m_type == Type::unknown; }
  /// Python's `bool(value)`.
  bool is_truthy() const;

  /// Asking for another type than the one held is a bug, and throws std::logic_error.
  std::int64_t integer() const;
  double real() const;
  std::string_view text() const;
  const List& list() const;
  std::string_view needs() const;

  /// As a user would type it: a list has blanks between its items.
  std::string to_string() const;

  bool operator==(const Value& other) const;

private:
  struct Content;
  union Payload {
    std::int64_t integer;
    double real;
    Content* content;
  };

  void expect(Type type) const;
  void retain() const;
  void release() const;
  void swap(Value& other) noexcept {
    std::swap(m_type, other.m_type);
    std::swap(m_is_owner, other.m_is_owner);
    std::swap(m_payload, other.m_payload);
  }

  Type m_type = Type::none;
  bool m_is_owner = false;
  Payload m_payload{};
};

}  // namespace trainplan
