#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "verify/checks/checks.hpp"
#include "verify/numeric/random.hpp"

namespace trainplan::verify {
namespace {

/// Two in flight show that one microbatch's tensors are never handed to another.
constexpr std::size_t k_swap_microbatches = 2;
/// When scaled down, the tensors of all stages come to about this many elements.
constexpr std::size_t k_scaled_swap_elements = std::size_t{8} << 20;
/// MindSpeed leaves smaller tensors on the device.
constexpr std::size_t k_least_swapped_bytes = std::size_t{512} << 10;
constexpr std::array k_swapped_names = {"the input norm's input", "the attention's qkv", "the second norm's input"};

/// The layers that a chunk swaps out, and later prefetches.
using SwappedLayers = std::vector<std::size_t>;

struct SwapStage {
  Dtype dtype = Dtype::bf16;
  std::array<std::size_t, k_swapped_names.size()> tensor_bytes{};
  std::vector<SwappedLayers> chunks;

  std::size_t layers() const {
    std::size_t count = 0;
    for (const SwappedLayers& chunk : chunks) {
      count += chunk.size();
    }
    return count;
  }
};

/// One stage's forward and backward passes. Only events order the two streams, as in the job: the host does not wait
/// until a layer's work is all queued.
class SwapRun {
public:
  SwapRun(Rank& rank, const SwapStage& stage) : m_rank(rank), m_device(rank.device()), m_stage(stage) {}

  void run() {
    for (const SwappedLayers& chunk : m_stage.chunks) {
      for (std::size_t microbatch = 0; microbatch < k_swap_microbatches; ++microbatch) {
        for (const std::size_t layer : chunk) {
          swap_out(layer, microbatch);
        }
      }
    }
    for (const SwappedLayers& chunk : std::views::reverse(m_stage.chunks)) {
      for (std::size_t microbatch = 0; microbatch < k_swap_microbatches; ++microbatch) {
        for (const std::size_t layer : std::views::reverse(chunk)) {
          bring_back(layer, microbatch);
        }
      }
    }
    m_rank.finding.figures = {{"swapped_bytes", m_swapped_bytes}};
  }

private:
  Bytes content(std::size_t layer, std::size_t microbatch, std::size_t tensor) const {
    return random_bytes((m_rank.number() << 32) + (layer << 8) + (microbatch << 4) + tensor,
                        m_stage.tensor_bytes[tensor]);
  }

  void swap_out(std::size_t layer, std::size_t microbatch) {
    std::vector<Buffer> activations;
    for (std::size_t tensor = 0; tensor < k_swapped_names.size(); ++tensor) {
      // A copy on the compute stream stands for the kernel that produces the activation.
      const Buffer& activation = activations.emplace_back(m_device.allocate_poisoned(m_stage.tensor_bytes[tensor]));
      m_device.copy(activation, m_device.upload(content(layer, microbatch, tensor), Place::pinned), Stream::compute);
      const Buffer& copy = m_on_host[{layer, microbatch}].emplace_back(
        m_device.allocate(Place::pinned, activation->bytes));
      m_device.wait_for_other(Stream::side);
      m_device.copy(copy, activation, Stream::side);
      m_swapped_bytes += as_real(activation->bytes);
    }
    // The job's allocator hands freed memory to the next kernel at once.
    m_device.wait_for_other(Stream::compute);
    for (const Buffer& activation : activations) {
      m_device.poison(activation);
    }
    activations.clear();
    m_rank.finish(fmt::format("the swapping out of layer {}", layer));
  }

  void bring_back(std::size_t layer, std::size_t microbatch) {
    const std::vector<Buffer> copies = std::move(m_on_host.at({layer, microbatch}));
    std::array<Buffer, k_swapped_names.size()> activations;
    for (std::size_t tensor = copies.size(); tensor-- > 0;) {
      activations[tensor] = m_device.allocate_poisoned(copies[tensor]->bytes);
      m_device.wait_for_other(Stream::side);
      m_device.copy(activations[tensor], copies[tensor], Stream::side);
    }
    m_device.wait_for_other(Stream::compute);
    // Here a copy stands for the backward kernel that reads it.
    std::array<Buffer, k_swapped_names.size()> seen;
    for (std::size_t tensor = 0; tensor < copies.size(); ++tensor) {
      seen[tensor] = m_device.allocate(Place::pinned, copies[tensor]->bytes);
      m_device.copy(seen[tensor], activations[tensor], Stream::compute);
    }
    m_rank.finish(fmt::format("the prefetching of layer {}", layer));
    for (std::size_t tensor = 0; tensor < copies.size(); ++tensor) {
      m_rank.finding.expect_identical(fmt::format("in layer {}, {}", layer, k_swapped_names[tensor]), m_stage.dtype,
                                      {seen[tensor]->host, seen[tensor]->bytes}, content(layer, microbatch, tensor));
    }
  }

  Rank& m_rank;
  Device& m_device;
  const SwapStage& m_stage;
  std::map<std::pair<std::size_t, std::size_t>, std::vector<Buffer>> m_on_host;
  double m_swapped_bytes = 0;
};

std::vector<SwapStage> read_swap_stages(const Plan& plan) {
  std::vector<SwapStage> stages;
  for (const PlanValue& stage : plan["stages"].items()) {
    std::vector<SwappedLayers>& chunks = stages.emplace_back().chunks;
    for (const PlanValue& chunk : stage["chunks"].items()) {
      SwappedLayers& layers = chunks.emplace_back();
      for (const PlanValue& item : chunk["swap"].items()) {
        layers.push_back(item.whole(0, limits::k_layers));
      }
    }
  }
  return stages;
}

}  // namespace

void add_swap_attention(const Context& context, Suites& suites) {
  std::vector<SwapStage> stages = read_swap_stages(context.plan);
  const std::array real_elements = {context.residual_elements(), context.sharded_elements(context.qkv_width()),
                                    context.residual_elements()};
  std::size_t tensors = 1;
  for (const SwapStage& stage : stages) {
    tensors += stage.layers() * k_swap_microbatches * real_elements.size();
  }
  const Dtype dtype = context.dtype();
  decltype(SwapStage::tensor_bytes) tensor_bytes{};
  double layer_bytes = 0;
  for (std::size_t tensor = 0; tensor < real_elements.size(); ++tensor) {
    tensor_bytes[tensor] = size_of(dtype) *
                           context.scaled(real_elements[tensor], k_scaled_swap_elements / tensors, 256);
    layer_bytes += as_real(tensor_bytes[tensor]);
  }

  Suite suite{.device_bytes = 2 * layer_bytes};
  for (std::size_t number = 0; number < stages.size(); ++number) {
    SwapStage& stage = stages[number];
    if (stage.layers() == 0) {
      continue;
    }
    Check& check = suite.checks.emplace_back(Check{.name = fmt::format("swap-attention/stage-{}", number)});
    stage.dtype = dtype;
    stage.tensor_bytes = tensor_bytes;
    check.shape = fmt::format("{}, {} in {}, residual of {} elements", name_of(dtype),
                              counted(static_cast<long long>(stage.layers()), "layer"),
                              counted(static_cast<long long>(stage.chunks.size()), "chunk"),
                              size_against_plan(tensor_bytes[0] / size_of(dtype), real_elements[0]));
    if (std::ranges::min(real_elements) * size_of(dtype) < k_least_swapped_bytes) {
      check.notes.emplace_back("some of these tensors are below 512 KiB, and the job would keep those on the device");
    }
    suite.host_bytes = std::max(suite.host_bytes, layer_bytes * as_real((stage.layers() * k_swap_microbatches) + 3));
    check.run = [stage = std::move(stage)](Rank& rank) { SwapRun(rank, stage).run(); };
  }
  suites.push_back(suite.checks.empty() ? skipped_suite("swap-attention", "the plan swaps no layer")
                                        : std::move(suite));
}

}  // namespace trainplan::verify
