#include "check/nearness.hpp"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "engine/feature.hpp"
#include "flags/keys.hpp"

namespace trainplan::nearness {
namespace {

using Words = std::set<std::string>;

constexpr std::string_view k_empty_words =
  "use enable disable no with without is in on for of to and num n size type mode model parallel path dir file name "
  "interval log max min";
constexpr std::string_view k_words_of_sharing =
  "layout partition split list map assignment distribution placement custom first last per pad padding replicate "
  "repeat "
  "dynamic balance noop empty";
/// These lift any demand that sizes be even, or with an axis only those about it.
constexpr std::string_view k_words_of_unevenness = "uneven unaligned hetero heter heterogeneous";
constexpr std::string_view k_axes = "pipeline tensor context expert data";

constexpr std::pair<std::string_view, std::string_view> k_synonyms[] = {
  {"pp", "pipeline"}, {"vpp", "pipeline"},   {"stage", "pipeline"},  {"stages", "pipeline"}, {"tp", "tensor"},
  {"cp", "context"},  {"ep", "expert"},      {"experts", "expert"},  {"moe", "expert"},      {"layers", "layer"},
  {"heads", "head"},  {"attn", "attention"}, {"ckpt", "checkpoint"}, {"dataset", "data"},
};

void add_words(std::string_view spelling, Words& words) {
  const std::string tidy = spelling_for_key(spelling);
  for (const std::string_view word : split(tidy, '-')) {
    const auto* synonym = std::ranges::find(k_synonyms, word, &std::pair<std::string_view, std::string_view>::first);
    if (!word.empty() && !is_one_of(word, k_empty_words)) {
      words.emplace(synonym == std::end(k_synonyms) ? word : synonym->second);
    }
  }
}

Words subject_of(const Finding& finding, const Job& job) {
  Words words;
  std::vector<Flag> flags = finding.named;
  flags.insert(flags.end(), finding.absent_flags.begin(), finding.absent_flags.end());
  if (finding.flag) {
    flags.push_back(*finding.flag);
  }
  for (const Flag flag : flags) {
    add_words(job.setup->flags().spelling_of(flag), words);
  }
  add_words(finding.step->info.name, words);
  return words;
}

template <typename Test>
std::string_view first_foreign_flag(const Finding& finding, const Job& job, const Test& passes) {
  const Words subject = job.foreign_flags.empty() ? Words() : subject_of(finding, job);
  for (const std::string& spelling : job.foreign_flags) {
    Words words;
    add_words(spelling, words);
    if (passes(words, std::ranges::any_of(words, [&](const std::string& word) { return subject.contains(word); }))) {
      return spelling;
    }
  }
  return {};
}

}  // namespace

bool is_arithmetic(const Finding& finding) {
  return contains(finding.step->info.name, "-not-divisible") ||
         std::ranges::any_of(finding.candidates, [](const Finding::Candidate& candidate) {
           return candidate.search == Finding::Candidate::Search::multiples ||
                  candidate.search == Finding::Candidate::Search::divisors;
         });
}

std::string_view flag_near(const Finding& finding, const Job& job) {
  return first_foreign_flag(finding, job, [](const Words& /*words*/, bool shares_word) { return shares_word; });
}

std::string_view flag_allowing(const Finding& finding, const Job& job) {
  return first_foreign_flag(finding, job, [&](const Words& words, bool shares_word) {
    const auto has_any = [&](std::string_view list) {
      return std::ranges::any_of(words, [&](const std::string& word) { return is_one_of(word, list); });
    };
    return (shares_word && has_any(k_words_of_sharing)) ||
           (is_arithmetic(finding) && has_any(k_words_of_unevenness) && (shares_word || !has_any(k_axes)));
  });
}

}  // namespace trainplan::nearness
