// --compress-activation: the listed layers' saved activations are compressed without loss until backward needs them.

#include <algorithm>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/mindspeed/memory/hans.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"

namespace trainplan::features::compress_activation {
namespace {

constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/compress/compress.py:validate_args";
constexpr std::string_view k_layer_wrapper =
  "MindSpeed:mindspeed/core/memory/compress/adaptor.py:layer_forward_wrapper";
constexpr std::string_view k_documentation = "MindSpeed:docs/zh/features/compress-tensor.md";

/// One item of the list, `5` or `1-3`, counted from 1. It stays a pair, so that a huge range costs nothing.
struct Range {
  std::string_view text;
  std::int64_t first;
  std::int64_t last;
};

std::optional<std::int64_t> read_bound(std::string_view text) {
  return is_python_int(text) ? std::optional(parse_python_int(text).value_or(INT64_MAX)) : std::nullopt;
}

std::optional<Range> read_range(std::string_view item) {
  const auto bounds = split(item, '-');
  const auto first = read_bound(bounds.front());
  const auto last = read_bound(bounds.back());
  return first && last && bounds.size() <= 2 ? std::optional(Range{trim(item), *first, *last}) : std::nullopt;
}

/// Empty without a list, and for `0`, which means every layer. A malformed list is unknown by now.
std::vector<Range> listed_ranges(Reader& c) {
  const std::string_view text = c.on(flag::compress_activation) ? c.parsed(flag::compress_activation).text() : "0";
  std::vector<Range> ranges;
  for (const std::string_view item : text == "0" ? std::vector<std::string_view>() : split(text, ',')) {
    ranges.push_back(*read_range(item));
  }
  return ranges;
}

std::vector<Int> expanded_layers(Reader& c) {
  std::vector<Range> ranges = listed_ranges(c);
  if (ranges.empty()) {
    ranges.push_back({"0", 1, c[flag::num_layers].value()});
  }
  std::vector<Int> layers;
  for (const Range& range : ranges) {
    // Beyond the limit on layers nothing can match, so the list stops there.
    const std::int64_t last = range.first == range.last ? range.last : std::min(range.last, limits::k_layers);
    for (std::int64_t layer = range.first; layer <= last && std::ssize(layers) < limits::k_list_items; ++layer) {
      layers.emplace_back(layer);
      if (layer == last) {
        break;
      }
    }
  }
  return layers;
}

bool compresses_experts(Reader& c) {
  return std::ranges::any_of(expanded_layers(c), [&](Int number) {
    return number <= c[flag::num_layers] && architecture::is_moe_layer(c, number - 1);
  });
}

void check_weights_keep_buffers(Context& c) {
  if (compresses_activations(c) && c.on(flag::gemm_gradient_accumulation_fusion) && c.on(flag::moe_grouped_gemm) &&
      compresses_experts(c)) {
    c.require_off(flag::compress_activation, flag::gemm_gradient_accumulation_fusion);
  }
  // These patch the linear layers to keep the weight itself.
  const FeatureId keepers[] = {feature::swap_attention, feature::recompute_in_bubble, feature::recompute_in_advance};
  if (!compresses_activations(c) || !c.on(flag::gradient_accumulation_fusion) || c.on(flag::moe_fb_overlap) ||
      std::ranges::any_of(keepers, [&c](FeatureId keeper) { return c.is_installed(keeper); })) {
    return;
  }
  bool compresses_a_layer = false;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    compresses_a_layer = compresses_a_layer || !compressed_layers(c, chunk).empty();
  });
  if (compresses_a_layer) {
    c.report(flag::compress_activation, "--compress-activation needs --no-gradient-accumulation-fusion")
      .missing(flag::gradient_accumulation_fusion)
      .fix(flag::gradient_accumulation_fusion, false);
  }
}

bool compresses_first_chunk(Reader& c) {
  bool compresses = false;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    compresses = compresses || (chunk.pp_rank == 0 && chunk.vpp_rank == 0 && !compressed_layers(c, chunk).empty());
  });
  return compresses;
}

constexpr Step k_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch("megatron.core.transformer.TransformerLayer.forward", "layer_forward_wrapper");
              need_hans_operators(c);
            }},
  Rule{
    .name = "compress-activation-malformed",
    .why = "The value is 0 for all layers, or layer numbers and ranges between commas, such as 1-3,5.",
    .upstream = k_validator,
    .bad = "--compress-activation 1-3,",
    .good = "--compress-activation 1-3,5 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (!c.on(flag::compress_activation)) {
          return;
        }
        const std::string_view text = c[flag::compress_activation];
        for (const std::string_view item : split(text, ',')) {
          if (!read_range(item)) {
            const auto pasted = find_pasted_character(text);
            Finding& finding = c.report(flag::compress_activation,
                                        "{} in --compress-activation is neither a layer number nor a range",
                                        item.empty() ? "an empty item" : "'" + abridged(item) + "'")
                                 .help(pasted ? fmt::format("it holds {}; retype it as `{}`", pasted->description,
                                                            abridged(pasted->retyped))
                                              : "write 0 for all layers, or a list such as 1-3,5")
                                 .invalidates(flag::compress_activation);
            // An empty value would switch the feature off, and a lone 0 means every layer.
            if (const std::string list = with_commas(text); !list.empty() && list != "0") {
              finding.fix(flag::compress_activation, list);
            }
            return;
          }
        }
      },
  },
  Rule{
    .name = "compress-activation-reversed-range",
    .severity = Severity::warning,
    .why = "A range whose end is below its start is empty, and nothing says so.",
    .upstream = k_validator,
    .bad = "--compress-activation 5-3",
    .good = "--compress-activation 3-5 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        const std::vector<Range> ranges = listed_ranges(c);
        if (const auto range = std::ranges::find_if(ranges, [](const Range& r) { return r.last < r.first; });
            range != ranges.end()) {
          c.report(flag::compress_activation, "the range {} runs backwards, so it names no layer",
                   abridged(range->text))
            .help(fmt::format("write {}-{}", range->last, range->first));
        }
      },
  },
  Rule{
    .name = "compress-activation-layer-repeated",
    .severity = Severity::warning,
    .why = "A layer that is listed twice is compressed once, so one of the two was probably meant to be another.",
    .upstream = k_validator,
    .bad = "--compress-activation 1-4,3",
    .good = "--compress-activation 1-4,6 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        std::vector<Range> ranges = listed_ranges(c);
        std::erase_if(ranges, [](const Range& range) { return range.last < range.first; });
        std::ranges::sort(ranges, {}, &Range::first);
        const auto overlap = std::ranges::adjacent_find(
          ranges, [](const Range& a, const Range& b) { return b.first <= a.last; });
        if (overlap != ranges.end()) {
          c.report(flag::compress_activation, "--compress-activation lists layer {} more than once", overlap[1].first);
        }
      },
  },
  Rule{
    .name = "compress-activation-layer-out-of-range",
    .severity = Severity::warning,
    .why = "These layers count from 1, and 0 means all of them only when it stands alone. Any other number matches no "
           "layer.",
    .upstream = k_layer_wrapper,
    .bad = "--compress-activation 0,9",
    .good = "--compress-activation 1,8 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        for (const Range& range : listed_ranges(c)) {
          if (range.first <= range.last && (range.first < 1 || range.last > c[flag::num_layers])) {
            Finding& finding = c.report(flag::compress_activation,
                                        "{} in --compress-activation reaches outside the layers, which are 1 to {}",
                                        abridged(range.text), c[flag::num_layers]);
            if (range.first < range.last && range.last > limits::k_layers) {
              finding.note(
                fmt::format("the job builds the whole range in memory; the plan's args stop at {}", limits::k_layers));
            }
            finding.help("count the layers from 1, or write 0 alone for all of them");
            return;
          }
        }
      },
  },
  Rule{
    .name = "compress-activation-revalidated",
    .severity = Severity::warning,
    .is_stock_defect = true,
    .why = "A defect of the stock release: validation turns the text into a list, and then runs again inside "
           "TransformerConfig, where it fails on that list. Every value meets it.",
    .upstream = k_validator,
    .bad = "--compress-activation 1-4",
    .good = "--compress-dense level0",
    .check =
      [](Context& c) {
        if (c.is_stack(k_mindspeed) && c.on(flag::compress_activation)) {
          c.report(flag::compress_activation,
                   "stock MindSpeed {} stops on any --compress-activation, because it validates the value twice",
                   c.stack().version)
            .help(
              "make the feature's validate_args skip a value that is already a list, and name that checkout with "
              "--source; or use --compress-dense");
        }
      },
  },
  Rewrite{
    .sets = {flag::compress_activation},
    .because = "its ranges are expanded",
    .apply =
      [](Context& c) {
        if (c.on(flag::compress_activation)) {
          c.set(flag::compress_activation, expanded_layers(c));
        }
      },
  },
  Rule{
    .name = "compress-activation-evaluation",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::evaluation,
    .when = "at the first evaluation, which stops the job",
    .why = "A compressed layer raises an error when its output has no gradient function. In evaluation it has one only "
           "from a linear layer's bias, or from an input that another stage sent. Under --skip-train it also lacks the "
           "number of the step. Only sites that have mended "
           "compress-activation-revalidated get this far.",
    .upstream = k_layer_wrapper,
    .bad = "--compress-activation 0 --eval-iters 10 --disable-bias-linear",
    .good = "--compress-activation 0 --eval-iters 0 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (compresses_activations(c) &&
            (c.on(flag::skip_train) || (!c.on(flag::add_bias_linear) && compresses_first_chunk(c)))) {
          c.report(flag::eval_iters, "compressed layers cannot run in evaluation, and --eval-iters is {}",
                   c[flag::eval_iters])
            .also(flag::compress_activation)
            .fix(flag::eval_iters, 0);
        }
      },
  },
  Rule{
    .name = "compress-activation-with-fused-accumulation",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "in the first step, which stops the job",
    .why = "The hooks on saved tensors give a linear layer its weight back as a plain tensor. That lacks the buffer "
           "which the fused kernel adds the gradient to. Only sites that have mended compress-activation-revalidated "
           "get this far.",
    .upstream = k_layer_wrapper,
    .bad = "--compress-activation 0",
    .good = "--compress-activation 0 --no-gradient-accumulation-fusion",
    .check = check_weights_keep_buffers,
  },
  Rule{
    .name = "compress-activation-with-compress-dense",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why =
      "Both features take over the same saved tensors. MindSpeed documents them as exclusive, and nothing checks it.",
    .upstream = k_documentation,
    .bad = "--compress-activation 0 --compress-dense level0",
    .good = "--compress-activation 0 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (compresses_activations(c) && c.is_one_of(flag::compress_dense, {"level0", "level1"})) {
          c.report(flag::compress_dense, "--compress-activation and --compress-dense are documented as exclusive")
            .also(flag::compress_activation)
            .fix_by_removing(flag::compress_dense);
        }
      },
  },
  Rule{
    .name = "compress-activation-with-activation-recompute",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why =
      "Recomputing the activation function frees a tensor that compression also holds. MindSpeed documents the two "
      "as incompatible, and nothing checks it.",
    .upstream = k_documentation,
    .bad = "--compress-activation 0 --recompute-activation-function",
    .good = "--compress-activation 0 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (compresses_activations(c)) {
          c.require_off(flag::compress_activation, flag::recompute_activation_function);
        }
      },
  },
  Rule{
    .name = "compress-activation-in-fp32",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "Only 16-bit tensors are compressed.",
    .upstream = "MindSpeed:mindspeed/core/memory/compress/adaptor.py:filter_func",
    .bad = "--compress-activation 0 without --bf16",
    .good = "--compress-activation 0 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (compresses_activations(c) && c.is(flag::params_dtype, "fp32")) {
          c.report(flag::compress_activation, "--compress-activation compresses nothing in an fp32 model")
            .missing(flag::bf16)
            .fix(flag::bf16, true)
            .fix_by_removing(flag::compress_activation);
        }
      },
  },
  Rule{
    .name = "compress-activation-with-moe-overlap",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "in the first step, which stops the job",
    .why = "The overlapping MoE layer reads the gradients of the tensors that it saved, and compression hands it "
           "copies that have none. Only sites that have mended compress-activation-revalidated get this far.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/moe_layer_overlap_all2all.py:backward",
    .bad = "--compress-activation 0 --no-gradient-accumulation-fusion --num-experts 8 --expert-model-parallel-size 2 "
           "--disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
           "--moe-alltoall-overlap-comm",
    .good = "--compress-activation 0 --no-gradient-accumulation-fusion --num-experts 8 --expert-model-parallel-size 2 "
            "--disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (compresses_activations(c) && c.is_installed(feature::moe_alltoall_overlap_comm) && compresses_experts(c)) {
          c.report(flag::compress_activation, "the layers of --moe-alltoall-overlap-comm cannot be compressed")
            .also(flag::moe_alltoall_overlap_comm)
            .fix_by_removing(flag::moe_alltoall_overlap_comm)
            .fix_by_removing(flag::compress_activation);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::compress_activation,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::compress_activation); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::compress_activation
