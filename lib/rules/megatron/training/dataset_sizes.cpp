// With --check-paths: whether training, validation and test each get enough of the data.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "job/rampup.hpp"
#include "job/training_data.hpp"

namespace trainplan::features::dataset_sizes {
namespace {

using stored::shown_path;
using training_data::Dataset;
using training_data::Part;
using training_data::Slice;
using training_data::Source;

constexpr std::string_view k_builder =
  "Megatron-LM:megatron/core/datasets/blended_megatron_dataset_builder.py:_build_blended_dataset_splits";

/// The sources whose sample indices this job builds.
std::vector<Source> text_sources(Reader& c) {
  if (!c.checks_paths() || !training_data::reads_texts(c) || c.on(flag::dataloader_fast_cache_load) ||
      c.on(flag::dataloader_defer_npy_index_mmap)) {
    return {};
  }
  std::vector<Source> sources = training_data::sources_of(c);
  if (!sources.empty() && sources.front().is_divided) {
    // So that the rule counts as unchecked if the shares are not known.
    c.value(flag::split);
  }
  return sources;
}

/// Full validation takes whatever there is, with a sampler of its own.
bool is_sized(Reader& c, Part part) {
  return part != training_data::validation || !c.on(flag::full_validation);
}

/// A sequence needs one more token, as the label of its last one.
Int sequences_in(Reader& c, std::int64_t tokens) {
  return tokens == 0 ? 0 : (tokens - 1) / c[flag::seq_length];
}

/// Reports the first slice of each source for which `is_too_small` holds.
void report_small_slices(Context& c, const auto& is_too_small, std::string_view outcome) {
  const auto check = [&](const Source& source, const Dataset& dataset, Part part) {
    const std::optional<Slice>& slice = dataset.slices[part];
    if (!slice || !slice->tokens || !is_sized(c, part) || !is_too_small(source, part, *slice->tokens)) {
      return false;
    }
    const std::string share = slice->documents == 0 ? "none" : std::to_string(slice->documents);
    const std::string tokens = slice->documents == 0 ? "" : ", with " + counted(*slice->tokens, "token");
    Finding& finding = c.report(source.is_divided && c.is_given(flag::split) ? Flag(flag::split) : source.flag,
                                "the {} set gets {} of the {} in {}{}", name_of(part), share,
                                counted(dataset.index.documents, "document"), shown_path(dataset.prefix), tokens);
    finding.note(std::string(outcome));
    if (source.is_divided) {
      finding.also(flag::split)
        .help(fmt::format("give that set a larger share in --split{}",
                          part == training_data::training ? "" : ", or a share of 0"));
    }
    return true;
  };
  for (const Source& source : text_sources(c)) {
    for (const Dataset& dataset : *source.datasets) {
      if (std::ranges::any_of(training_data::k_parts, [&](Part part) { return check(source, dataset, part); })) {
        break;
      }
    }
  }
}

void check_empty_parts(Context& c) {
  report_small_slices(
    c, [](const Source& source, Part, std::int64_t tokens) { return tokens == 0 && !source.is_unweighted_blend(); },
    "the stack adds up empty epochs for ever, even for a set that it will never read");
}

void check_short_parts(Context& c) {
  const auto is_refused = [&](const Source& source, Part part, std::int64_t tokens) {
    // A set of which no sample is asked is not repeated. MindSpeed-LLM makes no loader for it.
    const bool is_one_epoch = source.is_unweighted_blend() ||
                              (tokens > 0 && source.datasets->size() == 1 && part != training_data::training &&
                               !c.is_stack(k_llm) && c[flag::eval_iters] == 0);
    return is_one_epoch && sequences_in(c, tokens) == 0;
  };
  report_small_slices(c, is_refused, "one sample takes a token more than --seq-length");
}

/// The samples that the run is sure to take from a part.
Int samples_taken(Reader& c, Part part) {
  if (part == training_data::training) {
    // The last step that --train-samples pays for only in part is not taken.
    const Int batch = rampup::final_batch(c);
    const Int samples = training_data::training_samples(c);
    const bool is_steady = !rampup::ramps_up(c) && !rampup::follows_schedule(c);
    return !runs(c, During::training) ? 0 : is_steady ? samples / batch * batch : samples - batch;
  }
  const Int each = c[flag::eval_iters] * c.value_or(flag::eval_global_batch_size, c[flag::global_batch_size]);
  if (part == training_data::test || each == 0 || !runs(c, During::training) || !c.on(flag::train_iters) ||
      !c.on(flag::eval_interval) || c.has(flag::start_eval_at_iter)) {
    return each;
  }
  return (c[flag::train_iters] / c[flag::eval_interval] + 1) * each;
}

/// Empty unless each dataset is known to give at least one.
std::optional<Int> samples_held(Reader& c, const Source& source, Part part) {
  Int samples = 0;
  for (const Dataset& dataset : *source.datasets) {
    const std::optional<Slice>& slice = dataset.slices[part];
    if (!slice || !slice->tokens || sequences_in(c, *slice->tokens) == 0) {
      return std::nullopt;
    }
    samples += sequences_in(c, *slice->tokens);
  }
  return samples;
}

void check_unweighted_blends(Context& c) {
  for (const Source& source : text_sources(c)) {
    if (!source.is_unweighted_blend() || c.is_one_of(flag::dataloader_type, {"cyclic", "external"}) ||
        c.on(flag::decrease_batch_size_if_needed) || c.on(flag::exit_interval)) {
      continue;
    }
    for (const Part part : training_data::k_parts) {
      const std::optional<Int> held = is_sized(c, part) ? samples_held(c, source, part) : std::nullopt;
      if (held && *held < samples_taken(c, part)) {
        c.report(source.flag, "the run takes {} {} samples, but a blend without weights ends after its {}",
                 samples_taken(c, part), name_of(part), *held)
          .help("write a weight before each prefix, so that the datasets are repeated");
        break;
      }
    }
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "split-leaves-set-empty",
    .moment = Moment::train,
    .during = During::datasets,
    .when = "the job hangs when the datasets are built",
    .why = "Each dataset is divided by whole documents, so a small share of a small dataset rounds to none. The stack "
           "then counts for ever how many epochs fill a sample. This is checked only with --check-paths.",
    .upstream = "Megatron-LM:megatron/core/datasets/gpt_dataset.py:GPTDataset._get_num_epochs",
    .bad = "--data-path corpus --split 999,1,0 without --mock-data",
    .good = "--data-path corpus --split 90,10,0 --eval-iters 1 without --mock-data",
    .check = check_empty_parts,
  },
  Rule{
    .name = "split-leaves-no-sample",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "A dataset is gone through only once in a blend without weights, and for evaluation with --eval-iters 0. It "
           "must then fill a sample, or the blend or the sampler refuses it. This is checked only with --check-paths.",
    .upstream = k_builder,
    .bad = "--data-path corpus large-ids --split 99,1,0 --vocab-size 152000 without --mock-data",
    .good = "--data-path 1 corpus 1 large-ids --split 99,1,0 --vocab-size 152000 --eval-iters 1 without --mock-data",
    .check = check_short_parts,
  },
  Rule{
    .name = "blend-runs-out",
    .moment = Moment::train,
    .during = During::datasets,
    .when = "when the last sample has been taken",
    .why = "One dataset, or a blend with weights, is repeated as often as the run needs. A blend without weights holds "
           "each sample once, and then ends the job with StopIteration. This is checked only with --check-paths.",
    .upstream = k_builder,
    .bad = "--data-path corpus corpus --split 100,0,0 without --mock-data",
    .good = "--data-path 1 corpus 1 corpus --split 100,0,0 without --mock-data",
    .check = check_unweighted_blends,
  },
};

const Registration k_registration(part::dataset_sizes, k_steps);

}  // namespace
}  // namespace trainplan::features::dataset_sizes
