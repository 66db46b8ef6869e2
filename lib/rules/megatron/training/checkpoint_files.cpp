// With --check-paths: whether the checkpoint to load is whole, and in a format that the job can read.

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "rules/megatron/training/loaded_checkpoint.hpp"

namespace trainplan::features::checkpoint_files {
namespace {

using loaded_checkpoint::k_load;
using loaded_checkpoint::k_load_base;
using loaded_checkpoint::k_when_loaded;
using loaded_checkpoint::LoadedCheckpoint;
using stored::shown_path;
using Format = stored::CheckpointFolder::Format;

void check_tracker(Context& c) {
  const std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  if (!found || found->folder) {
    return;
  }
  const stored::Tracker& tracker = found->tracker;
  const std::string file = shown_path(fmt::format("{}/{}", c[found->flag], stored::k_tracker_name));
  if (tracker.iteration) {
    c.report(found->flag, "{} names iteration {}, which this release cannot load", file, *tracker.iteration)
      .help("rename the iteration's folder to 'release', and write that word into the file");
  } else if (!tracker.fault.empty()) {
    c.report(found->flag, "{} {}", file, tracker.fault)
      .note("the job exits with status 0, as if it had finished")
      .help("write the number of the iteration, or the word 'release', and nothing else");
  } else {
    throw Undecided{"permission to read " + file};
  }
}

/// The last folder beside the tracker that could be loaded in place of the one that it names.
std::string latest_folder(const Files& files, const std::string& parent) {
  std::string latest;
  try {
    for (const FolderEntry& entry : files.list(parent)) {
      if (entry.name.starts_with("iter_") || entry.name == "release") {
        latest = std::max(latest, entry.name);
      }
    }
  } catch (const Error&) {
    return "";
  }
  return latest;
}

void check_iteration_folder(Context& c) {
  const std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  if (!found || !found->is(Format::absent)) {
    return;
  }
  const bool is_chosen = c.on(flag::ckpt_step) && !found->tracker.is_release;
  Finding& finding = c.report(
    is_chosen ? Flag(flag::ckpt_step) : Flag(found->flag), "{} names {}, which does not exist",
    is_chosen ? c.spelling(flag::ckpt_step) : stored::k_tracker_name, shown_path(found->path));
  if (const std::string latest = latest_folder(c.files(), std::string(c[found->flag])); !latest.empty()) {
    finding.help(fmt::format("the last checkpoint there is {}", abridged(latest)));
  }
}

/// What a distributed checkpoint lacks, as a clause.
std::string lack_in(Reader& c, const stored::DistributedCheckpoint& found) {
  if (!found.fault.empty()) {
    return "its metadata.json cannot be used: " + found.fault;
  }
  if (found.backend != "torch_dist") {
    return "";
  }
  if (!found.has_index && !found.has_shards) {
    // Saving writes metadata.json last, so this is a copy of the small files for a look from another machine.
    throw Undecided{"the checkpoint's .metadata and .distcp files"};
  }
  if (!found.has_index) {
    return "it has no .metadata, which a copy by `cp *` leaves behind";
  }
  if (!found.has_shards) {
    return "it has no .distcp file";
  }
  return found.has_common_state || c.is_since(release::megatron(0, 19))
           ? ""
           : "it has no common.pt, which only Megatron-LM 0.19 and later do without";
}

void check_completeness(Context& c) {
  const std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  if (!found || !found->folder) {
    return;
  }
  std::string lack;
  if (found->is(Format::unseen)) {
    throw Undecided{"permission to read " + shown_path(found->path)};
  }
  if (found->is(Format::unknown)) {
    lack = "it has neither mp_rank_* folders nor metadata.json";
  } else if (found->is(Format::distributed)) {
    lack = lack_in(c, found->folder->distributed);
  }
  if (!lack.empty()) {
    c.report(found->flag, "the checkpoint in {} cannot be loaded: {}", shown_path(found->path), lack);
  }
}

/// Why the release cannot read a distributed checkpoint that is whole.
std::string obstacle_to(Reader& c, const stored::DistributedCheckpoint& found) {
  const bool is_read = found.backend == "torch_dist" ||
                       (found.backend == "zarr" && !c.is_since(release::megatron(0, 16)));
  // Later releases take every checkpoint for torch_dist, whatever it says.
  const bool is_trusted = c.is_since(release::megatron(0, 17));
  if (!is_read && !(is_trusted && found.has_index)) {
    return fmt::format("the back end '{}'", abridged(found.backend));
  }
  if (found.version != "1" && !is_trusted) {
    return fmt::format("version {} of its back end", abridged(found.version));
  }
  if (!found.unknown_key.empty() && !c.is_since(release::megatron(0, 19))) {
    return fmt::format("the key '{}'", abridged(found.unknown_key));
  }
  return "";
}

void check_format(Context& c) {
  const std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  if (!found) {
    return;
  }
  if (found->is(Format::torch_dcp) && c.is_one_of(flag::ckpt_format, {"torch", "torch_dist"}) &&
      !c.on(flag::use_megatron_fsdp)) {
    c.report(found->flag, "{} has a .metadata but no metadata.json, so it is no {} checkpoint", shown_path(found->path),
             c[flag::ckpt_format])
      .also(flag::ckpt_format)
      .help("if it was saved as torch_dist, the save did not finish: load an earlier iteration");
  }
  if (!found->is(Format::distributed) || !found->folder->distributed.fault.empty()) {
    return;
  }
  if (const std::string obstacle = obstacle_to(c, found->folder->distributed); !obstacle.empty()) {
    c.report(found->flag, "the metadata.json in {} has {}, which this release cannot load", shown_path(found->path),
             obstacle);
  } else if (c.is(flag::ckpt_format, "torch")) {
    c.report(found->flag, "{} is a distributed checkpoint, but the job uses the torch format", shown_path(found->path))
      .also(flag::ckpt_format)
      .fix(flag::ckpt_format, "torch_dist")
      .help("convert the checkpoint to the torch format");
  }
}

void check_optimizer_state(Context& c) {
  const std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  // These optimizers keep their state elsewhere, and --ckpt-step takes it from the tracker's iteration.
  if (!found || !found->is(Format::torch) || !found->resumes || c.on(flag::no_load_optim) ||
      !c.on(flag::use_distributed_optimizer) || !c.is_one_of(flag::optimizer, {"adam", "sgd"}) ||
      c.on(flag::use_custom_fsdp) || c.on(flag::use_megatron_fsdp) || c.is_set(flag::lora_load) ||
      c.on(flag::ckpt_step)) {
    return;
  }
  if (std::ranges::none_of(found->folder->rank_folders, &stored::RankFolder::has_optimizer_shard)) {
    c.report(found->flag, "the job resumes the distributed optimizer, but {} has no distrib_optim.pt",
             shown_path(found->path))
      .also(flag::no_load_optim)
      .missing(flag::no_load_optim)
      .missing(flag::finetune)
      .help("add --finetune to start a new run from these weights, or --no-load-optim to go on with a fresh optimizer");
  }
}

void check_iteration(Context& c) {
  const std::optional<LoadedCheckpoint> found = loaded_checkpoint::find(c);
  if (!found || !found->resumes || found->is(Format::absent) || !c.on(flag::train_iters) ||
      c.has(flag::override_ckpt_iteration)) {
    return;
  }
  const Int iteration = c.on(flag::ckpt_step) ? c[flag::ckpt_step] : *found->tracker.iteration;
  if (iteration >= c[flag::train_iters]) {
    c.report(flag::train_iters, "the job resumes at iteration {} of {}, so it takes no step", iteration,
             c[flag::train_iters])
      .missing(flag::finetune)
      .help("raise --train-iters, which counts from the start of the run, or add --finetune to count from 0");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "checkpoint-tracker-malformed",
    .moment = Moment::tokenizer,
    .when = k_when_loaded,
    .why = "latest_checkpointed_iteration.txt holds a number or the word release. Iteration 0 is refused before "
           "Megatron-LM 0.16. This is checked only with --check-paths.",
    .upstream = "Megatron-LM:megatron/training/checkpointing.py:read_metadata",
    .bad = "--load empty-tracker",
    .good = "--load one-rank --finetune",
    .check = check_tracker,
  },
  Rule{
    .name = "checkpoint-iteration-not-found",
    .moment = Moment::tokenizer,
    .when = k_when_loaded,
    .why = "The job loads the iteration that the tracker file or --ckpt-step names, and never falls back on another. "
           "This is checked only with --check-paths.",
    .upstream = k_load_base,
    .bad = "--load one-rank --finetune --ckpt-step 500",
    .good = "--load one-rank --finetune",
    .check = check_iteration_folder,
  },
  Rule{
    .name = "checkpoint-damaged",
    .moment = Moment::tokenizer,
    .when = k_when_loaded,
    .why = "A checkpoint has a folder for each rank, or else a metadata.json with the files of its back end. This is "
           "checked only with --check-paths.",
    .upstream = "Megatron-LM:megatron/training/checkpointing.py:_get_checkpoint_format",
    .bad = "--load no-dot-files --finetune",
    .good = "--load one-rank --finetune",
    .check = check_completeness,
  },
  Rule{
    .name = "checkpoint-format-not-loadable",
    .moment = Moment::tokenizer,
    .when = k_when_loaded,
    .why = "A job that uses torch_dist also loads torch checkpoints, but not the other way round, even with "
           "--auto-detect-ckpt-format. Megatron-LM 0.16 dropped zarr. This is checked only with --check-paths.",
    .upstream = k_load_base,
    .bad = "--load distributed --finetune --ckpt-format torch",
    .good = "--load one-rank --finetune --ckpt-format torch",
    .check = check_format,
  },
  Rule{
    .name = "checkpoint-without-optimizer-state",
    .moment = Moment::train,
    .during = During::training,
    .when = k_when_loaded,
    .why = "In the torch format the distributed optimizer keeps its state in files of its own. A converter writes "
           "none, and neither does a run with --no-save-optim. This is checked only with --check-paths.",
    .upstream = k_load,
    .upstream_names = "load_parameter_state",
    .bad = "--load one-rank --use-distributed-optimizer",
    .good = "--load one-rank --use-distributed-optimizer --finetune",
    .check = check_optimizer_state,
  },
  Rule{
    .name = "checkpoint-at-end-of-run",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "A job that resumes takes over the checkpoint's iteration, and stops at --train-iters. This is checked only "
           "with --check-paths.",
    .upstream = k_load,
    .upstream_names = "KeyError",
    .bad = "--load one-rank --train-iters 20",
    .good = "--load one-rank --train-iters 20 --finetune",
    .check = check_iteration,
  },
};

const Registration k_registration(part::checkpoint_files, k_steps);

}  // namespace
}  // namespace trainplan::features::checkpoint_files
