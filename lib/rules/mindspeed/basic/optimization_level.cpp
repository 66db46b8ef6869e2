// --optimization-level: the features that a job asks for and does not get.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "engine/resolution.hpp"

namespace trainplan::features::optimization_level {
namespace {

constexpr int k_full_level = 2;

/// These do not merely stay off: the job fails, and their own rules say so.
constexpr FeatureId k_features_that_fail[] = {
  feature::context_parallel,
  feature::ulysses_context_parallel,
  feature::adaptive_context_parallel,
  feature::mamba_context_parallel,
  feature::tp_2d,
  feature::tokenizer_options,
};

/// The flag that asks for each feature which only the full level would install.
std::vector<Flag> flags_without_effect(Context& c) {
  const Resolution& actual = c.resolution();
  Resolution full{.job = actual.job, .edits = actual.edits, .values = actual.values};
  full.values[flag::optimization_level.index] = k_full_level;

  std::vector<Flag> flags;
  for (const Feature* feature : actual.job->setup->features()) {
    Reader reader(full);
    if (feature->is_installed == nullptr || !decided([&] { return feature->is_installed(reader); }).value_or(false)) {
      continue;
    }
    full.installed.push_back(feature->id);
    if (std::ranges::count(actual.installed, feature->id) > 0 ||
        std::ranges::count(k_features_that_fail, feature->id) > 0) {
      continue;
    }
    const auto request = std::ranges::find_if(reader.reads(), [&](Flag read) {
      return read != flag::optimization_level && c.is_given(read) &&
             actual.values[read.index] != actual.job->setup->flags().defaults()[read.index];
    });
    if (request != reader.reads().end() && std::ranges::count(flags, *request) == 0) {
      flags.push_back(*request);
    }
  }
  return flags;
}

void check_features_are_installed(Context& c) {
  if (c[flag::optimization_level] >= k_full_level) {
    return;
  }
  const std::vector<Flag> flags = flags_without_effect(c);
  if (flags.empty()) {
    return;
  }
  std::vector<std::string> spellings;
  spellings.reserve(flags.size());
  for (const Flag flag : flags) {
    spellings.emplace_back(c.spelling(flag));
  }
  Finding& finding = c.report(flag::optimization_level, "{} switches off {}", c.shown(flag::optimization_level),
                              join_prose(spellings, "and"));
  finding.note("the job prints these flags as set, but installs their code at level 2 only")
    .fix(flag::optimization_level, k_full_level);
  for (const Flag flag : flags) {
    finding.also(flag);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "feature-off-at-optimization-level",
    .severity = Severity::warning,
    .moment = Moment::patch,
    .why = "A feature's flags are validated at every level, but most features install their patches at level 2 only. "
           "Below it the job starts without them and says nothing.",
    .upstream = "MindSpeed:mindspeed/features_manager/feature.py:is_need_apply",
    .bad = "--use-flash-attn --optimization-level 1",
    .good = "--use-flash-attn --optimization-level 2",
    .check = check_features_are_installed,
  },
};

const Registration k_registration(part::optimization_level, k_steps);

}  // namespace
}  // namespace trainplan::features::optimization_level
