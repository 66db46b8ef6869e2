#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/source.hpp"

namespace trainplan::limits {

inline constexpr std::size_t k_script_steps = 100'000;
/// All the text that reading one script may copy or scan, bookkeeping included. It bounds both time and memory.
inline constexpr std::size_t k_script_work_bytes = std::size_t{64} << 20;
/// Commands and expansions under way at once, so function calls too.
inline constexpr int k_script_call_depth = 500;
inline constexpr std::size_t k_script_launches = 1'000;
/// Runs of converters and preprocessors in one script, and the words of one.
inline constexpr std::size_t k_script_tools = 256;
inline constexpr std::size_t k_tool_words = 512;

}  // namespace trainplan::limits

namespace trainplan::shell {

class Text;

class LimitPassed : public Error {
public:
  LimitPassed(Location place, std::string_view reason);

  /// "at line 3, a string grows past..."
  std::string reason() const { return std::string(what()).substr(m_reason_start); }

private:
  std::size_t m_reason_start;
};

/// What is left of the limits for one script. Passing any of them throws LimitPassed.
class Budget {
public:
  /// What a word, a part of one or a command costs besides its text.
  static constexpr std::size_t k_node_bytes = 192;

  /// Holds one level of nesting while it lives.
  class Level {
  public:
    Level(const Budget& budget, int& depth, int most, std::string_view what);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --m_depth; }

  private:
    int& m_depth;
  };

  /// While it lives, a refusal names the place that a parser has come to.
  class Parsing {
  public:
    Parsing(Budget& budget, const Text& code, const std::size_t& position);
    Parsing(const Parsing&) = delete;
    Parsing& operator=(const Parsing&) = delete;
    ~Parsing() { m_budget.m_parsing = nullptr; }

    Location place() const;

  private:
    Budget& m_budget;
    const Text& m_code;
    const std::size_t& m_position;
  };

  explicit Budget(const SourceFile& script) : m_place(script.span(0, 0)) {}

  /// Counts one command, and remembers its place for a refusal.
  void step(Location place);
  void move_to(Location place) { m_place = place ? place : m_place; }
  void spend(std::size_t bytes) {
    m_bytes += bytes;
    if (m_bytes > limits::k_script_work_bytes) {
      refuse_work();
    }
  }
  /// From here on, long loops and deep calls that hang on unknown tests are summed up, so that the rest is reached.
  bool is_running_low() const {
    return m_bytes > limits::k_script_work_bytes / 4 || m_steps > limits::k_script_steps / 4;
  }
  /// All that has been spent, with the steps as their share of the limit.
  std::size_t work_bytes() const { return m_bytes + m_steps * (limits::k_script_work_bytes / limits::k_script_steps); }
  Location place() const { return m_place; }
  void check_string(std::size_t bytes) const;
  [[noreturn]] void refuse(std::string_view reason) const;

private:
  [[noreturn]] void refuse_work() const;

  Location m_place;
  const Parsing* m_parsing = nullptr;
  std::size_t m_steps = 0;
  std::size_t m_bytes = 0;
};

}  // namespace trainplan::shell
