#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "flags/handles.hpp"
#include "job/shape/aspect.hpp"

/// What the files of the table's rows share.
namespace trainplan::shape {

std::span<const Aspect> layer_aspects();
std::span<const Aspect> attention_aspects();
std::span<const Aspect> position_aspects();
std::span<const Aspect> expert_aspects();

/// MindSpeed-LLM's builder counts as if all stages had one size. A layer itself knows of Megatron's uneven ends.
enum class Numbering : std::uint8_t { builder, layer };

/// Throws Undecided for layers that are not known, of which flags tell little.
void expect_known_layers(Reader& c);
/// The `--spec` that the model needs where the stack has one for each family. It removes the flag if none is needed.
Edit family_spec(const Target& target, const Shape& model);
/// The real layers for which `passes` holds. It is given the number by which the stack picks a layer's kind.
Value real_layers_with(Reader& c, bool (*passes)(Reader& c, Int number), Numbering numbering = Numbering::builder);
/// A 1 for each of the target's layers that is listed, and a 0 for the others. Noop layers get `for_noop`.
std::vector<bool> layer_marks(const Target& target, const Shape& model, const Value& listed, bool for_noop);
/// The period if the marks are off on just every so many layers, counted from 1.
std::optional<Int> period_of_gaps(const std::vector<bool>& marks);
Value as_pattern(const std::vector<bool>& marks);

/// Gives the switch, or leaves it out.
inline Edit switched(Flag target, bool is_on) {
  return {target, is_on ? Value(true) : Value()};
}

/// For a value that no flag can change.
inline Ways only_if(bool is_so) {
  return is_so ? Ways(1) : Ways();
}

template <auto k_flag>
Value read_flag(Reader& c) {
  return c.value(k_flag);
}

template <auto k_flag>
Value read_switch(Reader& c) {
  return c.on(k_flag);
}

template <auto k_flag>
Ways write_flag(const Target& /*target*/, const Shape& /*model*/, const Value& value) {
  return {{{k_flag, value}}};
}

/// False or 0 leaves the flag out.
template <auto k_flag>
Ways write_option(const Target& /*target*/, const Shape& /*model*/, const Value& value) {
  return {{{k_flag, value.is_truthy() ? value : Value()}}};
}

/// A row for a field that is one flag's value on every stack.
template <auto k_flag>
constexpr Aspect plain_aspect(Field field, std::string_view name, Effect effect, std::optional<Field> part_of = {}) {
  return {.field = field,
          .name = name,
          .effect = effect,
          .part_of = part_of,
          .read = read_flag<k_flag>,
          .write = write_flag<k_flag>};
}

}  // namespace trainplan::shape
