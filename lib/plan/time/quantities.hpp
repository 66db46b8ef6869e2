#pragma once

#include <cstdint>
#include <vector>

#include "plan/time/seconds.hpp"

namespace trainplan::timing {

/// `count` matrix products of one shape.
struct Product {
  double rows = 0;
  double inputs = 0;
  double outputs = 0;
  double count = 1;
  bool is_fp8 = false;

  double flops() const { return 2 * rows * inputs * outputs * count; }
};

/// `size` ranks, `stride` apart.
struct Group {
  double size = 1;
  double stride = 1;
};

enum class Pattern : std::uint8_t {
  gather,    ///< An all-gather or a reduce-scatter, with the bytes of the whole tensor. An all-reduce is one of each.
  exchange,  ///< An all-to-all, with the bytes that each rank starts with.
  send,      ///< Each rank sends to the next.
};

struct Collective {
  Term term = Term::tensor;
  Pattern pattern = Pattern::gather;
  Group group;
  double bytes = 0;
  double times = 1;
  /// It runs beside the computation of its pass.
  bool is_overlapped = false;
  /// In an exchange, the copies of a token that cross the network as one if they are bound for the same node.
  double merged_copies = 1;
};

/// What one pass asks of a device, whatever the chip.
struct Quantities {
  std::vector<Product> products;
  /// Flash attention's products, and the scores that it takes a softmax of.
  double attention_flops = 0;
  double attention_scores = 0;
  bool is_deterministic = false;
  /// Read and written by the kernels that do no matrix product.
  double bytes = 0;
  double launches = 0;
  /// Of those, the ones that the host cannot start ahead of the device, because it has waited for a result.
  double late_launches = 0;
  std::vector<Collective> collectives;
};

/// One microbatch in one part of the model.
struct Part {
  Quantities forward;
  Quantities backward;
  /// What MFU counts for both passes: no recomputation, and no scores that a causal mask hides.
  double model_flops = 0;
  /// Its size follows the routing, and every rank waits for the busiest.
  bool is_uneven = false;

  /// Kernels without a matrix product, and as many again in the backward pass.
  void add_kernels(double launches, double forward_bytes, double backward_bytes) {
    forward.bytes += forward_bytes;
    backward.bytes += backward_bytes;
    forward.launches += launches;
    backward.launches += launches;
  }
  /// A product of two activations, each of which gets a gradient.
  void add_product(const Product& product) {
    forward.products.push_back(product);
    backward.products.insert(backward.products.end(), 2, product);
  }
  void add_both_ways(const Collective& collective) {
    forward.collectives.push_back(collective);
    backward.collectives.push_back(collective);
  }
};

}  // namespace trainplan::timing
