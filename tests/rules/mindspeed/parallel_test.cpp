// Boundaries of the Ascend rules for patches, context parallelism, tensor parallelism and attention.

#include <doctest/doctest.h>

#include <algorithm>

#include "base/text.hpp"
#include "engine/resolution.hpp"
#include "flags/handles.hpp"
#include "support/example.hpp"

namespace trainplan::testing {
namespace {

constexpr std::string_view k_2x2 = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --use-flash-attn ";

struct GridCase {
  std::string_view stack;
  /// Added to a 2 by 2 grid.
  std::string_view flags;
  std::string_view rule;
  bool is_raised;
};

Resolution resolved_on(const Example& example) {
  return resolve(*example.checked.job);
}

}  // namespace

TEST_CASE("context parallelism: boundaries") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "--context-parallel-size 8 --cp-window-size 3", "cp-window-size-invalid", true},
    {"mindspeed", "--context-parallel-size 8 --cp-window-size 0", "cp-window-size-invalid", true},
    {"mindspeed", "--context-parallel-size 8 --cp-window-size 4", "cp-window-size-invalid", false},
    {"mindspeed", "--cp-window-size 3", "cp-window-size-invalid", false},
    {"mindspeed",
     "--context-parallel-size 8 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2 --cp-window-size 4",
     "cp-window-size-invalid", true},
    {"mindspeed", "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 0",
     "hybrid-cp-ulysses-degree-invalid", true},
    {"mindspeed", "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 1",
     "hybrid-cp-ulysses-degree-invalid", false},
    {"mindspeed",
     "--context-parallel-size 4 --context-parallel-algo ulysses_cp_algo --encoder-seq-length 4092 without --seq-length",
     "encoder-sequence-not-divisible-by-cp", false},
    {"mindspeed", "--context-parallel-size 4 --seq-length 4092", "encoder-sequence-not-divisible-by-cp", false},
    {"mindspeed", "--context-parallel-size 2 --use-flash-attn without --transformer-impl",
     "cp-without-stated-transformer-impl", false},
    {"mindspeed-llm", "--context-parallel-size 1 --use-flash-attn without --transformer-impl",
     "cp-without-stated-transformer-impl", false},
    {"mindspeed", "--context-parallel-size=2", "cp-size-joined-by-equals-sign", false},
    {"mindspeed-llm", "--context-parallel-size=1", "cp-size-joined-by-equals-sign", false},
    {"mindspeed", "--context-parallel-size 2 --context-parallel-algo adaptive_cp_algo", "adaptive-cp-without-mask",
     true},
    {"mindspeed", "--context-parallel-size 2 --context-parallel-algo adaptive_cp_algo --seq-length 2048",
     "adaptive-cp-without-mask", false},
    {"mindspeed", "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --attention-mask-type general",
     "general-mask-lets-gpt-see-ahead", true},
    {"mindspeed",
     "--context-parallel-size 4 --context-parallel-algo ulysses_cp_algo --transformer-impl transformer_engine "
     "--group-query-attention --num-query-groups 2",
     "key-value-heads-not-divisible-by-ulysses-cp", false},
    {"mindspeed-llm", "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --shape-order BNSD",
     "kv-allgather-with-other-shape-order", false},
    {"mindspeed",
     "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --context-parallel-kv-cache-policy full "
     "--transformer-impl transformer_engine",
     "ulysses-kv-cache-without-repeated-heads", false},
    {"mindspeed",
     "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --context-parallel-kv-cache-policy full "
     "--transformer-impl transformer_engine",
     "cp-kv-cache-ignored", true},
    {"mindspeed",
     "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ulysses-allgather-kv "
     "--group-query-attention --num-query-groups 4",
     "ulysses-allgather-kv-with-several-heads", false},
    {"mindspeed-llm", "pretrain_mamba.py --context-parallel-size 2 --context-parallel-algo mamba_cp_algo",
     "mamba-cp-with-attention-layers", false},
    {"mindspeed-llm",
     "--reset-attention-mask --context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2",
     "packed-causal-with-unsupported-cp-algo", true},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("attention: boundaries") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "--use-fusion-attn-v2 --sparse-mode 4", "flash-attention-sparse-mode-unsupported", true},
    {"mindspeed-llm", "--use-fusion-attn-v2 --sparse-mode 4", "flash-attention-sparse-mode-unsupported", false},
    {"mindspeed", "--context-parallel-size 2 --sparse-mode 4", "flash-attention-sparse-mode-unsupported", true},
    {"mindspeed", "--transformer-impl transformer_engine --context-parallel-size 2",
     "transformer-engine-without-flash-attention", false},
    {"mindspeed", "pretrain_bert.py --transformer-impl transformer_engine",
     "transformer-engine-without-flash-attention", false},
    {"mindspeed", "--reset-attention-mask --context-parallel-size 2 --attention-mask-type general",
     "packed-documents-without-flash-attention", false},
    {"mindspeed-llm", "--position-embedding-type alibi --use-flash-attn --shape-order BSH",
     "alibi-with-other-shape-order", false},
    {"mindspeed-llm", "--position-embedding-type alibi --use-flash-attn --reset-attention-mask",
     "alibi-with-other-shape-order", true},
    {"mindspeed-llm", "--full-attention-interval 1 --tensor-model-parallel-size 2", "linear-attention-with-tp-or-cp",
     false},
    {"mindspeed-llm", "--use-global-aux-loss --pipeline-model-parallel-size=1", "global-aux-loss-with-pipeline", true},
    {"mindspeed-llm", "--position-embedding-type alibi --context-parallel-size=1", "unfused-alibi-with-stated-cp-size",
     false},
    {"mindspeed-llm", "--position-embedding-type=alibi --use-flash-attn", "patch-missed-after-equals-sign", false},
    {"mindspeed-llm", "--fp8-format=e4m3", "patch-missed-after-equals-sign", true},
    {"mindspeed-llm", "--use-global-aux-loss", "global-aux-loss-with-pipeline", true},
    {"mindspeed-llm", "--position-embedding-type rope --rope-scaling-type llama3", "rope-scaling-setting-missing",
     true},
    {"mindspeed-llm", "--rope-scaling-type llama3", "rope-scaling-setting-missing", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("TP-2D: boundaries") {
  constexpr GridCase k_cases[] = {
    {"mindspeed", "--tp-x 0", "tp-2d-grid-mismatch", true},
    {"mindspeed", "--tp-x -2 --tp-y -2", "tp-2d-grid-mismatch", true},
    {"mindspeed", "--tp-x 3 --tp-y 1", "tp-2d-grid-mismatch", true},
    {"mindspeed", "--tp-x 9223372036854775807 --tp-y 9223372036854775807", "tp-2d-grid-mismatch", true},
    {"mindspeed", "", "patch-collision", false},
    {"mindspeed", "--context-parallel-size 2", "tp-2d-ring-patch-collision", false},
    {"mindspeed-llm", "", "tp-2d-ring-patch-collision", false},
    {"mindspeed-llm", "--context-parallel-size 2", "tp-2d-attention-not-joined-over-y", false},
    // A sequence must divide by x and by y, but not by their product.
    {"mindspeed", "--context-parallel-algo ulysses_cp_algo --seq-length 4094", "tp-2d-sequence-not-divisible", false},
    {"mindspeed", "--seq-length 4094", "tp-2d-sequence-not-divisible", true},
    {"mindspeed", "--context-parallel-algo ulysses_cp_algo --seq-length 4094 --enable-overlap-matmul-with-rs",
     "tp-2d-sequence-not-divisible", true},
    {"mindspeed", "--num-attention-heads 2", "tp-2d-heads-not-divisible-by-tp", true},
    {"mindspeed", "--num-attention-heads 1", "tp-2d-heads-not-divisible-by-tp", false},
    {"mindspeed", "--num-attention-heads 1", "heads-not-divisible-by-tp-x", true},
    {"mindspeed", "--num-experts 4 --disable-bias-linear --moe-grouped-gemm", "tp-2d-with-unsupported-experts", false},
    {"mindspeed", "--moe-expert-capacity-factor 1 --moe-token-dispatcher-type alltoall_seq",
     "expert-capacity-with-other-dispatcher", false},
    // The 1D linears are built first, so the MLP's width must divide by the whole grid.
    {"mindspeed", "--ffn-hidden-size 4094", "ffn-not-divisible-by-tp", true},
    {"mindspeed-llm", "--ffn-hidden-size 4094", "ffn-not-divisible-by-tp", true},
    {"mindspeed-llm", "--qk-layernorm", "tp-2d-with-qk-layernorm", false},
    {"mindspeed-llm", "--qk-layernorm --spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec",
     "tp-2d-with-qk-layernorm", true},
    {"mindspeed", "--qk-layernorm --multi-latent-attention", "tp-2d-with-qk-layernorm", false},
    {"mindspeed-llm", "--multi-latent-attention", "tp-2d-with-latent-attention", false},
    {"mindspeed-llm", "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo",
     "tp-2d-ulysses-exchanges-twice", false},
    {"mindspeed-llm", "--save out --save-interval 50", "tp-2d-with-distributed-checkpoint", false},
    {"mindspeed", "--save out --save-interval 50 --no-save-optim", "tp-2d-with-distributed-checkpoint", true},
    {"mindspeed", "--recompute-activations", "selective-recompute-without-modules", true},
  };
  for (const GridCase& row : k_cases) {
    const std::string example = std::string(k_2x2).append(row.flags);
    const RuleCase whole{row.stack, example, row.rule, row.is_raised};
    check_rule_cases({&whole, 1});
  }
}

TEST_CASE("CoC: boundaries") {
  const auto is_uneven = [](const std::string& flags) {
    return check_example("mindspeed",
                         "--tensor-model-parallel-size 2 --use-ascend-coc --coc-parallel-num 4 "
                         "--seq-length 4092 " +
                           flags)
      .raises("coc-tokens-not-divisible");
  };
  CHECK(is_uneven("--sequence-parallel"));
  CHECK_FALSE(is_uneven("--sequence-parallel --micro-batch-size 2"));
  CHECK_FALSE(is_uneven("--sequence-parallel --coc-mode 1"));
  CHECK_FALSE(is_uneven("--sequence-parallel --coc-fused-kernel"));
}

TEST_CASE("TP-2D says both that nanopipe is forbidden and that it is gone") {
  const Example example = check_example("mindspeed", std::string(k_2x2).append("--use-nanopipe"));
  const Diagnostic* finding = example.find("tp-2d-with-nanopipe");
  REQUIRE(finding != nullptr);
  CHECK(finding->message == "--tp-2d cannot be used with --use-nanopipe");
  CHECK(std::ranges::any_of(finding->notes, [](const std::string& note) { return contains(note, "dropped"); }));
}

TEST_CASE("a patch collision names both features and their flags, once for the pair") {
  const Example example = check_example("mindspeed", "--use-flash-attn --unaligned-linear --reset-attention-mask");
  REQUIRE(example.rules(Severity::error) == "patch-collision");
  CHECK(example.find("patch-collision")->message ==
        "features unaligned-linear (--unaligned-linear) and reset-attention-mask (--reset-attention-mask) both replace "
        "megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding.get_rotary_seq_len");
}

TEST_CASE("a pair that a validator rejects is not reported as a collision too") {
  CHECK(check_example("mindspeed", "--unaligned-linear --use-ascend-coc").rules(Severity::error) ==
        "unaligned-linear-with-other-linears");
}

TEST_CASE("the older config's limit on the dispatcher is reported once") {
  CHECK(check_example("mindspeed", "--tp-2d --moe-expert-capacity-factor 1").rules(Severity::error) ==
        "expert-capacity-with-other-dispatcher");
}

TEST_CASE("a low optimization level names the flags that it switches off") {
  const Example example = check_example("mindspeed", "--optimization-level 0 --use-flash-attn --noop-layers 0,7");
  const Diagnostic* finding = example.find("feature-off-at-optimization-level");
  REQUIRE(finding != nullptr);
  CHECK(finding->message == "--optimization-level 0 switches off --noop-layers and --use-flash-attn");
  CHECK_FALSE(check_example("mindspeed", "--optimization-level 0").raises("feature-off-at-optimization-level"));
}

TEST_CASE("the optimizer class follows the patches") {
  constexpr std::string_view k_rows[][3] = {
    {"megatron", "", "FusedAdam"},
    {"megatron", "--optimizer sgd", "FusedSGD"},
    {"mindspeed", "", "AdamW"},
    {"mindspeed", "--optimizer sgd", "SGD"},
    {"mindspeed", "--optimizer-selection fused_torch_adamw", "FusedTorchAdamW"},
    {"mindspeed", "--optimizer-selection fused_ema_adamw", "FusedEmaAdamW"},
    {"mindspeed", "--optimizer-selection fused_ema_adamw --optimization-level 1", "FusedAdam"},
    {"mindspeed", "--quant-grads", "quant_adamw.AdamW"},
    {"mindspeed", "--quant-states fp8 --optimizer-selection fused_ema_adamw", "quant_adamw.AdamW"},
    {"mindspeed-llm", "--quant-states fp8 --o2-optimizer --optimization-level 0", "quant_adamw.AdamW"},
    {"mindspeed-llm", "--optimizer-selection fused_torch_adamw --o2-optimizer", "O2AdamW"},
  };
  for (const auto& row : k_rows) {
    INFO(std::string(row[0]), " ", std::string(row[1]));
    const Example example = check_example(row[0], row[1]);
    CHECK(resolved_on(example).values[flag::optimizer_class.index].to_string() == std::string(row[2]));
  }
}

}  // namespace trainplan::testing
