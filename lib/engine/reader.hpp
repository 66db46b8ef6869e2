#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "engine/feature_id.hpp"
#include "engine/int.hpp"
#include "flags/flag.hpp"
#include "flags/programs.hpp"
#include "flags/stack.hpp"
#include "flags/value.hpp"

namespace trainplan {

struct Resolution;

struct Cluster;

/// Reads a job's values as they stand, and remembers which. Reading an unknown value throws Undecided.
class Reader {
public:
  explicit Reader(const Resolution& resolution) : m_resolution(resolution) {}

  /// Python's `bool(args.x)`. A flag that the stack lacks has its default.
  bool on(Flag flag);
  /// Python's `args.x is not None`. A flag whose word is unknown has a value all the same.
  bool has(Flag flag);
  /// Like on(), but a flag whose word is unknown counts as set: a path that is not known is a path all the same.
  bool is_set(Flag flag);
  /// Python's `args.x == text` and `args.x in texts`, which are false for None.
  bool is(TextFlag flag, std::string_view text);
  bool is_one_of(TextFlag flag, std::initializer_list<std::string_view> texts);
  /// Python's `text in (args.x or [])`.
  bool includes(TextsFlag flag, std::string_view text);

  /// These throw Undecided for None too, so ask has() first where None is normal. Those for one value also throw it
  /// for a list, which a few such flags take in later releases.
  Int operator[](IntFlag flag);
  double operator[](RealFlag flag);
  std::string_view operator[](TextFlag flag);
  std::vector<Int> operator[](IntsFlag flag);
  std::vector<double> operator[](RealsFlag flag);
  std::vector<std::string_view> operator[](TextsFlag flag);
  Int value_or(IntFlag flag, Int if_none);
  /// For text that a rewrite has turned into a list, such as noop_layers. Empty for None.
  std::vector<Int> integers(Flag flag);

  const Value& value(Flag flag);
  /// The value that the parser left, before any rewrite.
  const Value& parsed(Flag flag);
  /// Whether the user wrote the flag. It never throws, and does not count as a read.
  bool is_given(Flag flag) const;
  /// Whether the value can be read. It does not count as a read.
  bool is_known(Flag flag) const;

  const Stack& stack() const;
  bool is_stack(StackSet stacks) const { return stack().is(stacks); }
  /// Whether the stack has this release of that project, or a later one.
  bool is_since(Release release) const { return release.is_reached_by(stack().versions); }
  /// Whether this job's parser has a flag for the attribute.
  bool has_flag(Flag flag) const;
  /// Whether the stack has the feature at all, and whether this job installs its patches.
  bool has_feature(FeatureId feature) const;
  bool is_installed(FeatureId feature) const;
  /// The name of the replacement that a target ends up with. Empty if there is none, or only wrappers.
  std::string_view replacement_of(std::string_view target) const;

  /// See Job.
  const std::vector<std::string>& foreign_flags() const;

  /// The entry script's file name. When it is only the default, a finding must not blame it.
  std::string_view entry() const;
  bool is_entry_given() const;
  const Program& program() const;
  /// False for inference and evaluation entries.
  bool trains() const;
  /// Empty if the input does not set the variable, which means unknown and never wrong.
  std::optional<std::string_view> env(std::string_view name) const;
  /// What the input says about the nodes. The number of devices in all is flag::world_size.
  const Cluster& cluster() const;
  /// Whether `--check-paths` allows a look at the user's files.
  bool checks_paths() const;
  const Files& files() const;

  /// The flag as users write it: `--num-layers`.
  std::string_view spelling(Flag flag) const;
  /// The flag with its present value: `--num-layers 30`, or a switch alone.
  std::string shown(Flag flag);

  const std::vector<Flag>& reads() const { return m_reads; }
  /// An estimate may rest on a guess that it states. A finding may not.
  bool may_guess() const { return m_may_guess; }

protected:
  Reader(const Resolution& resolution, bool may_guess) : m_resolution(resolution), m_may_guess(may_guess) {}

  void forget_reads() { m_reads.clear(); }

private:
  const Value& settled(Flag flag);
  const Value& single(Flag flag);

  const Resolution& m_resolution;
  bool m_may_guess = true;
  std::vector<Flag> m_reads;
};

/// MindSpeed's usual test for installing a feature: its flag is set, and `--optimization-level` is 2.
bool is_enabled_by(Reader& c, Flag flag);
/// For features of level 0, which every job installs.
bool always(Reader& c);

/// What `compute` returns, or nothing if it cannot be worked out.
template <typename Compute>
auto decided(const Compute& compute) -> std::optional<decltype(compute())> {
  try {
    return compute();
  } catch (const Undecided&) {
    return std::nullopt;
  }
}

}  // namespace trainplan
