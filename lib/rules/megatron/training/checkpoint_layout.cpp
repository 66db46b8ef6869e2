// With --check-paths: whether the checkpoint can be loaded under this job's parallel sizes.

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "base/dependencies.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "rules/megatron/training/loaded_checkpoint.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::checkpoint_layout {
namespace {

using loaded_checkpoint::k_load;
using loaded_checkpoint::k_when_loaded;
using loaded_checkpoint::LoadedCheckpoint;
using stored::RankFolder;
using stored::shown_path;
using Format = stored::CheckpointFolder::Format;
using Ranks = std::vector<std::int64_t>;

constexpr IntFlag k_tp = flag::tensor_model_parallel_size;
constexpr IntFlag k_pp = flag::pipeline_model_parallel_size;
constexpr IntFlag k_ep = flag::expert_model_parallel_size;

std::optional<LoadedCheckpoint> checkpoint_in(Reader& c, Format format) {
  std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  const bool has_own_sizes = found && found->is(format) &&
                             !(c.on(flag::use_checkpoint_args) && c.on(flag::use_mp_args_from_checkpoint_args)) &&
                             !c.on(flag::encoder_pipeline_model_parallel_size);
  return has_own_sizes ? found : std::nullopt;
}

/// The sizes whose ranks name this job's folders.
std::vector<IntFlag> naming_sizes(Reader& c) {
  std::vector<IntFlag> sizes{k_tp};
  for (const IntFlag size : {k_pp, k_ep}) {
    if (c[size] > 1) {
      sizes.push_back(size);
    }
  }
  return sizes;
}

/// Tensor and expert ranks are counted over the same devices, so with expert TP below TP only some pairs of them occur.
std::set<Ranks> folders_needed(Reader& c) {
  const Int expert_tp = c[k_ep] > 1 ? c.value_or(flag::expert_tensor_parallel_size, c[k_tp]) : 1;
  const Int experts = expert_tp * c[k_ep];
  if (std::min({c[k_tp], c[k_pp], c[k_ep], expert_tp}) < 1 ||
      std::max(c[k_tp], experts) * c[k_pp] > limits::k_world_size) {
    throw Undecided::from_bad_value("valid parallel sizes");
  }
  const Int period = std::min(Int(std::lcm(c[k_tp].value(), experts.value())), limits::k_world_size / c[k_pp]);
  std::set<Ranks> needed;
  for (Int stage = 0; stage < c[k_pp]; ++stage) {
    for (Int device = 0; device < period; ++device) {
      Ranks ranks{(device % c[k_tp]).value()};
      if (c[k_pp] > 1) {
        ranks.push_back(stage.value());
      }
      if (c[k_ep] > 1) {
        ranks.push_back((device / expert_tp % c[k_ep]).value());
      }
      needed.insert(std::move(ranks));
    }
  }
  return needed;
}

/// The job's folders against those on disk.
struct Comparison {
  /// One more than the highest rank on disk, for each place in a name.
  Ranks saved_sizes;
  /// The first that the job opens and cannot use, with the reason if it is there.
  std::string lacking;
  std::string fault;
  /// The sizes of which the checkpoint has more ranks.
  std::vector<IntFlag> exceeded;
  bool has_same_sizes = false;
};

Comparison compare(Reader& c, const std::vector<RankFolder>& all) {
  const std::vector<IntFlag> sizes = naming_sizes(c);
  const std::set<Ranks> needed = folders_needed(c);
  // A folder can keep the names of several layouts, if it was converted into more than once.
  const bool has_form = std::ranges::any_of(all, [&](const RankFolder& it) { return it.ranks.size() == sizes.size(); });
  Comparison result{.saved_sizes = Ranks(has_form ? sizes.size() : all.front().ranks.size())};
  std::set<Ranks> absent = needed;
  std::uint64_t smallest_needed = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t smallest_spare = smallest_needed;
  for (const RankFolder& folder : all) {
    if (folder.ranks.size() != result.saved_sizes.size()) {
      continue;
    }
    for (std::size_t place = 0; place < folder.ranks.size(); ++place) {
      result.saved_sizes[place] = std::max(result.saved_sizes[place], folder.ranks[place] + 1);
    }
    if (folder.weight_bytes) {
      const bool is_needed = absent.erase(folder.ranks) > 0;
      std::uint64_t& smallest = is_needed ? smallest_needed : smallest_spare;
      smallest = std::min(smallest, *folder.weight_bytes);
      if (is_needed && !folder.fault.empty() && result.fault.empty()) {
        result.lacking = folder.name;
        result.fault = folder.fault;
      }
    }
  }
  // Without shared storage, each node keeps only the folders of its own ranks.
  if (!absent.empty() && !(c.on(flag::no_shared_storage) && absent.size() < needed.size())) {
    result.lacking = stored::rank_folder_name(*absent.begin());
    result.fault.clear();
  }
  result.has_same_sizes = has_form;
  for (std::size_t place = 0; has_form && place < sizes.size(); ++place) {
    result.has_same_sizes &= c[sizes[place]] == result.saved_sizes[place];
    if (c[sizes[place]] < result.saved_sizes[place]) {
      result.exceeded.push_back(sizes[place]);
    }
  }
  // Shards of one checkpoint are of a size. Smaller ones may be left from a conversion to more ranks.
  if (result.lacking.empty() && !result.exceeded.empty() && smallest_spare < smallest_needed / 4 * 3) {
    throw Undecided{"a checkpoint whose mp_rank_* folders are all from one conversion"};
  }
  return result;
}

/// Whether weights that the checkpoint lacks keep their random values, instead of stopping the job.
bool loads_loosely(Reader& c, const LoadedCheckpoint& found) {
  const bool compares_sizes = found.flag == flag::load && !c.on(flag::finetune) && !c.on(flag::use_dist_ckpt);
  const bool is_loose = c.is_since(release::megatron(0, 13)) || c.on(flag::load_checkpoint_loosely) ||
                        c.on(flag::lora_target_modules) || c.on(flag::retro_add_retriever) || !c.trains();
  return is_loose && !compares_sizes;
}

/// A tensor of another shape stops even a loose load.
bool is_partly_loaded(Reader& c, const LoadedCheckpoint& found, const Comparison& result) {
  return result.lacking.empty() && !result.exceeded.empty() && result.exceeded.front() != k_tp &&
         loads_loosely(c, found);
}

using Sizes = std::vector<std::pair<IntFlag, Int>>;

/// Empty if the second place of the names may be either a pipeline or an expert rank.
Sizes sizes_saved(Reader& c, const Ranks& saved) {
  if (saved.size() != 2) {
    return {{k_tp, saved[0]}, {k_pp, saved.size() == 3 ? saved[1] : 1}, {k_ep, saved.size() == 3 ? saved[2] : 1}};
  }
  if (c.on(flag::num_experts) && (c[k_pp] > 1) == (c[k_ep] > 1)) {
    return {};
  }
  return {{k_tp, saved[0]}, {k_pp, c[k_ep] > 1 ? 1 : saved[1]}, {k_ep, c[k_ep] > 1 ? saved[1] : 1}};
}

std::string_view short_name(IntFlag size) {
  return size == k_tp ? "TP" : size == k_pp ? "PP" : "EP";
}

/// Names the sizes that differ, and offers to take over the checkpoint's.
Finding& report_sizes(Context& c, const LoadedCheckpoint& found, const Sizes& saved) {
  std::vector<std::string> theirs;
  std::vector<std::string> ours;
  std::vector<Edit> edits;
  for (const auto& [size, value] : saved) {
    if (c[size] != value) {
      theirs.push_back(fmt::format("{} {}", short_name(size), value));
      ours.push_back(fmt::format("{} {}", short_name(size), c[size]));
      edits.emplace_back(size, value);
    }
  }
  const auto given = std::ranges::find_if(edits, [&](const Edit& edit) { return c.is_given(edit.flag); });
  Finding& finding = c.report(given == edits.end() ? Flag(found.flag) : given->flag,
                              "{} was saved with {}, but the job has {}", shown_path(found.path),
                              join_prose(theirs, "and"), join_prose(ours, "and"));
  for (const Edit& edit : edits) {
    finding.also(edit.flag).missing(edit.flag);
  }
  return finding.fix(std::move(edits));
}

Finding& report_layout(Context& c, const LoadedCheckpoint& found, const Ranks& saved_sizes) {
  const Sizes saved = sizes_saved(c, saved_sizes);
  Finding& finding = std::ranges::any_of(saved, [&](const auto& size) { return c[size.first] != size.second; })
                       ? report_sizes(c, found, saved)
                       : c.report(
                            found.flag,
                            "{} was saved with TP {} and either PP or EP {}, but the job has TP {}, PP {} and EP {}",
                            shown_path(found.path), saved_sizes.front(), saved_sizes.back(), c[k_tp], c[k_pp], c[k_ep])
                           .missing(k_pp)
                           .missing(k_ep);
  return finding.help("convert the checkpoint to this layout, or use the sizes that it has");
}

void check_rank_folders(Context& c) {
  const std::optional<LoadedCheckpoint> found = checkpoint_in(c, Format::torch);
  if (!found) {
    return;
  }
  const Comparison result = compare(c, found->folder->rank_folders);
  const std::string file = fmt::format("{}/{}", result.lacking, stored::k_weights_name);
  if (!result.fault.empty()) {
    c.report(found->flag, "{} cannot be loaded: {}", shown_path(found->path + "/" + file), result.fault);
  } else if (result.has_same_sizes && !result.lacking.empty()) {
    Finding& finding = c.report(found->flag, "there is no {} in {}", file, shown_path(found->path));
    if (c[k_tp] > 1 && c[k_ep] > 1) {
      finding.note("the expert TP decides which pairs of a tensor and an expert rank have a folder");
    }
  } else if (!result.lacking.empty()) {
    report_layout(c, *found, result.saved_sizes).note("a rank looks for " + file);
  } else if (!result.exceeded.empty() && !is_partly_loaded(c, *found, result)) {
    report_layout(c, *found, result.saved_sizes).note("each rank would get only a part of its weights");
  }
}

void check_loose_load(Context& c) {
  const std::optional<LoadedCheckpoint> found = checkpoint_in(c, Format::torch);
  if (!found) {
    return;
  }
  if (const Comparison result = compare(c, found->folder->rank_folders); is_partly_loaded(c, *found, result)) {
    report_layout(c, *found, result.saved_sizes)
      .note("the weights of the other ranks are never read, and their layers or experts start from random values");
  }
}

void check_resharding(Context& c) {
  const std::optional<LoadedCheckpoint> found = checkpoint_in(c, Format::distributed);
  if (!found || !found->resumes || !c.is(flag::ckpt_format, "torch_dist")) {
    return;
  }
  const auto names = remembered(stored::read_shard_names, c.files(), found->path);
  if (names->tensor_size == 0 || (c[k_tp] == names->tensor_size && c[k_pp] == names->pipeline_size)) {
    return;
  }
  std::vector<std::string> states;
  std::vector<std::string> remedies;
  if (names->has_optimizer_by_rank && c.on(flag::use_distributed_optimizer) && !c.on(flag::no_load_optim)) {
    states.emplace_back("optimizer's state");
    remedies.emplace_back("--no-load-optim");
  }
  if (!c.is_since(release::megatron(0, 14)) && !c.on(flag::no_load_rng)) {
    states.emplace_back("random state");
    remedies.emplace_back("--no-load-rng");
  }
  if (!states.empty()) {
    report_sizes(c, *found, {{k_tp, names->tensor_size}, {k_pp, names->pipeline_size}})
      .missing(flag::finetune)
      .note(fmt::format("its weights can be cut anew, but not its {}; {} would leave that out",
                        join_prose(states, "or"), join_prose(remedies, "and")));
  }
}

constexpr Rule k_partly_loaded{
  .name = "checkpoint-partly-loaded",
  .severity = Severity::warning,
  .moment = Moment::tokenizer,
  .stacks = k_llm,
  .before = release::megatron(0, 13),
  .why =
    "With fewer pipeline or expert ranks than the checkpoint has, each rank still finds a file of its name. "
    "Megatron-LM from 0.13, and MindSpeed-LLM with --load-checkpoint-loosely or LoRA, then go on without the "
    "weights that it lacks. This is checked only with --check-paths.",
  .upstream = k_load,
  .upstream_names = "strict",
  .bad = "--load four-stages --finetune --pipeline-model-parallel-size 2 --load-checkpoint-loosely",
  .good = "--load four-stages --finetune --pipeline-model-parallel-size 4",
  .check = check_loose_load,
};

constexpr Rule k_state_bound{
  .name = "checkpoint-state-bound-to-layout",
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_megatron | k_mindspeed,
  .when = k_when_loaded,
  .why =
    "A distributed checkpoint's weights load under any sizes. From Megatron-LM 0.15 the distributed optimizer's "
    "state does only if it was saved with --dist-ckpt-optim-fully-reshardable, and before 0.14 another TP or PP "
    "needs --no-load-rng. This is checked only with --check-paths.",
  .upstream = k_load,
  .upstream_names = "ckpt_tp_pp",
  .bad = "--load distributed --use-distributed-optimizer --ckpt-format torch_dist",
  .good = "--load distributed --use-distributed-optimizer --ckpt-format torch_dist --tensor-model-parallel-size 2",
  .check = check_resharding,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "checkpoint-layout-differs",
    .moment = Moment::tokenizer,
    .when = k_when_loaded,
    .why = "A checkpoint in the torch format has one file for each tensor, pipeline and expert rank, and loads only "
           "under the sizes that wrote it. A rank that cannot read its file exits with status 0. This is checked only "
           "with --check-paths.",
    .upstream = "Megatron-LM:megatron/training/checkpointing.py:get_checkpoint_name",
    .bad = "--load one-rank --finetune --pipeline-model-parallel-size 2",
    .good = "--load four-stages --finetune --pipeline-model-parallel-size 4",
    .check = check_rank_folders,
  },
  k_partly_loaded,
  variant_of(k_partly_loaded, {.since = release::megatron(0, 13),
                               .bad = "--load four-stages --finetune --pipeline-model-parallel-size 2"}),
  k_state_bound,
  variant_of(k_state_bound, {.stacks = k_llm, .since = release::llm(26, 1)}),
};

const Registration k_registration(part::checkpoint_layout, k_steps);

}  // namespace
}  // namespace trainplan::features::checkpoint_layout
