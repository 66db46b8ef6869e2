"""`trainplan server`, with a bare client and with Neovim."""

import json
import os
import random
import re
import subprocess
import sys
import unittest
from pathlib import Path

from harness import FLAGS, PROGRAM, ROOT, CommandTest, script
from test_mending import CONFIG, HEAD

sys.path.append(str(ROOT / "scripts"))
from lsp_client import Client  # noqa: E402

TP = "--tensor-model-parallel-size"


def position_of(text, part, into=0):
    before = text[:text.rindex(part) + into]
    return {"line": before.count("\n"), "character": len(before.rpartition("\n")[2].encode("utf-16-le")) // 2}


def edited(text, edits):
    def offset(position):
        lines = text.splitlines(keepends=True) + [""]
        line = lines[position["line"]].encode("utf-16-le")[:2 * position["character"]].decode("utf-16-le")
        return len("".join(lines[:position["line"]]) + line)

    for start, end, new in sorted(((offset(it["range"]["start"]), offset(it["range"]["end"]), it["newText"])
                                   for it in edits), reverse=True):
        text = text[:start] + new + text[end:]
    return text


def codes(diagnostics):
    return [found.get("code") for found in diagnostics]


class ServerTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write(".trainplan.yaml", "stack: mindspeed\n")
        self.client = Client([PROGRAM, "server"], self.folder)
        self.addCleanup(self.client.close)
        self.client.request("initialize", capabilities={})
        self.uri = self.uri_of("my job.sh")

    def uri_of(self, name):
        return (self.folder / name).as_uri()

    def ask(self, method, uri=None, **params):
        return self.client.request("textDocument/" + method, textDocument={"uri": uri or self.uri}, **params)["result"]

    def labels(self, text, part, uri=None):
        self.client.edit(uri or self.uri, text)
        return [item["label"]
                for item in self.ask("completion", uri, position=position_of(text, part, len(part)))["items"]]

    def test_findings_follow_unsaved_text_and_have_their_related_places(self):
        text = script(f"--wandb-project \U0001F600 {TP} $TP", f"{HEAD}\nTP=3").replace("per_node 8", "per_node 6")
        [found] = [it for it in self.client.edit(self.uri, text) if it["code"] == "heads-not-divisible-by-tp"]
        self.assertEqual((found["severity"], found["range"]["start"]), (1, position_of(text, "TP=3", 3)))
        self.assertIn(position_of(text, "heads 16", 6),
                      [it["location"]["range"]["start"] for it in found["relatedInformation"]])
        self.client.notify("textDocument/didChange", textDocument={"uri": self.uri, "version": 2}, contentChanges=[
            {"range": {"start": position_of(text, "$TP"), "end": position_of(text, "$TP", 3)}, "text": "x"}])
        [found] = [it for it in self.client.diagnostics(self.uri) if it["code"] == "invalid-value"]
        self.assertEqual((found["code"], found["range"]["start"]), ("invalid-value", position_of(text, "$TP")))
        self.client.notify("textDocument/didClose", textDocument={"uri": self.uri})
        self.assertEqual(self.client.diagnostics(self.uri), [])

    def test_quick_fixes_and_fix_all(self):
        text = script("--swigl \\\n  --normalization rmsnorm \\\n  --fp16", "# \U0001F600")
        self.client.edit(self.uri, text)
        place = position_of(text, "--swigl")
        quick, fix_all = self.ask("codeAction", range={"start": place, "end": place}, context={"diagnostics": []})
        self.assertEqual(edited(text, quick["edit"]["changes"][self.uri]), text.replace("swigl", "swiglu"))
        self.assertEqual(edited(text, fix_all["edit"]["changes"][self.uri]),
                         text.replace("swigl", "swiglu").replace("rmsnorm", "RMSNorm"))
        only = self.ask("codeAction", range={"start": place, "end": place}, context={"only": ["source.fixAll"]})
        self.assertEqual(only, [fix_all])

    def test_hover_gives_the_meaning_the_default_and_the_job_s_value_but_no_secret(self):
        token = "hf_" + "a1B2" * 9
        text = script(f"--sequence-parallel --seed $S --wandb-project {token}", "S=$((6 * 7))")
        self.client.edit(self.uri, text)
        seed, switch, secret = (self.ask("hover", position=position_of(text, part, 4))["contents"]["value"]
                                for part in ("--seed", "--sequence-p", "--wandb"))
        self.assertRegex(seed, r"--seed: .+\nOn all stacks: an integer; default 1234.\nIn this job, seed is 42.")
        self.assertIn("sequence_parallel is false, which the stack makes of true", switch)
        self.assertNotIn(token, secret)
        self.assertIsNone(self.ask("hover", position=position_of(text, "torchrun")))

    def test_completion_knows_the_release_in_quotes_in_broken_text_and_in_yaml(self):
        self.assertIn("--swap-attention", self.labels(script("$A", 'A="\n  --swap-at\n"'), "--swap-at"))
        self.assertIn("--swap-attention", self.labels(script("$A", 'A="\n  --swap-at\n'), "--swap-at"))
        self.assertEqual(self.labels(script("--normalization="), "ation="), ["LayerNorm", "RMSNorm"])
        config = self.uri_of("a.yaml")
        self.assertNotIn("swap_attention", self.labels(f"stack: megatron\n{CONFIG}  swiglu: true\n", "  sw", config))
        self.assertIn("swiglu", self.labels(f"stack: megatron\n{CONFIG}  swi\n", "  swi", config))
        self.assertIn("RMSNorm", self.labels(f"{CONFIG}  normalization: \n", "normalization: ", config))

    def test_each_launch_has_a_lens_that_agrees_with_the_plan(self):
        self.write(".trainplan.yaml", "stack: mindspeed\ndevice: Ascend910B3\n")
        text = script(f"{TP} 2", HEAD)
        self.client.edit(self.uri, text)
        [lens] = self.ask("codeLens")
        peak = self.plan(self.write("a.sh", text))["stages"][0]["memory"]["peak_bytes"] / 2**30
        self.assertRegex(lens["command"]["title"], rf"TP 2 x DP 4 \| {peak:.1f} GiB of .* s a step on Ascend910B3")
        self.assertEqual(lens["range"]["start"]["line"], 2)
        self.assertEqual(self.ask("inlayHint")[0]["label"], lens["command"]["title"])

    def test_it_follows_sourced_files_the_project_file_and_the_checkout(self):
        self.write("common.sh", "SEED=1\n")
        text = script("--seed $SEED --our-own", 'source "$(dirname "$0")/common.sh"')
        self.assertEqual(codes(self.client.edit(self.uri, text)), ["unknown-flag"])
        self.write("pretrain_gpt.py", "from megatron.training import pretrain\nparser.add_argument('--our-own', "
                   "action='store_true')\n")
        self.assertEqual(self.client.diagnostics(self.uri), [])
        self.assertEqual(self.client.edit(self.uri_of("common.sh"), "SEED=x\n"), [])
        [found] = self.client.diagnostics(self.uri)
        self.assertTrue(found["message"].startswith("common.sh:1: "))
        self.assertEqual(found["relatedInformation"][0]["location"]["uri"], self.uri_of("common.sh"))
        self.write("next.yaml", "ignor: [parse]\n")
        (self.folder / "next.yaml").replace(self.folder / ".trainplan.yaml")
        self.assertIn("has no key `ignor`", self.client.diagnostics(self.uri)[0]["message"])

    def test_other_scripts_get_nothing_and_half_typed_text_gets_little(self):
        for text in ("ls --colr\n", 'echo "open\n', ""):
            self.assertEqual(self.client.edit(self.uri, text), [])
            self.assertEqual(self.ask("completion", position={"line": 0, "character": 5})["items"], [])
        whole = script("$A", f'{HEAD}\nA="\n  {TP} 2 \\\n  --sequence-parallel\n"')
        for end in range(0, len(whole), 3):
            self.assertLessEqual(len(self.client.edit(self.uri, whole[:end])), 4, whole[:end])

    def test_a_malformed_message_does_not_end_it(self):
        self.client.edit(self.uri, script())
        for data in (b"Content-Length: 5\r\n\r\n{oops", b"Content-Length: 2\r\n\r\n[]", b"junk\r\n\r\n",
                     b"Content-Length: -1\r\n\r\n", b"Content-Length: x\r\n\r\n{}",
                     b"Content-Length: 2\r\n\r\n\xff\xfe", b"Content-Length: 9000\r\n\r\n" + b"[" * 9000,
                     b"Content-Length: %d\r\n\r\n" % (33 << 20) + b" " * (33 << 20)):
            self.client.send_bytes(data)
            self.assertEqual(self.client.request("no/such")["error"]["code"], -32601)
        dice = random.Random(1)
        values = [None, -1, 1e99, "", "file://%", self.uri, [], {}, {"line": 1e99, "character": -5}]
        for _ in range(300):
            method = dice.choice("didOpen didChange didClose hover completion codeAction codeLens".split())
            params = {"textDocument": {key: dice.choice([*values, self.uri]) for key in ("uri", "text", "version")},
                      "position": dice.choice(values), "range": {"start": dice.choice(values), "end": values[-1]},
                      "contentChanges": [{"range": dice.choice(values), "text": dice.choice(values)}]}
            (self.client.notify if method.startswith("did") else self.client.request)("textDocument/" + method,
                                                                                      **params)
        self.assertEqual(codes(self.client.edit(self.uri_of("b.flags"), FLAGS + " --swigl")), ["unknown-flag"])
        self.assertIsNone(self.client.request("shutdown")["result"])
        self.client.notify("exit")
        self.assertEqual(self.client.process.wait(), 0)


class NeovimTest(CommandTest):
    def test_the_manual_s_set_up_serves_a_session(self):
        self.write("init.lua", re.search(r"```lua\n(.*?)```", (ROOT / "docs/editors.md").read_text(), re.DOTALL)[1])
        self.write(".trainplan.yaml", "stack: mindspeed\n")
        self.write("job.sh", script("--seed 1 --swigl"))
        home = {f"XDG_{kind}_HOME": str(self.folder) for kind in ("CONFIG", "DATA", "CACHE", "STATE")}
        subprocess.run(["nvim", "--headless", "-n", "-u", "init.lua", "job.sh", "-c",
                        f"luafile {Path(__file__).with_name('neovim_session.lua').resolve()}"], cwd=self.folder,
                       env={**os.environ, **home, "PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"},
                       stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=120)
        seen = json.loads((self.folder / "seen.json").read_text())
        self.assertIsNone(seen.get("fault"))
        self.assertEqual(seen["opened"], [["unknown-flag", 3, 11]])
        self.assertEqual((seen["fix"], seen["fixed"]), ("write --swiglu", "  --seed 1 --swiglu"))
        self.assertIn("num_layers is 8", seen["hover"])
        self.assertIn("DP 8", seen["lens"])
        self.assertEqual((seen["typed"], seen["choices"]), ([["invalid-choice", 3, 18]], ["LayerNorm", "RMSNorm"]))


if __name__ == "__main__":
    unittest.main()
