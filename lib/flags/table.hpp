#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "flags/flag.hpp"
#include "flags/stack.hpp"

namespace trainplan {

/// How argparse turns a flag's words into a value.
enum class Kind : std::uint8_t {
  On,   ///< A switch that stores true.
  Off,  ///< A switch that stores false.
  Int,
  Real,
  Text,
  Ints,
  Reals,
  Texts,
  TextsOrNone,  ///< This and the next take zero words or more; the lists above take one or more.
  IntsOrNone,
  ThreeInts,
  Gigabytes,     ///< Numbers, or "all".
  Truthy,        ///< Python's `bool(word)`, so "False" is true.
  Boolean,       ///< true or false.
  Tristate,      ///< true, false or none.
  Json,          ///< Kept as its text.
  IntTuple,      ///< Integers in one word, with commas between them.
  LayerPattern,  ///< An integer, or a Python expression that makes a list.
};

/// One definition of one spelling of a flag. The rows are generated from the dumps in releases/.
struct FlagSpec {
  Kind kind;
  Flag flag;
  std::string_view attribute;
  std::string_view spelling;
  /// The releases whose parser defines it in this way.
  StackSet stacks;
  /// Megatron's section, or the feature that owns the flag.
  std::string_view group;
  /// As it would be typed. Null for Python's None.
  const char* default_text;
  /// Separated by blanks. Empty if any value will do.
  std::string_view choices;
  /// As in ExtraFlag.
  bool may_repeat = false;

  bool is_switch() const { return kind == Kind::On || kind == Kind::Off; }
  bool is_list() const { return kind >= Kind::Ints && kind <= Kind::Gigabytes; }
  /// How many words it takes as its value.
  std::size_t fewest_words() const;
  std::size_t most_words() const;
};

struct Attribute {
  std::string_view name;
  /// It belongs in the plan's `args` on every stack.
  bool is_always_shown;
};

/// Indexed by Flag::index.
std::span<const Attribute> all_attributes();
std::span<const FlagSpec> all_flag_specs();
/// Every stack's definition of a spelling such as `--num-layers`.
std::span<const FlagSpec* const> specs_spelled(std::string_view spelling);
/// That release's, or null.
const FlagSpec* spec_on(const Stack& stack, std::string_view spelling);
/// The releases that have the spelling.
StackSet stacks_spelling(std::string_view spelling);
/// The same flag's name in earlier or later releases, if upstream has renamed it.
std::string_view other_name_of(std::string_view spelling);

/// For people: "integer", "one or more words".
std::string_view describe(Kind kind);

}  // namespace trainplan
