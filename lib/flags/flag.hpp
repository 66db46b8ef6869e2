#pragma once

#include <cstdint>

namespace trainplan {

/// Names one attribute of the stack's `args`. The subtypes say what reading it yields.
struct Flag {
  std::uint16_t index = 0;

  bool operator==(const Flag&) const = default;
};

struct BoolFlag : Flag {};
struct IntFlag : Flag {};
struct RealFlag : Flag {};
struct TextFlag : Flag {};
struct IntsFlag : Flag {};
struct RealsFlag : Flag {};
struct TextsFlag : Flag {};

/// The handle for each kind of table row.
namespace handle {
using On = BoolFlag;
using Off = BoolFlag;
using Truthy = BoolFlag;
using Boolean = BoolFlag;
using Tristate = BoolFlag;
using Int = IntFlag;
using Real = RealFlag;
using Text = TextFlag;
using Json = TextFlag;
using Ints = IntsFlag;
using IntsOrNone = IntsFlag;
using ThreeInts = IntsFlag;
using IntTuple = IntsFlag;
using Reals = RealsFlag;
using Gigabytes = RealsFlag;
using Texts = TextsFlag;
using TextsOrNone = TextsFlag;
struct LayerPattern : Flag {};
}  // namespace handle

}  // namespace trainplan
