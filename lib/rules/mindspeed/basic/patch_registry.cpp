// MindSpeed's patch manager: wrappers stack, but a target takes only one replacement.

#include <algorithm>
#include <bitset>

#include "engine/context.hpp"
#include "engine/resolution.hpp"

namespace trainplan::features::patch_registry {
namespace {

using FeaturePair = std::pair<FeatureId, FeatureId>;

/// Pairs that a validator always rejects as well, each in alphabetical order. The validator's rule gives the better
/// reason, so the collision is left to it.
constexpr FeaturePair k_declared_incompatible[] = {
  {feature::ascend_coc, feature::ascend_mc2},       {feature::ascend_coc, feature::unaligned_linear},
  {feature::ascend_mc2, feature::unaligned_linear}, {feature::compress_dense, feature::recompute_activation_function},
  {feature::tp_2d, feature::unaligned_linear},
};

/// The flags that the user wrote and that led to the patch, the feature's own switch first.
std::vector<Flag> causes_of(const Context& c, const Patch& patch) {
  std::vector<Flag> flags = c.resolution().patch_causes[patch.cause];
  std::erase_if(flags, [&](Flag cause) { return cause == flag::optimization_level || !c.is_given(cause); });
  return flags;
}

std::string described(Context& c, const Patch& patch, const std::vector<Flag>& causes) {
  const std::string_view name = name_of(patch.feature);
  return causes.empty() ? std::string(name) : fmt::format("{} ({})", name, c.shown(causes.front()));
}

void report_collision(Context& c, const Patch& first, const Patch& second) {
  const std::vector<Flag> first_causes = causes_of(c, first);
  const std::vector<Flag> second_causes = causes_of(c, second);
  std::vector<Flag> causes = second_causes;
  // Both features' switches come before the flags that only narrow their conditions.
  causes.insert(causes.begin() + (causes.empty() ? 0 : 1), first_causes.begin(), first_causes.end());
  const std::string earlier = described(c, first, first_causes);
  const std::string later = described(c, second, second_causes);

  Finding& finding = c.report(causes.empty() ? Flag(flag::optimization_level) : causes.front(),
                              "features {} and {} both replace {}", earlier, later, second.target);
  finding.reads.clear();
  finding.note(fmt::format("one installs {} and the other {}", first.replacement, second.replacement));
  for (const Flag cause : causes) {
    finding.also(cause).fix_by_removing(cause);
  }
}

void check_replacements(Context& c) {
  std::vector<const Patch*> replacements;
  // Spares nearly every target the search.
  std::bitset<4096> hashes_seen;
  std::vector<FeaturePair> settled(std::begin(k_declared_incompatible), std::end(k_declared_incompatible));
  for (const Patch& patch : c.resolution().patches) {
    if (patch.is_wrapper()) {
      continue;
    }
    auto seen = hashes_seen[std::hash<std::string_view>()(patch.target) % hashes_seen.size()];
    const auto earlier = seen ? std::ranges::find(replacements, patch.target, &Patch::target) : replacements.end();
    seen = true;
    if (earlier == replacements.end()) {
      replacements.push_back(&patch);
    } else if (patch.is_forced) {
      *earlier = &patch;
    } else if (const FeaturePair pair = std::minmax((*earlier)->feature, patch.feature);
               std::ranges::count(settled, pair) == 0) {
      settled.push_back(pair);
      report_collision(c, **earlier, patch);
    }
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "patch-collision",
    .moment = Moment::patch,
    .why = "Features work by replacing functions and classes of Megatron. Wrappers of one target stack, but a second "
           "replacement would discard the first, so the patch manager stops the job while it is still importing.",
    .upstream = "MindSpeed:mindspeed/patch_utils.py:Patch.set_patch_func",
    .bad = "--use-distributed-optimizer --swap-optimizer --virtual-optimizer all",
    .good = "--use-distributed-optimizer --swap-optimizer",
    .check = check_replacements,
  },
};

const Registration k_registration({.id = feature::patch_registry, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::patch_registry
