#include "plan/memory/saved_tensors.hpp"

#include <algorithm>
#include <numeric>

namespace trainplan::memory {
namespace {

using model::Attention;
using model::FeedForward;

/// Where experts drop no tokens, the fullest rank is taken to get this many times the mean.
constexpr double k_fullest_rank_load = 1.2;

/// What a linear layer keeps of its input, as a share of that in 16 bits.
double input_share(const Workload& work) {
  return work.has_fp8 && work.has_gpu_engine ? 1 / work.element : 1;
}

/// An unfused RMSNorm keeps its input widened to fp32 and its result before the weight, in place of the input.
double norm_intermediate_share(const Workload& work) {
  return work.has_fused_norm ? 0 : k_fp32 / work.element;
}

void add_norm(const Workload& work, LayerTensors& layer, Saved inputs) {
  layer[inputs] += work.stream_bytes();
  layer[Saved::norm_intermediates] += norm_intermediate_share(work) * work.stream_bytes();
}

void need_scratch(LayerTensors& layer, double forward, double backward) {
  layer.forward_scratch = std::max(layer.forward_scratch, forward);
  layer.backward_scratch = std::max(layer.backward_scratch, backward);
}

/// Adds what the softmax saves and needs, given the bytes of the queries and of the keys with the values.
void add_softmax(const Workload& work, LayerTensors& layer, double queries, double keys) {
  // A sine and a cosine for the queries and again for the keys, which tensor parallelism does not split.
  layer[Saved::rotations] += 4 * work.element * work.sequence / work.split.context() * work.rotated;
  if (!work.has_flash_attention) {
    const double widened = work.has_fp32_softmax ? k_fp32 : 0;
    const double dropped = work.has_attention_dropout ? 1 + (work.has_fp32_softmax ? 0 : work.element) : 0;
    layer[Saved::scores] += (work.element + widened + dropped) * work.scores();
    need_scratch(layer, (work.element + widened) * work.scores(),
                 2 * std::max(work.element, widened) * work.scores() + queries + keys);
    return;
  }
  // An NPU keeps each row's maximum and sum, both eight floats wide. A GPU keeps one float.
  layer[Saved::scores] += (work.is_ascend ? 16 : 1) * k_fp32 * work.tokens() * work.heads / work.split.tp;
  const double dropout_bits = work.is_ascend && work.has_attention_dropout ? work.scores() / work.split.ring() / 8 : 0;
  // A ring has the block in use and the next one, and in the backward pass their gradients too.
  const double blocks = work.split.ring() == 1 ? 0 : work.gathers_keys ? work.split.ring() : 2;
  // The gradients, and the fp32 workspace in which they are summed.
  need_scratch(layer, queries + keys + blocks * keys + dropout_bits,
               3 * (queries + keys) + 2 * blocks * keys + dropout_bits);
}

void add_softmax_attention(const Workload& work, LayerTensors& layer, bool is_gated) {
  const double queries = work.sliced_bytes(work.heads * work.head_size);
  const double keys = 2 * work.sliced_bytes(work.key_heads() * work.head_size);
  const bool copies_output = work.split.ulysses > 1 || work.reorders_attention_output;
  layer[Saved::queries_keys_values] += queries + keys;
  layer[Saved::attention_output] += queries * (1 + (copies_output ? 1 : 0) + (is_gated ? 2 : 0));
  if (work.has_head_norms) {
    layer[Saved::projections] += (1 + norm_intermediate_share(work)) *
                                 work.sliced_bytes((work.heads + work.query_groups) * work.head_size);
  }
  add_softmax(work, layer, queries, keys);
}

/// An indexer keeps its scores in fp32, and for a moment has them before and after their weighting.
void add_index_scores(LayerTensors& layer, double scores) {
  layer[Saved::indexer] += k_fp32 * scores;
  need_scratch(layer, 2 * k_fp32 * scores, 2 * k_fp32 * scores);
}

void add_latent_attention(const Workload& work, LayerTensors& layer, bool has_indexer) {
  const LatentSizes& sizes = work.latent;
  const double queries = work.sliced_bytes(work.heads * sizes.padded_query);
  const double values = work.sliced_bytes(work.heads * sizes.padded_value);
  const double output_copies = (sizes.copies_output || work.reorders_attention_output || work.split.ulysses > 1) ? 1
                                                                                                                 : 0;
  layer[Saved::projections] += work.stream_bytes() / work.hidden *
                               (2 * sizes.query_rank + 2 * sizes.key_rank + sizes.rotary);
  layer[Saved::queries_keys_values] += 2 * queries + values;
  layer[Saved::attention_output] += values + output_copies * work.sliced_bytes(work.heads * sizes.value);
  add_softmax(work, layer, queries, queries + values);
  if (has_indexer) {
    add_index_scores(layer, work.tokens() * work.sequence * sizes.indexer_heads);
    // Its loss needs the attention's scores, in fp32 before and after a softmax.
    need_scratch(layer, sizes.has_unfused_indexer_loss ? 2 * k_fp32 * work.scores() : 0, 0);
  }
}

/// As the fused sparse kernel runs it, which keeps one statistic for each row and no scores.
void add_compressed_attention(const Workload& work, LayerTensors& layer, const model::Layer& kind) {
  const CompressedSizes& sizes = work.compressed;
  const double feature = work.stream_bytes() / work.hidden;
  const double queries = work.sliced_bytes(work.heads * sizes.head_size);
  // The two latents before and after their norms, and the queries before theirs.
  layer[Saved::projections] += 2 * feature * (sizes.query_rank + sizes.head_size) + queries;
  layer[Saved::queries_keys_values] += queries + work.element * work.sequence * work.batch * sizes.head_size;
  layer[Saved::scores] += k_fp32 * work.tokens() * work.heads / work.split.tp;
  // The output, a copy of it that is rotated back, and the first output projection's result.
  layer[Saved::attention_output] += 2 * queries + work.sliced_bytes(sizes.output_rank);
  need_scratch(layer, queries, 3 * queries);
  if (kind.pooled > 0) {
    // Pooling keeps its keys and their weights in fp32.
    const double features = (kind.pooled == model::k_overlapping_pool ? 2 : 1) * sizes.head_size;
    layer[Saved::projections] += 2 * k_fp32 / work.element * feature * features;
  }
  if (kind.has_indexer) {
    add_index_scores(layer, work.tokens() * work.sequence / static_cast<double>(kind.pooled) * sizes.indexer_heads);
  }
}

/// The scan cuts the sequence into chunks, and has a square block of decays for each head and chunk.
void add_unfused_scan(const Workload& work, LayerTensors& layer) {
  const ScanSizes& scan = work.scan;
  const double blocks = work.tokens() * scan.heads * scan.chunk / work.split.tp;
  // The decays in fp32, with their logarithms under context parallelism, or else with three narrow products.
  layer[Saved::scan] += blocks * (k_fp32 + (work.split.cp > 1 ? k_fp32 : 3 * work.element));
  // B and C are repeated for every head: each in the order of the products, and B before and after its decay.
  layer[Saved::scan] += 4 * work.sliced_bytes(scan.heads * scan.state);
  // The state at each chunk's edge, before and after it is carried forward.
  layer[Saved::scan] += 2 * work.sliced_bytes(work.mamba.inner * scan.state / scan.chunk);
  if (work.split.cp > 1) {
    // Its convolution keeps a view of the whole projection, and its products a second copy of the input.
    layer[Saved::scan] += work.sliced_bytes(work.mamba.projected + work.mamba.inner);
  }
  need_scratch(layer, 2 * k_fp32 * blocks, 3 * k_fp32 * blocks);
}

void add_mixer(const Workload& work, LayerTensors& layer, const MixerSizes& sizes) {
  const double projected = work.sliced_bytes(sizes.projected);
  const double inner = work.sliced_bytes(sizes.inner);
  // The convolution's input and output, which are all of the projection but its gate.
  layer[Saved::queries_keys_values] += 2 * (projected - inner);
  // The gate, and the scan's output before and after it. Unfused, three tensors of that size go into the scan.
  layer[Saved::attention_output] += 3 * inner;
  if (!work.has_fused_mixer) {
    // The gated norm keeps four tensors in fp32, and the output projection keeps the result.
    layer[Saved::attention_output] += (4 * k_fp32 / work.element + 1) * inner;
  }
  if (work.scan.chunk > 0) {
    add_unfused_scan(work, layer);
  }
  need_scratch(layer, projected, 3 * projected);
}

void add_attention_half(const Workload& work, LayerTensors& layer, const model::Layer& shape) {
  const Attention kind = shape.attention;
  layer[Saved::attention_input] += work.tuning.trains_attention_input ? input_share(work) * work.stream_bytes() : 0;
  if (kind == Attention::latent) {
    add_latent_attention(work, layer, shape.has_indexer);
  } else if (kind == Attention::compressed) {
    add_compressed_attention(work, layer, shape);
  } else if (kind == Attention::softmax || kind == Attention::gated_softmax) {
    add_softmax_attention(work, layer, kind == Attention::gated_softmax);
  } else {
    add_mixer(work, layer, kind == Attention::gated_delta ? work.delta_net : work.mamba);
  }
  if (input_share(work) < 1 && kind != Attention::gated_delta && kind != Attention::state_space) {
    // Attention keeps its output in 16 bits, and the projection after it a copy in eight.
    const double features = work.heads * (kind == Attention::latent ? work.latent.value : work.head_size);
    layer[Saved::attention_output] += input_share(work) * work.sliced_bytes(features);
  }
}

double first_weight_bytes(const Workload& work, double inputs, double width) {
  return work.element * inputs * work.gate * width;
}

void add_mlp(const Workload& work, LayerTensors& layer, double width) {
  const double activated = work.sliced_bytes(width);
  layer[Saved::first_outputs] += work.gate * activated;
  layer[Saved::activation_outputs] += (work.has_fused_activation ? 0 : activated) +
                                      (work.tuning.trains_mlp_output ? input_share(work) * activated : 0);
  const double weight = first_weight_bytes(work, work.hidden, width) / work.split.tp;
  const double forward = 2 * work.gathered_bytes() + (work.tuning.rebuilds_weights ? 2 * weight : 0);
  need_scratch(layer, forward, forward + work.gate * activated + (work.fuses_gradients ? 0 : weight));
}

void add_experts(const Workload& work, LayerTensors& layer) {
  const ExpertSizes& sizes = work.experts;
  const Degrees& split = work.split;
  const double sent = work.element * work.routed_rows() * sizes.token_width;
  const double load = sizes.is_balanced || split.ep == 1 ? 1 : k_fullest_rank_load;
  const double received = load * sent * split.etp;
  const double activated = load * work.element * work.routed_rows() * sizes.width;
  const double own = work.stream_bytes() * sizes.token_width / work.hidden;
  const double gathered = sizes.gathers_tokens ? own * split.etp * split.ep : 0;
  // The scores before and after the softmax, and with a wide router the input again.
  layer[Saved::router] += 2 * k_fp32 * work.tokens() / split.stream() * sizes.count +
                          (sizes.has_wide_router ? k_fp32 / work.element * work.stream_bytes() : 0);
  layer[Saved::expert_inputs] += input_share(work) * received;
  layer[Saved::expert_first_outputs] += work.gate * activated;
  // Before and after the router's weights are multiplied in.
  layer[Saved::expert_activation_outputs] += ((sizes.weighs_in_activation ? 0 : 1) + input_share(work)) * activated;
  layer[Saved::expert_outputs] += !sizes.keeps_combined_outputs ? 0 : sizes.gathers_tokens ? received : sent;
  // Latent experts' results are kept for the projection back to the hidden size.
  layer[Saved::expert_outputs] += sizes.token_width != work.hidden ? own : 0;
  const double local_experts = std::max(1.0, sizes.count / split.ep);
  const double weight_gradients = sizes.fuses_gradients ? 0
                                                        : first_weight_bytes(work, sizes.token_width, sizes.width) *
                                                            local_experts / split.etp;
  const double gradients = (work.gate * activated + weight_gradients) / (sizes.is_grouped ? 1 : local_experts);
  need_scratch(layer, 2 * received + gathered, gradients + 2 * received + 2 * gathered);
  layer.exchanged = 2 * received;
  add_mlp(work, layer, sizes.shared_width);
}

/// What stands round the attention and round the feed-forward part alike.
void add_frame(const Workload& work, LayerTensors& layer, Saved norm_inputs) {
  add_norm(work, layer, norm_inputs);
  if (work.has_post_norms) {
    add_norm(work, layer, norm_inputs);
  }
  if (work.streams > 1) {
    // The streams that come in, unfused also in fp32, and the result that is spread over them.
    const double copies = work.has_fused_streams ? 1 : 1 + k_fp32 / work.element;
    layer[Saved::streams] += copies * work.residual_bytes() + work.stream_bytes();
    // Unfused, mixing makes the product of every stream with every weight before it sums them.
    const double mixed = work.has_fused_streams ? 0 : work.streams * k_fp32 / work.element * work.residual_bytes();
    need_scratch(layer, mixed, mixed);
  }
  if (work.has_hidden_dropout) {
    layer[Saved::dropout_masks] += work.stream_bytes() / work.element;
  }
}

/// DPO joins both models' logits in fp32, and takes a log-softmax of each half with ordinary tensor operations.
HeadTensors preference_loss(const Workload& work, double inputs) {
  const double wide_logits = k_fp32 * work.logits();
  // Split across ranks, it keeps the joined logits, their exponentials and its result. Whole, only the result.
  // Three more exist while the reference's half is worked out.
  return {inputs + (work.split.tp > 1 ? 4 : 1) * wide_logits, 3 * wide_logits};
}

}  // namespace

double LayerTensors::total() const {
  return std::accumulate(saved.begin(), saved.end(), 0.0);
}

LayerTensors tensors_of(const Workload& work, const model::Layer& layer) {
  LayerTensors tensors;
  for (int copy = 0; copy < (layer.is_double ? 2 : 1); ++copy) {
    if (layer.attention != Attention::none) {
      add_frame(work, tensors, Saved::attention_norm_inputs);
      add_attention_half(work, tensors, layer);
    }
    if (layer.feed_forward != FeedForward::none) {
      add_frame(work, tensors, Saved::mlp_norm_inputs);
      tensors[Saved::mlp_input] += work.tuning.trains_mlp_input ? input_share(work) * work.stream_bytes() : 0;
    }
    if (layer.feed_forward == FeedForward::dense || layer.is_double) {
      add_mlp(work, tensors, work.ffn);
    }
  }
  if (layer.feed_forward == FeedForward::moe) {
    add_experts(work, tensors);
  }
  return tensors;
}

HeadTensors head_tensors(const Workload& work) {
  const double normed = work.split.is_tp_2d() ? work.gathered_bytes() : work.stream_bytes();
  const double inputs = (1 + norm_intermediate_share(work)) * work.stream_bytes() +
                        (work.tuning.is_frozen ? 0 : normed);
  if (work.tuning.has_reference_model) {
    return preference_loss(work, inputs);
  }
  const double weight = work.element * work.vocabulary * work.hidden / work.split.tp;
  if (work.loss_chunk > 0) {
    // It works both gradients out at once, from a chunk's logits, their fp32 copy and its softmax, and keeps those.
    const double logits = work.loss_chunk * work.batch * work.vocabulary;
    return {inputs + work.stream_bytes() + weight, (work.element + 2 * k_fp32) * logits + weight};
  }
  const double narrow_logits = work.element * work.logits();
  const bool widens = !work.has_in_place_loss && work.element < k_fp32;
  const double softmax = widens ? k_fp32 * work.logits() : narrow_logits;
  // By the time of the output layer's own backward pass, an fp32 softmax has been freed. That pass makes a gradient
  // for the weight, or with fused accumulation a placeholder of the same size.
  const double output_backward = (widens ? narrow_logits - softmax : 0) + work.gathered_bytes() +
                                 (work.keeps_output_placeholder || work.tuning.is_frozen ? 0 : weight);
  // The compiled steps of the fused loss cannot work in place.
  const double widening = !widens ? 0 : narrow_logits + (work.has_compiled_loss ? softmax : 0);
  return {inputs + softmax + (work.caps_logits ? narrow_logits : 0), std::max(widening, output_backward)};
}

double prediction_input_bytes(const Workload& work) {
  // Two norms, and their outputs side by side.
  return (4 + 2 * norm_intermediate_share(work)) * work.stream_bytes();
}

double embedding_gradient_bytes(const Workload& work) {
  // A GPU adds it to the fp32 buffer as it is, and an NPU widens it first.
  const double widened = work.is_ascend && work.element < k_fp32 ? k_fp32 : 0;
  return (work.element + widened) * work.vocabulary * work.hidden / work.split.tp;
}

}  // namespace trainplan::memory
