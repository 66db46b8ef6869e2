#include "input/shell/launch/rules.hpp"

#include "input/shell/launch/allocation_mistakes.hpp"
#include "input/shell/launch/option_mistakes.hpp"
#include "input/shell/launch/rendezvous_mistakes.hpp"
#include "input/shell/launch/unstarted.hpp"
#include "input/shell/script.hpp"

namespace trainplan::shell {
namespace {

constexpr std::string_view k_example_script = "train.sh";

}  // namespace

constexpr RuleInfo k_shell_syntax{
  .name = "shell-syntax",
  .why =
    "Bash stops at text that it cannot parse. It runs the commands before it, so an error after the last launch is a "
    "warning.",
  .upstream = "bash",
  .bad = "ARGS=\"--num-layers 8\ntorchrun --nproc_per_node 8 pretrain_gpt.py $ARGS\n",
  .good = "ARGS=\"--num-layers 8\"\ntorchrun --nproc_per_node 8 pretrain_gpt.py $ARGS\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_crlf_line_ends{
  .name = "crlf-line-ends",
  .why =
    "Bash takes the carriage return of a Windows line end for part of a word. It gets into values, and a backslash "
    "before it no longer joins lines. A carriage return alone ends no line at all.",
  .upstream = "bash",
  .bad = "torchrun --nproc_per_node 8 pretrain_gpt.py \\\r\n  --num-layers 8\r\n",
  .good = "torchrun --nproc_per_node 8 pretrain_gpt.py \\\n  --num-layers 8\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_pasted_shell_syntax{
  .name = "pasted-shell-syntax",
  .why =
    "Word processors and input methods make quotes, equals signs, dashes and spaces that only look like the ASCII "
    "ones. To bash they are letters. This is an error if the job would get other flags or devices with them retyped, "
    "and else a warning.",
  .upstream = "bash",
  .bad = "ARGS=\u201C--num-layers 8\u201D\ntorchrun --nproc_per_node 8 pretrain_gpt.py $ARGS\n",
  .good = "ARGS=\"--num-layers 8\"\ntorchrun --nproc_per_node 8 pretrain_gpt.py $ARGS\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_lost_backslash{
  .name = "lost-backslash",
  .why = "A command ends with its line unless a backslash ends the line. The job starts without the flags that follow.",
  .upstream = "bash",
  .bad = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n  --bf16\n",
  .good = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 \\\n  --bf16\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_stray_backslash{
  .name = "stray-backslash",
  .why =
    "A backslash joins two lines only as the last character of the first, and never inside single quotes. Otherwise "
    "the job gets a blank or a backslash as an argument, and outside quotes the command ends there.",
  .upstream = "bash",
  .bad = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 \\ \n  --bf16\n",
  .good = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 \\\n  --bf16\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_comment_ends_command{
  .name = "comment-ends-command",
  .why =
    "A comment ends the command that it is in, even if it ends with a backslash itself. The job starts without the "
    "flags that follow. Comments are safe inside an array.",
  .upstream = "bash",
  .bad = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 \\\n  # --fp16 \\\n  --bf16\n",
  .good = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 \\\n  --bf16\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_comment_in_quotes{
  .name = "comment-in-quotes",
  .why = "Inside quotes, # is an ordinary character. The job gets it as an argument, with the words after it.",
  .upstream = "bash",
  .bad = "ARGS=\"\n  --num-layers 8\n  # --fp16\n\"\ntorchrun --nproc_per_node 8 pretrain_gpt.py $ARGS\n",
  .good = "ARGS=(\n  --num-layers 8\n  # --fp16\n)\ntorchrun --nproc_per_node 8 pretrain_gpt.py \"${ARGS[@]}\"\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_bad_arithmetic{
  .name = "bad-arithmetic",
  .why =
    "Bash computes with whole numbers only. If it cannot work out an expression it drops the command, and the flag "
    "does not get the value.",
  .upstream = "bash",
  .bad = "WARMUP=$((1000 * 0.1))\ntorchrun --nproc_per_node 8 pretrain_gpt.py --lr-warmup-iters $WARMUP\n",
  .good = "WARMUP=$((1000 / 10))\ntorchrun --nproc_per_node 8 pretrain_gpt.py --lr-warmup-iters $WARMUP\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_variable_never_set{
  .name = "variable-never-set",
  .severity = Severity::warning,
  .why =
    "A variable that is not set expands to nothing, so its flag has no value. This is a warning because the job's "
    "environment may set it.",
  .upstream = "bash",
  .bad = "LAYERS=8\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers $LAYER\n",
  .good = "LAYERS=8\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers $LAYERS\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_launcher_options_lost{
  .name = "launcher-options-lost",
  .severity = Severity::warning,
  .why =
    "Without its options a launcher starts its default number of processes: one, for torchrun. Options after the entry "
    "script go to the job's parser instead, which is an error.",
  .upstream = "torchrun",
  .bad = "torchrun $DISTRIBUTED_ARGS pretrain_gpt.py --num-layers 8\n",
  .good = "DISTRIBUTED_ARGS=\"--nproc_per_node 8\"\ntorchrun $DISTRIBUTED_ARGS pretrain_gpt.py --num-layers 8\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_flags_never_passed{
  .name = "flags-never-passed",
  .severity = Severity::warning,
  .why =
    "A variable holds training flags and nothing uses it, so the job runs without them. Profiling flags, and a "
    "variable whose use is commented out, count as set aside on purpose.",
  .upstream = "bash",
  .bad = "MEMORY_ARGS=\"--recompute-activations\"\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .good =
    "MEMORY_ARGS=\"--recompute-activations\"\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 "
    "$MEMORY_ARGS\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_unfilled_placeholder{
  .name = "unfilled-placeholder",
  .severity = Severity::warning,
  .why =
    "Published scripts leave text such as \"your data path\", <path> or {{ name }} to be replaced, and the job cannot "
    "start until that is done. The rest of the launch is still checked.",
  .upstream = "bash",
  .bad = "DATA=\"your data path\"\ntorchrun --nproc_per_node 8 pretrain_gpt.py --data-path $DATA\n",
  .good = "DATA=/data/web_text_document\ntorchrun --nproc_per_node 8 pretrain_gpt.py --data-path $DATA\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_default_assumed{
  .name = "default-assumed",
  .severity = Severity::note,
  .why =
    "The script takes a value from its environment or its arguments, and has a default for it. The default was "
    "checked; --env and --arg supply another value.",
  .upstream = "bash",
  .bad = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers ${LAYERS:-8}\n",
  .good = "LAYERS=8\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers $LAYERS\n",
  .example_file = k_example_script,
};

constexpr RuleInfo k_sourced_file_unread{
  .name = "sourced-file-unread",
  .severity = Severity::note,
  .why =
    "The script takes variables from a file that is not here, or cannot be read. Whatever the script does not set "
    "itself is then unknown.",
  .upstream = "bash",
  .bad = "source /site/missing/settings.sh\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers $LAYERS\n",
  .good = "LAYERS=8\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers $LAYERS\n",
  .example_file = k_example_script,
};

std::span<const RuleInfo* const> rules() {
  static constexpr const RuleInfo* k_rules[] = {
    &k_shell_syntax,          &k_crlf_line_ends,          &k_pasted_shell_syntax,
    &k_lost_backslash,        &k_stray_backslash,         &k_comment_ends_command,
    &k_comment_in_quotes,     &k_bad_arithmetic,          &k_variable_never_set,
    &k_launcher_options_lost, &k_launcher_option_invalid, &k_launcher_adds_unknown_flag,
    &k_master_is_localhost,   &k_nodes_share_rank,        &k_launcher_for_each_task,
    &k_more_than_allocated,   &k_flags_never_passed,      &k_unfilled_placeholder,
    &k_default_assumed,       &k_sourced_file_unread,     &k_script_stops_before_launch,
    &k_launch_not_followed};
  return k_rules;
}

}  // namespace trainplan::shell
