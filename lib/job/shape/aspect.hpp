#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/finding.hpp"
#include "engine/reader.hpp"
#include "job/shape/shape.hpp"

namespace trainplan::shape {

/// What it means for a job that it differs from the model in a field.
enum class Effect : std::uint8_t {
  sizes,          ///< Tensors have other sizes.
  tensors,        ///< One side has tensors that the other lacks: whichever has more, or has the part at all.
  other_tensors,  ///< Each side has tensors that the other lacks.
  positions,
  routing,
  computation,
};

/// The job for which flags are written.
struct Target {
  const Stack& stack;
  std::vector<Int> noop_layers;
  std::string_view entry = k_default_program;
};

/// Sets of edits of which any one will do, with the usual one first.
using Ways = std::vector<std::vector<Edit>>;

/// How one field is read from a job's flags and written as flags. The comparison and `init` both go by these rows.
struct Aspect {
  Field field;
  /// For a switch, what a model has: "QK norm". Otherwise it follows "the".
  std::string_view name;
  Effect effect = Effect::sizes;
  /// It is compared only if that field agrees, and a fix for that one sets this one too.
  std::optional<Field> part_of;
  /// While `own_flag` is not given, the value follows from these, and a difference in them explains one here.
  std::array<std::optional<Field>, 2> follows;
  std::optional<Flag> own_flag;
  /// None if the job lacks the part that the field describes. Throws Undecided.
  Value (*read)(Reader& c) = nullptr;
  /// May name the flags of any stack: ways_to_write() drops what the target lacks.
  Ways (*write)(const Target& target, const Shape& model, const Value& value) = nullptr;
  /// For values that need not be equal.
  bool (*is_as_good)(Reader& c, const Shape& model, const Value& own) = nullptr;

  bool shapes_weights() const {
    return effect == Effect::sizes || effect == Effect::tensors || effect == Effect::other_tensors;
  }
};

/// In the order of Field.
std::span<const Aspect> all_aspects();
const Aspect& aspect_of(Field field);

/// Empty if the target cannot build the model's value.
Ways ways_to_write(const Aspect& aspect, const Target& target, const Shape& model);
/// The releases that can.
StackSet stacks_that_write(const Aspect& aspect, const Shape& model);
/// Later edits replace earlier ones of the same flag.
void merge_edits(std::vector<Edit>& edits, std::span<const Edit> later);

}  // namespace trainplan::shape
