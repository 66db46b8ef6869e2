#include <doctest/doctest.h>
#include <fmt/core.h>

#include "base/text.hpp"
#include "input/reading.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

constexpr std::string_view k_valid_flags =
  "--num-layers 8 --hidden-size 512 --num-attention-heads 8 --seq-length 128 --max-position-embeddings 128 "
  "--micro-batch-size 1 --train-iters 9 --lr 1e-4 --bf16 --tokenizer-type NullTokenizer --vocab-size 32000 --mock-data "
  "--transformer-impl local";

using PastedCase = std::pair<const char*, const char*>;

/// `~` stands for a no-break space, which would not show here.
std::string with_no_break_spaces(std::string_view text) {
  return replace_all(text, "~", "\u00A0");
}

/// Each error and warning as `severity rule CAUSE`, where the cause is the code point or the encoding that it names.
std::string verdict_on(const Example& example) {
  std::vector<std::string> verdicts;
  for (const Diagnostic& finding : example.checked.diagnostics) {
    const std::string text = finding.message + finding.help;
    const std::size_t code = text.find("U+");
    if (finding.severity != Severity::note) {
      verdicts.push_back(fmt::format("{} {}{}{}", name_of(finding.severity), finding.rule->name,
                                     code != std::string::npos ? " " + text.substr(code + 2, 4) : "",
                                     contains(text, "GBK") ? " GBK" : ""));
    }
  }
  return join(verdicts, ", ");
}

/// RUN stands for a valid launch, and FLAGS for its flags.
Example check_pasted_script(std::string_view text) {
  const std::string script = replace_all(text, "RUN", "torchrun --nproc_per_node 8 pretrain_gpt.py FLAGS");
  return check_text("train.sh", with_no_break_spaces(replace_all(script, "FLAGS", k_valid_flags)));
}

void check_pasted_scripts(std::initializer_list<PastedCase> cases) {
  for (const auto& [script, verdict] : cases) {
    INFO(std::string(script));
    CHECK(verdict_on(check_pasted_script(script)) == std::string(verdict));
  }
}

}  // namespace

TEST_CASE("a look-alike that hides a flag is an error in every form") {
  const PastedCase cases[] = {
    {"--load a~--swiglu", "00A0"},          {"--load=/模型\u3000--swiglu", "3000"},
    {"--tensorboard-dir –-swiglu", "2013"}, {"--profile-ranks 0 —swiglu", "2014"},
    {"--seed 1~--swiglu", "00A0"},          {"--load \xA1\xAAswiglu", "2014 GBK"},
  };
  for (const auto& [flags, cause] : cases) {
    INFO(std::string(flags));
    const std::string words = with_no_break_spaces(flags);
    CHECK(verdict_on(check_text("a.flags", fmt::format("{} {}", k_valid_flags, words))) ==
          fmt::format("error pasted-character {}", cause));
    CHECK(verdict_on(check_example("mindspeed", words)) == fmt::format("error pasted-character {}", cause));
    CHECK(verdict_on(check_pasted_script("RUN " + words)) == fmt::format("error pasted-shell-syntax {}", cause));
  }
}

TEST_CASE("a look-alike in a value is named once, and is an error only if the job stops") {
  const PastedCase cases[] = {
    {"--load “/a/b”", "warning pasted-character 201C"},
    {"--load “/模型/b”", "warning pasted-character 201C"},
    {"--load /模型~", "warning pasted-character 00A0"},
    {"--load a~b", "warning pasted-character 00A0"},
    {"--split 90，5，5", "warning pasted-character FF0C"},
    {"--split 90\xA3\xAC"
     "10",
     "warning pasted-character FF0C GBK"},
    {"--load /\xC4\xA3\xD0\xCD", "warning value-not-utf8 GBK"},
    {"--noop-layers 0，7", "error pasted-character FF0C"},
    {"--seed 8\u00AD", "error invalid-value 00AD"},
    {"--seed ８~", ""},
    {"--load /数据（新）/模型，一", ""},
    {"--tensorboard-dir '<｜User｜>'", ""},
    {"--tensorboard-dir 'it’s a try –seed'", ""},
    {"--tensorboard-dir ；", ""},
  };
  for (const auto& [flags, verdict] : cases) {
    INFO(std::string(flags));
    const std::string words = with_no_break_spaces(flags);
    CHECK(verdict_on(check_text("a.flags", fmt::format("{} {}", k_valid_flags, words))) == std::string(verdict));
    CHECK(verdict_on(check_pasted_script("RUN " + words)) == std::string(verdict));
  }
}

TEST_CASE("a look-alike in shell syntax is the one error if retyping it changes the job") {
  check_pasted_scripts({
    {"S=1\nS=2\u3000# 注释\nRUN --seed $S", "error pasted-shell-syntax 3000"},
    {"S=2~# it is “two”\nRUN --seed $S", "error pasted-shell-syntax 00A0"},
    {"S=2 ＃注释\nRUN --seed $S", "error pasted-shell-syntax FF03"},
    {"S=2\xA1\xA1# \xC4\xA3\xD0\xCD\nRUN --seed $S", "error pasted-shell-syntax 3000 GBK"},
    {"S＝1\nRUN --seed $S", "error pasted-shell-syntax FF1D"},
    {"export S＝1\nRUN --seed $S", "error pasted-shell-syntax FF1D"},
    {"A=1~S=1\nRUN --seed $S", "error pasted-shell-syntax 00A0"},
    {"M=70b S=1\nif [ \"$M\" = “70b” ]; then S=2; fi\nRUN --seed $S", "error pasted-shell-syntax 201C"},
    {"M=“70b” S=1\ncase $M in 70b) S=2;; esac\nRUN --seed $S", "error pasted-shell-syntax 201C"},
    {"M=1 S=1\n[ $M –eq 1 ] && S=2\nRUN --seed $S", "error pasted-shell-syntax 2013"},
    {"M=1~ S=1\n[ $M -eq 1 ] && S=2\nRUN --seed $S", "error pasted-shell-syntax 00A0"},
    {"if~[ a = a ]；then\n~~RUN\nfi~", "error pasted-shell-syntax 00A0"},
    {"A=“\n --load /模型\n --swiglu\n”\nRUN $A", "error pasted-shell-syntax 201C"},
    {"A=（\n --swiglu\n）\nRUN ${A[@]}", "error pasted-shell-syntax FF08"},
    {"S=1\nRUN --seed $｛S｝", "error pasted-shell-syntax FF5B"},
    {"RUN ＼\n --swiglu", "error pasted-shell-syntax FF3C"},
    {"RUN --tensorboard-dir “a b”", "error pasted-shell-syntax 201C"},
    {"~RUN", "error pasted-shell-syntax 00A0"},
    {"~ nohup RUN", "error pasted-shell-syntax 00A0"},
    {"true\n\uFEFFRUN", "error pasted-shell-syntax FEFF"},
    {"S=1\nS~=2\nRUN --seed $S", "error pasted-shell-syntax 00A0"},
    {"torchrun~pretrain_gpt.py FLAGS", "error pasted-shell-syntax 00A0"},
    {"torchrun --nproc_per_node 8~pretrain_gpt.py FLAGS", "error pasted-shell-syntax 00A0"},
    {"O='--nproc_per_node 8~pretrain_gpt.py'\ntorchrun $O FLAGS", "error pasted-shell-syntax 00A0"},
    {"torchrun –nnodes 2 pretrain_gpt.py FLAGS", "error pasted-shell-syntax 2013"},
    {"torchrun --nnodes=“2” pretrain_gpt.py FLAGS", "error pasted-shell-syntax 201C"},
    {"N=1\nN=2~# two\ntorchrun --nnodes $N pretrain_gpt.py FLAGS", "error pasted-shell-syntax 00A0"},
    {"N=2\ntorchrun --nnodes ＄N pretrain_gpt.py FLAGS", "error pasted-shell-syntax FF04"},
    {"A=\"\n --seed ${S｝\n\"\nRUN $A", "error shell-syntax FF5D"},
    {"A=\"\n --swiglu\n”\nRUN $A", "error shell-syntax 201D"},
    {"O=\"--master_port ＄P\"\ntorchrun $O pretrain_gpt.py FLAGS", "error pasted-shell-syntax FF04"},
    {"RUN --seed $((2 × 3))", "error bad-arithmetic 00D7"},
    {"A=“--swiglu\"\nRUN $A", "error shell-syntax 201C"},
  });
  CHECK(
    outcome_of("a.sh", "S＝1") ==
    "declined: no command in it starts a training job; a full-width character (U+FF1D) on line 1 is a letter to bash");
  const Example example = check_pasted_script("S=1\nS=2~# two\nRUN --seed $S");
  CHECK(findings_of(example.input.launches.at(0)) ==
        "2:4 pasted-shell-syntax: a no-break space (U+00A0) is a letter to bash, so the job does not get --seed as "
        "meant; retype it in ASCII");
}

TEST_CASE("a look-alike in shell syntax is a warning if the job may run as its flags say") {
  check_pasted_scripts({
    {"export X＝1\nRUN", "warning pasted-shell-syntax FF1D"},
    {"UNUSED＝1\nRUN", "warning pasted-shell-syntax FF1D"},
    {"export X=1~# one\nRUN", "warning pasted-shell-syntax 00A0"},
    {"M=2 S=1\n[ $M –eq 1 ] && S=2\nRUN --seed $S", "warning pasted-shell-syntax 2013"},
    {"S=1\n[ $(nproc) –eq 1 ] && S=2\nRUN --seed $S", "warning pasted-shell-syntax 2013"},
    {"S=1\nif [ -f x ]; then S＝2; fi\nRUN --seed $S", "warning pasted-shell-syntax FF1D"},
    {"export HCCL_CONNECT_TIMEOUT=1200~\nRUN", "warning pasted-character 00A0"},
    {"export D=“/a”\nRUN --load $D/b", "warning pasted-character 201C"},
    {"D=my~run\nRUN --load $D", "warning pasted-character 00A0"},
    {"D=/a；\nRUN --load $D", "warning pasted-character FF1B"},
    {"torchrun --log-dir=“a” pretrain_gpt.py FLAGS", "warning pasted-shell-syntax 201C"},
  });
}

TEST_CASE("wide characters that are meant, or that Python takes, raise nothing") {
  check_pasted_scripts({
    {"# 注释：“a”，~b\nRUN # 完成；", ""},
    {"echo 开始：“训练”；~it’s（1）\nprintf ‘a’\nRUN", ""},
    {"log() { echo \"$@\"; }\nlog “开始” it’s（1）；\nRUN", ""},
    {"cat <<EOF\nS＝1~# “a”\nEOF\nRUN", ""},
    {"T=模型\u3000训练 D=/数据/模型（1）\nexport MSG=“你好”\nRUN --load $D --tensorboard-dir $T", ""},
    {"N=a–b S=1\n[ $N = a–b ] && S=2\nRUN --seed $S", ""},
    {"S=~1 T=2~\nRUN --seed $S --eval-iters $T", ""},
    {"torchrun --nproc_per_node ８ --nnodes=1~ pretrain_gpt.py FLAGS", ""},
    {"RUN\nexit\n（1） S＝1", ""},
  });
}
