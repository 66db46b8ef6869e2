#include "check/standing.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "check/code/cited_code.hpp"
#include "check/nearness.hpp"

namespace trainplan {
namespace {

using StandingKind = Standing::Kind;

/// A rule that refuses a flag of long ago is no evidence against code that may be as old.
bool is_about_retired_flag(const Finding& finding) {
  return finding.step->info.name.ends_with("-retired");
}

/// A trainer that takes a size from its checkpoint is given -1 for it.
bool blames_stand_in(const Finding& finding, const Job& job) {
  return finding.flag && job.arguments.values[finding.flag->index] == Value(std::int64_t{-1});
}

Standing unchecked_for(std::string_view flag) {
  return {StandingKind::unchecked, fmt::format("a review of what {} does", flag)};
}

}  // namespace

Standing standing_of(const Finding& finding, const Job& job, const StackChoice& choice, const CheckOptions& options) {
  const std::vector<const Checkout*> checkouts = options.is_for_other_release ? std::vector<const Checkout*>()
                                                                              : choice.code->under(*choice.planned);
  // What the user states outweighs a checkout of another release.
  const bool is_other_release = std::ranges::any_of(checkouts, [&](const Checkout* checkout) {
    return choice.basis == StackChoice::Basis::version &&
           !layer_of(*choice.planned, checkout->package.project).is(checkout->lineage.releases);
  });
  const CitedCode cited = checkouts.empty() || is_other_release
                            ? CitedCode::unseen
                            : cited_code_of(finding.step->info.name, choice.possible, *choice.code, *options.library,
                                            *options.files);
  const bool differs = cited == CitedCode::changed || cited == CitedCode::gone;
  const std::string review = "a review of the checkout, whose code for it differs";
  if (finding.step->is_stock_defect && cited != CitedCode::unseen) {
    return differs ? Standing{StandingKind::unchecked, review} : Standing{StandingKind::confirmed};
  }
  if (const std::string_view flag = nearness::flag_allowing(finding, job); !flag.empty()) {
    return unchecked_for(flag);
  }
  const bool is_arithmetic = nearness::is_arithmetic(finding);
  const bool may_be_rewritten = job.is_own_trainer() && !choice.is_stated && !is_arithmetic;
  if (cited == CitedCode::same && !may_be_rewritten) {
    return {StandingKind::confirmed};
  }
  // In code of another age, a plain check has more likely moved than gone.
  const bool is_of_other_age = std::ranges::any_of(checkouts, [](const Checkout* checkout) {
    return checkout->lineage.is_out_of_range() || checkout->lineage.kind == Lineage::Kind::between;
  });
  if (cited == CitedCode::gone && !(is_arithmetic && is_of_other_age)) {
    return {StandingKind::unchecked, review};
  }
  if (const std::string_view flag = is_arithmetic ? "" : nearness::flag_near(finding, job); !flag.empty()) {
    return unchecked_for(flag);
  }
  const bool is_fork = std::ranges::any_of(checkouts, [](const Checkout* checkout) {
    return checkout->lineage.kind != Lineage::Kind::stock && checkout->lineage.kind != Lineage::Kind::unknown;
  });
  const bool is_trusted = choice.basis == StackChoice::Basis::version || choice.basis == StackChoice::Basis::name;
  if (!differs && (is_trusted || !(is_fork || job.has_unread_code || may_be_rewritten))) {
    return {};
  }
  const std::string needs = differs ? review : "--source DIR for each checkout that the job runs";
  if (is_about_retired_flag(finding) || (may_be_rewritten && blames_stand_in(finding, job))) {
    return {StandingKind::unchecked, needs};
  }
  return {may_be_rewritten ? StandingKind::soft : StandingKind::doubtful, needs};
}

}  // namespace trainplan
