// What stops the hand-written forward and backward passes of --moe-fb-overlap.

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "job/rampup.hpp"
#include "job/schedule.hpp"
#include "rules/mindspeed/moe/moe_layer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_fb_overlap_passes {
namespace {

constexpr BoolFlag k_switch = flag::moe_fb_overlap;

bool overlaps_passes(Reader& c) {
  return c.is_installed(feature::moe_fb_overlap) && architecture::has_moe_layers(c);
}

/// Balanced MoE brings passes of its own for the layers with experts.
bool overlaps_own_experts(Reader& c) {
  return overlaps_passes(c) && !c.on(flag::balanced_moe_experts);
}

struct Layer {
  enum class Kind { noop, dense, experts };

  std::int64_t number;
  Kind kind;
  bool is_recomputed;
};

using Chunk = std::vector<Layer>;

bool has_experts(const Layer& layer) {
  return layer.kind == Layer::Kind::experts;
}

/// Indexed by pipeline rank, then by chunk.
std::vector<std::vector<Chunk>> chunks_of_ranks(Reader& c) {
  const Placement placement = place_layers(c);
  std::vector<std::vector<Chunk>> ranks(placement.size());
  for_each_chunk(placement, [&](const ChunkPlace& place) {
    const Layers noops = noop_layers_in(c, place);
    const Layers recomputed = c.is(flag::recompute_granularity, "full") ? recomputed_layers(c, place).layers : Layers();
    const Layers dense = dense_layers_in(c, place);
    Chunk& chunk = ranks[static_cast<std::size_t>(place.pp_rank.value())].emplace_back();
    for (const std::int64_t layer : all_layers(place)) {
      chunk.push_back({layer,
                       std::ranges::binary_search(noops, layer)   ? Layer::Kind::noop
                       : std::ranges::binary_search(dense, layer) ? Layer::Kind::dense
                                                                  : Layer::Kind::experts,
                       std::ranges::binary_search(recomputed, layer)});
    }
  });
  return ranks;
}

/// Two passes that run together: the first layer of one beside the last layer of the other, and so on.
struct Meeting {
  const Chunk* forward;
  const Chunk* backward;
  /// No layer with experts has run forward on this rank since the backward pass's own did.
  bool is_backward_newest;

  auto operator<=>(const Meeting&) const = default;
};

std::set<Meeting> meetings_on_rank(const Schedule& schedule, std::int64_t rank, const std::vector<Chunk>& chunks) {
  if (schedule.stages == 1) {
    return schedule.microbatches > 1 ? std::set<Meeting>{{chunks.data(), chunks.data(), true}} : std::set<Meeting>();
  }
  const bool is_dualpipev = schedule.kind == Schedule::Kind::dualpipev;
  // The rank where DualPipeV turns round runs its first two such passes one after the other.
  bool skips_one = is_dualpipev && rank == schedule.stages - 1;
  const std::vector<Pass> passes = passes_of(schedule, rank);
  std::set<Meeting> meetings;
  std::optional<Pass> newest;
  for (std::size_t index = 0; index + 1 < passes.size(); ++index) {
    const Pass pass = passes[index];
    const Pass next = passes[index + 1];
    if (!pass.is_forward) {
      continue;
    }
    const Chunk& forward = chunks.at(static_cast<std::size_t>(pass.chunk));
    if (!next.is_forward && !(is_dualpipev && next.chunk == pass.chunk) && !std::exchange(skips_one, false)) {
      meetings.insert({&forward, &chunks.at(static_cast<std::size_t>(next.chunk)),
                       newest == Pass{true, next.microbatch, next.chunk}});
    }
    if (std::ranges::any_of(forward, has_experts)) {
      newest = pass;
    }
  }
  return meetings;
}

/// Calls `reports` with each kind of meeting in the run's largest step, until it returns true.
template <typename Reports>
void find_meeting(Reader& c, const Reports& reports) {
  const std::vector<Int> batches = rampup::training_batches(c);
  if (batches.empty()) {
    return;
  }
  Schedule schedule = schedule_of(c);
  schedule.microbatches = (batches.back() / rampup::pass_size(c)).value();
  // Other rules refuse these steps.
  if (!schedule.can_run() || (schedule.stages > 1 && schedule.chunks == 1) ||
      (schedule.kind == Schedule::Kind::interleaved && schedule.microbatches < 2 * schedule.stages)) {
    return;
  }
  const std::vector<std::vector<Chunk>> ranks = chunks_of_ranks(c);
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (std::ranges::any_of(meetings_on_rank(schedule.shortened(), static_cast<std::int64_t>(rank), ranks[rank]),
                            reports)) {
      return;
    }
  }
}

/// Calls `reports` with each forward layer, the backward layer beside it and their meeting, until it returns true.
template <typename Reports>
void find_layer_pair(Reader& c, const Reports& reports) {
  find_meeting(c, [&](const Meeting& meeting) {
    const std::size_t backward_layers = meeting.backward->size();
    for (std::size_t turn = 0; turn < std::min(meeting.forward->size(), backward_layers); ++turn) {
      if (reports((*meeting.forward)[turn], (*meeting.backward)[backward_layers - 1 - turn], meeting)) {
        return true;
      }
    }
    return false;
  });
}

/// What the experts swap out stays on the device until the next experts run forward.
bool has_left_device(const Layer& forward, const Layer& backward, const Meeting& meeting) {
  return !meeting.is_backward_newest || std::ranges::any_of(*meeting.forward, [&](const Layer& layer) {
    return has_experts(layer) && layer.number < forward.number;
  }) || std::ranges::any_of(*meeting.backward, [&](const Layer& layer) {
    return has_experts(layer) && layer.number > backward.number;
  });
}

void check_swaps_return(Context& c) {
  if (!c.is(flag::moe_zero_memory, "level1") || !overlaps_own_experts(c) || !architecture::has_dense_layers(c)) {
    return;
  }
  find_layer_pair(c, [&](const Layer& forward, const Layer& backward, const Meeting& meeting) {
    if (forward.kind != Layer::Kind::dense || !has_experts(backward) || backward.is_recomputed ||
        !has_left_device(forward, backward, meeting)) {
      return false;
    }
    c.report(
       flag::moe_zero_memory,
       "at level1, MoE layer {} cannot run backward while dense layer {} runs forward, as --moe-fb-overlap has it",
       backward.number, forward.number)
      .fix(flag::moe_zero_memory, "level0");
    return true;
  });
}

void check_norms_outside_checkpoints(Context& c) {
  if (!c.on(flag::recompute_norm) || !c.is(flag::recompute_granularity, "full") || !overlaps_own_experts(c)) {
    return;
  }
  const auto is_overlapped = [&c](const Layer& layer) {
    return has_experts(layer) || (layer.kind == Layer::Kind::dense && c.is_since(release::mindspeed(26, 0)));
  };
  find_layer_pair(c, [&](const Layer& forward, const Layer& backward, const Meeting&) {
    if (!forward.is_recomputed || !is_overlapped(forward) || !is_overlapped(backward)) {
      return false;
    }
    c.report(flag::recompute_norm, "with --moe-fb-overlap, --recompute-norm picks layer {}, which is recomputed whole",
             forward.number)
      .fix_by_removing(flag::recompute_norm);
    return true;
  });
}

void check_norms_in_evaluation(Context& c) {
  // Every layer but the model's first is handed an input that asks for a gradient.
  if (c.on(flag::recompute_norm) && overlaps_passes(c) && !std::ranges::binary_search(noop_layers(c), Int(0))) {
    c.report(flag::recompute_norm, "--recompute-norm with --moe-fb-overlap cannot evaluate, and --eval-iters is {}",
             c[flag::eval_iters])
      .fix_by_removing(flag::recompute_norm)
      .fix(flag::eval_iters, 0);
  }
}

void check_norms_are_modules(Context& c) {
  if (c.on(flag::recompute_norm) && overlaps_passes(c) && architecture::uses_transformer_engine(c) &&
      architecture::layer_spec(c) == architecture::Spec::stock && !c.on(flag::multi_latent_attention)) {
    c.report(flag::recompute_norm, "--recompute-norm with --moe-fb-overlap needs --transformer-impl local")
      .also(flag::transformer_impl)
      .fix_by_removing(flag::recompute_norm)
      .fix(flag::transformer_impl, "local");
  }
}

Finding& report_uneven_split(Context& c, const std::string& problem) {
  const auto* split = std::ranges::find_if(k_uneven_split_flags, [&c](Flag flag) { return c.is_given(flag); });
  return c.report(split == std::end(k_uneven_split_flags) ? Flag(k_switch) : *split, "{}", problem)
    .also(k_switch)
    .help("make the virtual stages equal, with --noop-layers at the end of the model");
}

void check_chunks_match(Context& c) {
  if (!overlaps_passes(c) || !has_virtual_stages(c)) {
    return;
  }
  find_meeting(c, [&](const Meeting& meeting) {
    if (meeting.forward->size() == meeting.backward->size()) {
      return false;
    }
    report_uneven_split(c, fmt::format("--moe-fb-overlap cannot pair virtual stages of {} and {} layers",
                                       meeting.forward->size(), meeting.backward->size()));
    return true;
  });
}

void check_last_chunk_has_layer(Context& c) {
  // The validator has refused such a layout.
  if (overlaps_passes(c) && has_virtual_stages(c) && !c.has(flag::pipeline_model_parallel_layout) &&
      place_layers(c).back().back().count == 0) {
    report_uneven_split(c, "--moe-fb-overlap needs a layer in the last virtual stage");
  }
}

void check_chunks_end_in_layers(Context& c) {
  if (!overlaps_passes(c) || !uses_dualpipev(c) || noop_layers(c).empty()) {
    return;
  }
  const std::vector<std::vector<Chunk>> ranks = chunks_of_ranks(c);
  for (const std::vector<Chunk>& chunks : ranks) {
    for (const Chunk& chunk : chunks) {
      const bool sends_output = &chunk != &ranks.front().back() && &chunk != &ranks.back().front();
      if (sends_output && !chunk.empty() && chunk.back().kind == Layer::Kind::noop) {
        c.report(flag::noop_layers, "with --moe-fb-overlap, noop layer {} cannot be the last of its chunk",
                 chunk.back().number)
          .also(k_switch)
          .help("put the noop layers at the start of a chunk, or at the end of the model");
        return;
      }
    }
  }
}

constexpr Rule k_unequal_chunks{
  .name = "fb-overlap-with-unequal-chunks",
  .moment = Moment::train,
  .during = During::training,
  .before = release::mindspeed(26, 1),
  .why =
    "Each forward layer takes one layer of another chunk backward. A longer forward chunk runs out of them, and a "
    "shorter one never sends its output.",
  .upstream =
    "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
    "transformer_block.py:transformer_block_forward_backward_overlaping",
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
    "--num-virtual-stages-per-pipeline-rank 4 --num-layers 7 --account-for-loss-in-pipeline-split",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
    "--num-layers-per-virtual-pipeline-stage 2 --noop-layers 7",
  .check = check_chunks_match,
};

constexpr Rule k_swap_beside_dense_layer{
  .name = "fb-overlap-zero-memory-with-dense-layers",
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why =
    "Level 1 moves the output of the experts' first linear layer to the host. A backward pass that runs beside "
    "a dense layer waits for its return without asking for it, and then reads freed memory.",
  .upstream =
    "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
    "overlap_funcs/fwdbwd.py:transformer_layer_forward_dense_backward_moe_overlaping",
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-zero-memory level1 --moe-layer-freq 2",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-zero-memory level0 --moe-layer-freq 2",
  .check = check_swaps_return,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "fb-overlap-with-one-local-expert",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The dispatcher counts each expert's tokens only if a rank has several experts, and reads that count either "
           "way, which raises an AttributeError.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "modules/token_dispatcher.py:token_permute2",
    .bad = "--expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --schedules-method dualpipev "
           "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --num-experts 2",
    .good = "--expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --schedules-method dualpipev "
            "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --num-experts 4",
    .check =
      [](Context& c) {
        if (overlaps_own_experts(c)) {
          require_several_local_experts(c, k_switch);
        }
      },
  },
  Rule{
    .name = "unpermute-swap-cannot-run",
    .moment = Moment::train,
    .during = During::training,
    .why = "The backward pass fetches a tensor that the dispatcher no longer swaps out, which raises an "
           "AttributeError.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "modules/token_dispatcher.py:token_unpermute2",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --moe-unperm2-mem-optim-swap",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_unperm2_mem_optim_swap) && overlaps_own_experts(c)) {
          c.report(flag::moe_unperm2_mem_optim_swap, "--moe-unperm2-mem-optim-swap cannot run backward in this release")
            .fix_by_removing(flag::moe_unperm2_mem_optim_swap);
        }
      },
  },
  Rule{
    .name = "fb-overlap-with-half-gradients",
    .moment = Moment::train,
    .during = During::training,
    .why = "The feature replaces the backward pass of every linear layer with one that fuses the accumulation only of "
           "fp32 gradients, and raises a RuntimeError for others.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "modules/layers.py:linear_backward_wgrad_detach",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --grad-reduce-in-bf16",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --grad-reduce-in-bf16 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::grad_reduce_in_bf16) && c.on(flag::gradient_accumulation_fusion) && overlaps_passes(c) &&
            !c.is_set(flag::lora_target_modules)) {
          c.report(flag::grad_reduce_in_bf16,
                   "--grad-reduce-in-bf16 with --moe-fb-overlap needs --no-gradient-accumulation-fusion")
            .missing(flag::gradient_accumulation_fusion)
            .fix(flag::gradient_accumulation_fusion, false)
            .fix_by_removing(flag::grad_reduce_in_bf16);
        }
      },
  },
  k_swap_beside_dense_layer,
  variant_of(k_swap_beside_dense_layer,
             {
               .stacks = k_llm,
               .since = release::llm(26, 0),
               .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
                      "--moe-grouped-gemm --moe-token-dispatcher-type alltoall --moe-fb-overlap "
                      "--first-k-dense-replace 2 --moe-layer-freq 1 --moe-zero-memory level1",
               .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
                       "--moe-grouped-gemm --moe-token-dispatcher-type alltoall --moe-fb-overlap "
                       "--first-k-dense-replace 2 --moe-layer-freq 1 --moe-zero-memory level0",
             }),
  Rule{
    .name = "fb-overlap-recompute-norm-with-evaluation",
    .moment = Moment::train,
    .during = During::evaluation,
    .why = "The feature's own norm recomputation hangs a gradient hook on the attention output in evaluation too. That "
           "output has no gradient there, and PyTorch refuses the hook.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "modules/attention.py:attention_forward",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --recompute-norm --eval-iters 10",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --recompute-norm --eval-iters 0",
    .check = check_norms_in_evaluation,
  },
  Rule{
    .name = "fb-overlap-recompute-norm-in-recomputed-layer",
    .moment = Moment::train,
    .during = During::training,
    .why = "The feature's own norm recomputation takes every layer, and hangs a gradient hook on the MLP's output. In "
           "a layer that is recomputed whole that output has no gradient, and PyTorch refuses the hook.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "overlap_funcs/fwdbwd.py:transformer_layer_forward_moe_backward_moe_overlaping",
    .upstream_names = "recomp_norm",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --recompute-norm --recompute-granularity full "
           "--recompute-method block --recompute-num-layers 1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --recompute-granularity full --recompute-method block "
            "--recompute-num-layers 1",
    .check = check_norms_outside_checkpoints,
  },
  Rule{
    .name = "fb-overlap-recompute-norm-with-transformer-engine",
    .moment = Moment::train,
    .during = During::training,
    .since = release::mindspeed(26, 0),
    .why = "These layers keep their norm inside the next linear layer, and have an identity in its place. The feature "
           "frees the identity's output, which is the layer's input, and the backward pass then reads it.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "modules/attention.py:attention_forward",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --recompute-norm --use-flash-attn "
           "--transformer-impl transformer_engine",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --recompute-norm --use-flash-attn",
    .check = check_norms_are_modules,
  },
  k_unequal_chunks,
  variant_of(k_unequal_chunks,
             {
               .since = release::mindspeed(26, 1),
               .why = "The backward pass of the loss is joined to the last layer of the last chunk, so a chunk with "
                      "the loss alone raises an IndexError.",
               .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                           "transformer_block.py:transformer_block_forward",
               .check = check_last_chunk_has_layer,
             }),
  Rule{
    .name = "fb-overlap-noop-layer-ends-chunk",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The feature's noop layer returns a view of its input. The schedule frees a chunk's output once it is sent, "
           "and asserts that it is no view.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "overlap_funcs/fwd.py:transformer_layer_forward_noop",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --schedules-method dualpipev "
           "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --noop-layers 1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --schedules-method dualpipev "
            "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --noop-layers 0",
    .check = check_chunks_end_in_layers,
  },
};

const Registration k_registration(part::fb_overlap_passes, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_fb_overlap_passes
