// TP-2D's overlap flags and fused kernel.

#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::tp_2d_overlap {
namespace {

constexpr std::string_view k_forward =
  "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/linear_2d_split_along_first_dim.py:forward";
constexpr std::string_view k_backward =
  "MindSpeed:mindspeed/core/tensor_parallel/tp_2d/linear_2d_split_along_first_dim.py:backward";

bool is_in_effect(Reader& c, Flag option) {
  return c.on(option) && is_enabled_by(c, flag::tp_2d) && !c.on(flag::use_legacy_models);
}

void check_bias(Context& c) {
  for (const Flag overlap : {flag::enable_overlap_matmul_with_rs, flag::enable_overlap_ag_with_matmul}) {
    if (is_in_effect(c, overlap) && c.on(flag::add_bias_linear)) {
      const bool is_first_linear = overlap == flag::enable_overlap_matmul_with_rs;
      c.report(overlap, "{} adds the bias of the MLP's {} linear {} times", c.spelling(overlap),
               is_first_linear ? "first" : "second", c[is_first_linear ? flag::tp_y : flag::tp_x] + 1)
        .missing(flag::add_bias_linear)
        .fix(flag::add_bias_linear, false)
        .fix_by_removing(overlap);
      return;
    }
  }
}

void check_one_forward_option(Context& c) {
  std::vector<Flag> chosen;
  for (const Flag option :
       {flag::enable_overlap_ag_with_matmul, flag::enable_overlap_matmul_with_rs, flag::coc_fused_kernel}) {
    if (is_in_effect(c, option)) {
      chosen.push_back(option);
    }
  }
  if (chosen.size() > 1) {
    c.report(chosen[1], "TP-2D's guide allows only one of {} and {}", c.spelling(chosen[0]), c.spelling(chosen[1]))
      .fix_by_removing(chosen[1])
      .fix({{chosen[0], Value()}, {chosen[1], Value()}});
  }
}

void check_fused_backward_grid(Context& c) {
  if (!is_in_effect(c, flag::enable_backward_overlap_ag_with_matmul) || !c.on(flag::coc_fused_kernel)) {
    return;
  }
  if (const Int x = c[flag::tp_x]; x * c[flag::tp_y] != 16 || (x != 8 && x != 2)) {
    c.report(flag::enable_backward_overlap_ag_with_matmul,
             "the fused backward kernel is written for a grid of 8 by 2 or 2 by 8, not {} by {}", x, c[flag::tp_y])
      .fix_by_removing(flag::enable_backward_overlap_ag_with_matmul);
  }
}

constexpr Rule k_several_forward_overlaps{
  .name = "tp-2d-several-forward-overlaps",
  .severity = Severity::warning,
  .moment = Moment::train,
  .since = release::mindspeed(26, 0),
  .why =
    "The guide allows one of the two forward overlaps and the fused kernel. No code checks: each overlap goes to "
    "a different linear of the MLP, and displaces the fused kernel there.",
  .upstream = "MindSpeed:docs/zh/features/tensor-parallel-2d.md",
  .bad =
    "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-ag-with-matmul "
    "--enable-overlap-matmul-with-rs --use-flash-attn",
  .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-ag-with-matmul --use-flash-attn",
  .check = check_one_forward_option,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "tp-2d-gather-overlap-with-odd-y",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Even members of the ring send on one communicator and odd members on its twin. With an odd number the first "
      "and the last are both even, so one sends where the other does not listen, and the job hangs.",
    .upstream = k_forward,
    .bad = "WORLD_SIZE=3 --tensor-model-parallel-size 3 --tp-2d --tp-y 3 --hidden-size 1536 --num-attention-heads 24 "
           "--seq-length 3072 --enable-overlap-ag-with-matmul --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-ag-with-matmul --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_in_effect(c, flag::enable_overlap_ag_with_matmul) && c[flag::tp_y] > 1 && c[flag::tp_y] % 2 == 1) {
          c.report(flag::enable_overlap_ag_with_matmul, "--enable-overlap-ag-with-matmul hangs with the odd {}",
                   c.shown(flag::tp_y))
            .fix_by_removing(flag::enable_overlap_ag_with_matmul);
        }
      },
  },
  Rule{
    .name = "tp-2d-fused-kernel-with-micro-batch",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The fused forward sizes its output from the sequence length and leaves out the batch, so the buffer is too "
           "small for more than one sample.",
    .upstream = k_forward,
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --coc-fused-kernel --micro-batch-size 2 "
           "--use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --coc-fused-kernel --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_in_effect(c, flag::coc_fused_kernel)) {
          c.require_equal(flag::coc_fused_kernel, flag::micro_batch_size, 1);
        }
      },
  },
  Rule{
    .name = "tp-2d-scatter-overlap-scrambles-batch",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Its reshapes take the merged sequence and batch axis for the sequence. The shapes come out right, so nothing "
      "fails, but the MLP's output is added to the wrong tokens.",
    .upstream = k_forward,
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-matmul-with-rs "
           "--micro-batch-size 2 --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-matmul-with-rs --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_in_effect(c, flag::enable_overlap_matmul_with_rs) && c[flag::tp_y] > 1 &&
            c[flag::micro_batch_size] > 1) {
          c.report(flag::enable_overlap_matmul_with_rs,
                   "--enable-overlap-matmul-with-rs mixes up the tokens of a microbatch of {} samples",
                   c[flag::micro_batch_size])
            .fix_by_removing(flag::enable_overlap_matmul_with_rs)
            .fix(flag::micro_batch_size, 1);
        }
      },
  },
  Rule{
    .name = "tp-2d-scatter-overlap-without-y",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "A piece is copied into the result only when its reduce-scatter returns a handle, and a group of one rank "
           "returns none.",
    .upstream = k_forward,
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --enable-overlap-matmul-with-rs --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-matmul-with-rs --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_in_effect(c, flag::enable_overlap_matmul_with_rs) && c[flag::tp_y] == 1) {
          c.report(flag::enable_overlap_matmul_with_rs,
                   "with --tp-y 1, --enable-overlap-matmul-with-rs makes the MLP return uninitialized memory")
            .also(flag::tp_y)
            .fix_by_removing(flag::enable_overlap_matmul_with_rs);
        }
      },
  },
  Rule{
    .name = "tp-2d-overlap-repeats-bias",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "Every rank adds the bias to its partial product before these are summed, and the caller adds it once more. "
           "Biases start at zero, which hides this in the first step.",
    .upstream = k_forward,
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-ag-with-matmul --use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-overlap-ag-with-matmul "
            "--disable-bias-linear --use-flash-attn",
    .check = check_bias,
  },
  k_several_forward_overlaps,
  variant_of(k_several_forward_overlaps,
             {.before = release::mindspeed(26, 0), .upstream = "MindSpeed:docs/features/tensor-parallel-2d.md"}),
  Rule{
    .name = "tp-2d-backward-overlap-without-fused-kernel",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "The overlapped backward exists only as a fused kernel. Alone, the flag creates extra communicators and "
           "changes nothing else.",
    .upstream = k_backward,
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-backward-overlap-ag-with-matmul "
           "--use-flash-attn",
    .good = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-backward-overlap-ag-with-matmul "
            "--coc-fused-kernel --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_in_effect(c, flag::enable_backward_overlap_ag_with_matmul) && !c.on(flag::coc_fused_kernel)) {
          c.report(flag::enable_backward_overlap_ag_with_matmul,
                   "--enable-backward-overlap-ag-with-matmul has no effect without --coc-fused-kernel")
            .missing(flag::coc_fused_kernel)
            .fix_by_removing(flag::enable_backward_overlap_ag_with_matmul)
            .fix(flag::coc_fused_kernel, true);
        }
      },
  },
  Rule{
    .name = "tp-2d-fused-backward-on-other-grid",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why =
      "The kernel's communication domain is worked out from the local device index, by rules for 16 devices in one "
      "node. What it does on another grid has not been confirmed.",
    .upstream = k_backward,
    .bad = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --enable-backward-overlap-ag-with-matmul "
           "--coc-fused-kernel --use-flash-attn",
    .good = "WORLD_SIZE=16 --tensor-model-parallel-size 16 --tp-2d --tp-x 8 --tp-y 2 "
            "--enable-backward-overlap-ag-with-matmul --coc-fused-kernel --use-flash-attn",
    .check = check_fused_backward_grid,
  },
};

const Registration k_registration(part::tp_2d_overlap, k_steps);

}  // namespace
}  // namespace trainplan::features::tp_2d_overlap
