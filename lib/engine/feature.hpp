#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/diagnostic.hpp"
#include "engine/during.hpp"
#include "engine/feature_id.hpp"
#include "flags/flag.hpp"
#include "flags/stack.hpp"

namespace trainplan {

class Context;
class Reader;

/// The stages of a job's start, in order. Steps run by moment, then by their feature's place in the stack's list, then
/// as declared, and each sees the values that the steps before it left.
enum class Moment {
  parse,          ///< Phase parse: the command line has been read.
  patch,          ///< Phase patch: features install their patches.
  pre_validate,   ///< Phase validate: the features' pre_validate_args,
  arguments,      ///< Megatron's validate_args,
  post_validate,  ///< the features' post_validate_args,
  validate,       ///< and their validate_args. The plan's `args` are the values after this.
  groups,         ///< The microbatch calculator and the process groups.
  config,         ///< TransformerConfig, and the features' second validation around it.
  tokenizer,      ///< Phase train, but before the model and for every entry script.
  model,          ///< Phase model.
  train,          ///< Phase train. Skipped for inference and evaluation entries.
};

constexpr Phase phase_of(Moment moment) {
  switch (moment) {
    case Moment::parse:
      return Phase::parse;
    case Moment::patch:
      return Phase::patch;
    case Moment::model:
      return Phase::model;
    case Moment::tokenizer:
    case Moment::train:
      return Phase::train;
    default:
      return Phase::validate;
  }
}

/// One check, with all that is said of it. RuleInfo explains the fields that it shares. It holds only on the releases
/// whose record lists it (Stack::checked_rules); on the others in its range, what it finds is reported as unchecked.
///
/// An example is flags that are added to a small valid config on 8 devices, or replace that config's own. It may start
/// with variables (`WORLD_SIZE=6` sets the device count, and `LOCAL_WORLD_SIZE` that of a node) and an entry script,
/// and end with `without` and flags to drop. `config.KEY=VALUE` at the start gives it a config.json to match.
struct Rule {
  std::string_view name;
  Severity severity = Severity::error;
  Moment moment = Moment::validate;
  /// The part of the job that meets the problem. The rule finds nothing in a job that leaves that part out.
  During during = During::startup;
  /// These three narrow it within the stacks that have the feature. Variants share a name, and no release.
  StackSet stacks = k_all_stacks;
  Release since;
  std::optional<Release> before;
  /// For an error it follows from `during`, unless it is given. One that starts with "the job" is the whole note.
  std::string_view when;
  /// A defect of the stock release that stops a config which is valid by its feature's own rules.
  bool is_stock_defect = false;
  std::string_view why;
  std::string_view upstream;
  /// Narrows a long function to its statements that have one of these names, which are separated by blanks.
  std::string_view upstream_names;
  std::string_view bad;
  std::string_view good;
  void (*check)(Context&) = nullptr;
};

class FlagList {
public:
  constexpr FlagList() = default;
  constexpr FlagList(std::initializer_list<Flag> flags) {
    for (const Flag flag : flags) {
      m_flags.at(m_size++) = flag;
    }
  }

  constexpr std::span<const Flag> flags() const { return {m_flags.data(), m_size}; }

private:
  std::array<Flag, 12> m_flags{};
  std::size_t m_size = 0;
};

/// A change that the stack makes to its own arguments, or something that the job needs of its machine.
struct Rewrite {
  Moment moment = Moment::validate;
  StackSet stacks = k_all_stacks;
  Release since;
  std::optional<Release> before;
  /// All that it may set. They become unknown if it reads an unknown value.
  FlagList sets;
  /// Shown to users after "X becomes Y because": "there is no tensor parallelism".
  std::string_view because;
  void (*apply)(Context&) = nullptr;
};

/// What a feature registers with MindSpeed's patch manager. It runs only if the feature is installed.
struct Patches {
  StackSet stacks = k_all_stacks;
  Release since;
  std::optional<Release> before;
  /// From pre_register_patches, which runs for all features before any register_patches.
  bool is_early = false;
  void (*apply)(Context&) = nullptr;
};

struct Step {
  enum class Type { rule, rewrite, early_patches, patches };

  constexpr Step(const Rule& rule)
      : type(Type::rule),
        moment(rule.moment),
        during(rule.during),
        stacks(rule.stacks),
        releases{rule.since, rule.before},
        run(rule.check),
        is_stock_defect(rule.is_stock_defect),
        upstream_names(rule.upstream_names),
        info{.name = rule.name,
             .severity = rule.severity,
             .phase = phase_of(rule.moment),
             .why = rule.why,
             .upstream = rule.upstream,
             .bad = rule.bad,
             .good = rule.good,
             .when = rule.when.empty() && rule.severity == Severity::error ? first_time_of(rule.during) : rule.when} {}
  constexpr Step(const Rewrite& rewrite)
      : type(Type::rewrite),
        moment(rewrite.moment),
        stacks(rewrite.stacks),
        releases{rewrite.since, rewrite.before},
        run(rewrite.apply),
        sets(rewrite.sets),
        info{.why = rewrite.because} {}
  constexpr Step(const Patches& patches)
      : type(patches.is_early ? Type::early_patches : Type::patches),
        moment(Moment::patch),
        stacks(patches.stacks),
        releases{patches.since, patches.before},
        run(patches.apply) {}

  constexpr bool is_for(const Stack& stack) const { return stack.is(stacks) && releases.contains(stack.versions); }

  Type type;
  Moment moment;
  During during = During::startup;
  StackSet stacks;
  ReleaseRange releases;
  void (*run)(Context&);
  bool is_stock_defect = false;
  std::string_view upstream_names;
  FlagList sets;
  RuleInfo info;
};

/// One of MindSpeed's features, or one topic of Megatron's own checks. stacks.cpp says which stack has it.
struct Feature {
  FeatureId id{};
  /// The group of its flags in the flag table, where that is not its name. `--with-feature` adds them.
  std::string_view flag_group;
  /// Its patches are installed if this holds, and the plan then lists it. Null for Megatron's topics. Rules and
  /// rewrites run either way, as upstream's validators do.
  bool (*is_installed)(Reader&) = nullptr;
  /// Those of its first file. steps_by_file() has the rest too.
  std::span<const Step> steps;

  std::string_view name() const { return name_of(id); }
};

/// Declaring one of these gives a row of features.inc its content.
class Registration {
public:
  explicit Registration(const Feature& feature) noexcept;
  Registration(PartId part, std::span<const Step> steps) noexcept;
};

/// By name.
std::span<const Feature> all_features();
const Feature& feature_of(FeatureId id);
/// The feature's own steps, and then those of each of its parts.
std::vector<std::span<const Step>> steps_by_file(const Feature& feature);

}  // namespace trainplan
