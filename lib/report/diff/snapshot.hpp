#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flags/stack.hpp"
#include "flags/value.hpp"

namespace trainplan::diff {

/// The first three are only for one job on two releases.
enum class Section : std::uint8_t { flags, defaults, findings, job, arguments, layout, memory, time };

/// How to show a value.
enum class Form : std::uint8_t { plain, bytes, count, layers, names, seconds, share };

struct Entry {
  /// When it makes sense to compare the entry with the other side's.
  enum class Needs : std::uint8_t { nothing, same_stages, both_sides };

  Section section;
  std::string name;
  Value value;
  Form form = Form::plain;
  Needs needs = Needs::nothing;
};

/// What is compared of one plan.
struct Snapshot {
  std::string source;
  /// Null if the plan is for one that this version does not know.
  const Stack* stack = nullptr;
  std::size_t stages = 0;
  /// A log says nothing of the environment, the launcher and the nodes, and that is no difference.
  bool is_from_log = false;
  /// A name stands once in its section.
  std::vector<Entry> entries;
  /// What the plan assumed or could not work out.
  std::vector<std::string> remarks;
};

/// Reads a JSON plan. A config goes through that form too, so that it always agrees with its own plan. Throws Error.
Snapshot read_snapshot(std::string source, std::string_view plan_json);

}  // namespace trainplan::diff
