#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/edits.hpp"
#include "base/limits.hpp"
#include "check/examples.hpp"
#include "check/fix_steps.hpp"
#include "check/launch_change.hpp"
#include "flags/handles.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

/// The text after the first revision that makes the change and no other, or "none".
std::string revised(const std::string& name, const std::string& text, const Edit& change) {
  const CheckOptions options{.stack = "mindspeed", .is_partial = true};
  const Example example = check_text(name, text, options);
  const Job& job = *example.checked.job;
  const FixStep step = steps_for(job, {&change, 1}, {}, edit::Editors(*job.launch)).at(0);
  for (edit::Revision revision : step.revisions) {
    REQUIRE(put_in_order(revision.edits));
    const std::string edited = edited_bytes(*job.launch->where.file, revision.edits);
    const Input again = read_input_bytes(name, edited, {});
    if (again.launches.size() == 1 &&
        change_between(step.intended, again.launches.front(), job.setup->flags(), {}).is_empty()) {
      return edited;
    }
  }
  return "none";
}

struct Rewriting {
  std::string before;
  Edit change;
  std::string after;
};

/// An `@` stands for the start of a launch command.
void check_rewritings(const std::string& name, const std::vector<Rewriting>& rows) {
  const auto expanded = [](std::string text) {
    const std::size_t at = text.find('@');
    return at == std::string::npos ? text : text.replace(at, 1, "torchrun pretrain_gpt.py --num-layers 2");
  };
  for (const Rewriting& row : rows) {
    CHECK(revised(name, expanded(row.before), row.change) == expanded(row.after));
  }
}

const Edit k_set_seed(flag::seed, 7);
const Edit k_add_topk(flag::moe_router_topk, 4);
const Edit k_add_swiglu(flag::swiglu, true);
const Edit k_remove_swiglu(flag::swiglu, false);
const Edit k_remove_seed(flag::seed, Value());
const Edit k_set_ranks(flag::profile_ranks, Value(Value::List{3, 4, 5}));
const Edit k_set_pattern(flag::moe_layer_freq, Value("([0]+[1])*2"));

}  // namespace

TEST_CASE("a script's value is set in its variable if nothing else changes, and else at the flag") {
  check_rewritings("t.sh",
                   {
                     {"@ --seed 1 # one\n", k_set_seed, "@ --seed 7 # one\n"},
                     {"@ --seed=\"1\"", k_set_seed, "@ --seed=\"7\""},
                     {"S='1'\n@ --seed \"${S}\"", k_set_seed, "S='7'\n@ --seed \"${S}\""},
                     {"S=${S:-1}\n@ --seed=$S", k_set_seed, "S=${S:-7}\n@ --seed=$S"},
                     {"S=$((2 * 4))\n@ --seed $S", k_set_seed, "S=7\n@ --seed $S"},
                     {"S=1\n@ --seed $S --save run$S", k_set_seed, "S=1\n@ --seed 7 --save run$S"},
                     {"S=1\nexport T=$S\n@ --seed $S", k_set_seed, "S=1\nexport T=$S\n@ --seed 7"},
                     {"N=1\nS=$N\n#S=$M\n@ --seed $S --lr $N", k_set_seed, "N=1\nS=7\n#S=$M\n@ --seed $S --lr $N"},
                     {"export A='--seed 1'\n@ $A", k_set_seed, "export A='--seed 7'\n@ $A"},
                     {"@ --seed 1 --lr 1 --seed 1", k_set_seed, "@ --seed 7 --lr 1 --seed 7"},
                     {"R=0\n@ --profile-ranks $R", k_set_ranks, "R='3 4 5'\n@ --profile-ranks $R"},
                     {"@ --profile-ranks \"0\" \"1\" --bf16", k_set_ranks, "@ --profile-ranks 3 4 5 --bf16"},
                     {"@ --moe-layer-freq 1", k_set_pattern, "@ --moe-layer-freq '([0]+[1])*2'"},
                     {"A=\"--moe-layer-freq 1\"\n@ $A", k_set_pattern, "A=\"--moe-layer-freq ([0]+[1])*2\"\n@ $A"},
                   });
}

TEST_CASE("a new flag goes beside its kin, in the style of their block") {
  check_rewritings("t.sh",
                   {
                     {"M=\"\n  --num-experts 8\n\"\n@ $M --lr 1", k_add_topk,
                      "M=\"\n  --num-experts 8\n  --moe-router-topk 4\n\"\n@ $M --lr 1"},
                     {"M=\"--bf16 \\\n\t--num-experts 8\"\n@ $M", k_add_topk,
                      "M=\"--bf16 \\\n\t--num-experts 8 \\\n\t--moe-router-topk 4\"\n@ $M"},
                     {"M=(\n  --num-experts 8 # few\n)\n@ ${M[@]}", k_add_topk,
                      "M=(\n  --num-experts 8 # few\n  --moe-router-topk 4\n)\n@ ${M[@]}"},
                     {"@ \\\n  --num-experts=8 \\\n  --lr=1", k_add_topk,
                      "@ \\\n  --num-experts=8 \\\n  --moe-router-topk=4 \\\n  --lr=1"},
                     {"@ \\\n  --num-experts 8 | tee log\n", k_add_topk,
                      "@ \\\n  --num-experts 8 \\\n  --moe-router-topk 4 | tee log\n"},
                     {"@ \"--num-experts\" \"8\"", k_add_topk, "@ \"--num-experts\" \"8\" \"--moe-router-topk\" \"4\""},
                     {"M='--num-experts 8'\n@ $M", k_add_topk, "M='--num-experts 8 --moe-router-topk 4'\n@ $M"},
                   });
}

TEST_CASE("a removed flag leaves no empty line, empty word or loose backslash") {
  check_rewritings("t.sh", {
                             {"@ \\\n  --swiglu \\\n  --bf16\n", k_remove_swiglu, "@ \\\n  --bf16\n"},
                             {"@ \\\n  --swiglu\necho done\n", k_remove_swiglu, "@\necho done\n"},
                             {"@ \"--swiglu\" --bf16", k_remove_swiglu, "@ --bf16"},
                             {"@ --swiglu --bf16 --swiglu", k_remove_swiglu, "@ --bf16"},
                             {"A=\"--swiglu\"\n@ $A", k_remove_swiglu, "A=\"\"\n@ $A"},
                             {"A=\"--bf16 \\\n  --swiglu\"\n@ $A", k_remove_swiglu, "A=\"--bf16\"\n@ $A"},
                             {"A=(\n  --seed 1 # why\n)\n@ ${A[*]}", k_remove_seed, "A=(\n  # why\n)\n@ ${A[*]}"},
                             {"S=1\n@ --seed \"$S\" --bf16", k_remove_seed, "S=1\n@ --bf16"},
                           });
}

TEST_CASE("a flag file keeps its line ends and quotes") {
  check_rewritings("t.args",
                   {
                     {"--lr 1\r\n--seed '1'\r\n", k_set_seed, "--lr 1\r\n--seed '7'\r\n"},
                     {"--num-experts 8\r\n--lr 1", k_add_topk, "--num-experts 8\r\n--moe-router-topk 4\r\n--lr 1"},
                     {"--lr 1\r\n--seed 1", k_remove_seed, "--lr 1"},
                     {"--lr 1 \\\n--seed 1 \\\n--bf16\n", k_remove_seed, "--lr 1 \\\n--bf16\n"},
                   });
}

TEST_CASE("a YAML key is set, added and removed in the style of its group") {
  check_rewritings(
    "t.yaml",
    {
      {"args:\n  seed: 1  # one\n", k_set_seed, "args:\n  seed: 7  # one\n"},
      {"x_s: &s 1\nargs:\n  seed: *s\n", k_set_seed, "x_s: &s 7\nargs:\n  seed: *s\n"},
      {"args:\n  lr: &s 1\n  seed: *s\n", k_set_seed, "args:\n  lr: &s 1\n  seed: 7\n"},
      {"args:\n  profile_ranks:\n    - 0\n  lr: 1\n", k_set_ranks,
       "args:\n  profile_ranks:\n    - 3\n    - 4\n    - 5\n  lr: 1\n"},
      {"args: {profile_ranks: [0]}", k_set_ranks, "args: {profile_ranks: [3, 4, 5]}"},
      {"args:\n  moe_layer_freq: 1\n", k_set_pattern, "args:\n  moe_layer_freq: \"([0]+[1])*2\"\n"},
      {"args:\r\n  moe:\r\n    num-experts: 8 # few\r\n  lr: 1\r\n", k_add_topk,
       "args:\r\n  moe:\r\n    num-experts: 8 # few\r\n    moe-router-topk: 4\r\n  lr: 1\r\n"},
      {"args:\n  swiglu: false\n  lr: 1\n", k_add_swiglu, "args:\n  swiglu: true\n  lr: 1\n"},
      {"args: {num_experts: 8}", k_add_topk, "args: {num_experts: 8, moe_router_topk: 4}"},
      {"args:\n  seed: 1\n  lr: 1\n", k_remove_seed, "args:\n  lr: 1\n"},
      {"args:\n  seed: 1 # why\n  lr: 1\n", k_remove_seed, "args:\n  # why\n  lr: 1\n"},
      {"args:\n  run:\n    seed: 1\n  lr: 1\n", k_remove_seed, "args:\n  run:\n    {}\n  lr: 1\n"},
      {"MODEL_ARGS:\n  --num-experts: 8\n", k_add_topk, "MODEL_ARGS:\n  --num-experts: 8\n  --moe-router-topk: 4\n"},
      {"MODEL_ARGS:\n  --profile-ranks: 0\n", k_set_ranks, "MODEL_ARGS:\n  --profile-ranks: \"3 4 5\"\n"},
    });
}

TEST_CASE("JSON stays JSON") {
  check_rewritings(
    "t.json",
    {
      {"{\"args\": {\n\t\"num_experts\": 8\n}}", k_add_topk,
       "{\"args\": {\n\t\"num_experts\": 8,\n\t\"moe_router_topk\": 4\n}}"},
      {"{\"args\": {\n  \"seed\": 1,\n  \"lr\": 1\n}}", k_remove_seed, "{\"args\": {\n  \"lr\": 1\n}}"},
      {"{\"args\": {\n  \"lr\": 1,\n  \"seed\": 1\n}}", k_remove_seed, "{\"args\": {\n  \"lr\": 1\n}}"},
      {R"({"args":{"seed":1,"lr":1}})", k_remove_seed, R"({"args":{"lr":1}})"},
      {R"({"args":{"optimizer":"adam"}})", Edit(flag::optimizer, Value("sgd")), R"({"args":{"optimizer":"sgd"}})"},
    });
}

TEST_CASE("trying fixes stops when the input's share of work is spent") {
  const std::string flags = fmt::format("{} --group-query-attention --num-query-groups 4 --tensor-model-parallel-size",
                                        k_example_base);
  const auto request = std::make_shared<const ReadRequest>(
    ReadRequest{"t.sh", fmt::format("TP=8\ntorchrun --nproc_per_node 8 pretrain_gpt.py {} $TP", flags)});
  const auto help_with = [&](std::size_t work_bytes) {
    Example example{read_request(*request)};
    example.checked = check_launch(example.input.launches.at(0), {}, {request, 0, 1, work_bytes});
    return example.find("query-groups-not-divisible-by-tp")->help;
  };
  CHECK(help_with(limits::k_fix_work_bytes / 2).starts_with("set TP=4;"));
  CHECK(help_with(limits::k_fix_work_bytes + 1).starts_with("run with --tensor-model-parallel-size 4;"));
}
