#pragma once

#include <span>

#include "engine/feature.hpp"
#include "engine/finding.hpp"
#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan {

struct PatchRow {
  std::string_view target;
  /// The name of the function or class. One that ends in `wrapper` or `decorator` stacks instead of replacing.
  std::string_view replacement;
  /// Upstream's force_patch: it may replace a replacement.
  bool is_forced = false;
};

/// All that a step of a feature can do.
class Context : public Reader {
public:
  explicit Context(Resolution& resolution) : Reader(resolution, false), m_state(resolution) {}

  // For rules. Write flags in messages as `--num-layers`; they are respelt for users of YAML.

  /// `flag` is the one to edit. The given flags that the rule has read are shown beside it.
  template <typename... Args>
  [[gnu::cold]] Finding& report(Flag flag, fmt::format_string<Args...> format, const Args&... args) {
    return add_finding(flag, {}, format, fmt::make_format_args(args...));
  }
  template <typename... Args>
  [[gnu::cold]] Finding& report_env(std::string_view variable, fmt::format_string<Args...> format,
                                    const Args&... args) {
    return add_finding(std::nullopt, variable, format, fmt::make_format_args(args...));
  }

  /// These report, with fixes, unless `other` is as stated. The caller has found that `subject` is in use.
  void require_on(Flag subject, Flag other);
  void require_off(Flag subject, Flag other);
  void require_one_of(Flag subject, TextFlag other, std::initializer_list<std::string_view> allowed);
  void require_equal(Flag subject, IntFlag other, Int wanted);
  void require_at_least(Flag subject, IntFlag other, Int least);
  /// Reports, with fixes, unless `whole` is a multiple of `part`.
  void require_multiple(IntFlag whole, IntFlag part);
  /// Reports a flag that every job must give, unless the input is partial. Either way it becomes unknown.
  void require_given(Flag flag);

  // For rewrites.

  void set(Flag flag, Value value);
  void set(Flag flag, Int value) { set(flag, Value(value.value())); }
  void set(Flag flag, std::integral auto value) { set(flag, Value(value)); }
  void set(Flag flag, const std::vector<Int>& values);
  /// The plan's `launch.env` supplies the variable, unless the input sets it.
  void need_env(std::string_view name, std::string_view value);
  /// Adds to the plan's `requires`.
  void need_from_machine(std::string_view what);

  // For patches. The text must be static.

  void patch(std::string_view target, std::string_view replacement);
  void patch(std::span<const PatchRow> rows);

  // For the engine.

  void begin(const Feature& feature, const Step& step);
  const Resolution& resolution() const { return m_state; }

private:
  // Cold, so that the compiler moves every rule's reporting out of the way of the code that always runs.
  [[gnu::cold]] Finding& add_finding(std::optional<Flag> flag, std::string_view variable, fmt::string_view format,
                                     fmt::format_args args);
  void report_needed(Flag subject, Flag other, bool wanted);

  Resolution& m_state;
  const Feature* m_feature = nullptr;
  const Step* m_step = nullptr;
};

}  // namespace trainplan
