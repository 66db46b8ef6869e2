"""What a folder search reads, and how it fares on a machine that gives it little."""

import os
import resource
import shutil
import unittest

from harness import FLAGS, PROGRAM, ROOT, CommandTest, script

NOBODY = 65534
COMPRESSING = ROOT / "configs/qwen3-8b-compress.yaml"


class SearchTest(CommandTest):
    def unprivileged(self):
        """Options that run the program as a user whom modes and limits bind."""
        if os.geteuid() != 0:
            return {}
        self.folder.chmod(0o755)
        return {"user": NOBODY, "group": NOBODY, "extra_groups": [], "executable": shutil.copy(PROGRAM, self.folder)}


class Search(SearchTest):
    def test_a_launch_that_cannot_be_followed_is_no_clean_check(self):
        self.write("a.sh", "submit --command 'torchrun pretrain_gpt.py --seed 1'")
        for path in ("a.sh", "."):
            self.assertEqual(self.rules(path, status=2), ["launch-not-followed"])
        self.trainplan("plan", "a.sh", status=2)
        self.assertEqual(self.rules("--skip-unrelated", "a.sh"), ["launch-not-followed"])
        self.write("b.sh", script())
        self.assertEqual(self.rules("."), ["launch-not-followed"])

    def test_it_takes_job_files_and_shell_scripts_without_an_ending(self):
        body = script().partition("\n")[2]
        taken = {"a.job": body, "env": "#!/usr/bin/env -S bash -l\r\n" + body, "llama3.1_8b": script(), "run": script()}
        passed_over = {"a.sh.orig": script(), "README": body, "tool": "#!/home/josh/bin/python\n" + body}
        for file in {**taken, **passed_over}.items():
            self.write(*file)
        report = self.report(".")
        self.assertEqual([config["source"] for config in report["configs"]], [f"./{name}" for name in taken])
        self.assertEqual(report["skipped"], [])

    def test_a_file_that_may_hide_a_launch_fails_the_run(self):
        self.write("a.sh", script())
        files = {"closed.sh": script(), "closed.yaml": "num_layers: 2\n", "closed/b.sh": script(),
                 "vast.yaml": "stack: megatron\nnum_layers: 2\n" + "# comment\n" * 500_000,
                 "appended.sh": script() + "\0".join("echo done\r\n"), "unmarked.sh": script().encode("utf-16-le"),
                 "damaged.sh": script() + "\0" * 4096, "damaged.yaml": "stack: megatron\nnum_layers: 2\0\n"}
        for name, text in files.items():
            path = self.folder / self.write(name, text)
            path.chmod(0 if "closed" in name else 0o644)
            done = self.trainplan("check", ".", status=2, **self.unprivileged())
            self.assertIn(name, done.stderr)
            self.assertIn("a.sh", done.stdout)
            path.unlink()

    def test_any_other_file_that_cannot_be_read_is_named(self):
        self.write("a.sh", script())
        os.symlink("absent", self.folder / "dead.sh")
        os.mkfifo(self.folder / "pipe.sh")
        self.write("data.json", "[" + "0," * (3 << 20) + "0]")
        (self.folder / self.write("private", "")).chmod(0)
        complaints = self.trainplan("check", ".", **self.unprivileged()).stderr
        for name in ("dead.sh", "pipe.sh", "data.json", "private"):
            self.assertRegex(complaints, f"{name}: .*; it is skipped")

    def test_an_option_that_does_not_suit_a_config_fails_the_run(self):
        self.write("a.sh", script())
        self.write("b.args", FLAGS)
        self.assertIn("go together", self.trainplan("check", "--nodes", "2", ".", status=2).stderr)


def limited(stack_bytes=None, has_threads=True):
    def apply():
        if stack_bytes:
            resource.setrlimit(resource.RLIMIT_STACK, (stack_bytes, stack_bytes))
        if not has_threads:
            resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    return apply


def is_sanitized():
    with open(PROGRAM, "rb") as program:
        return b"__asan_init" in program.read()


@unittest.skipIf(is_sanitized(), "the sanitizers need threads, and the stack that they started on")
class ScarceResources(SearchTest):
    def test_deep_inputs_are_refused_on_a_small_stack_with_or_without_threads(self):
        bodies = {"call.sh": "f", "eval.sh": "eval f", "child.sh": "bash -c f", "output.sh": "x=$(f)"}
        for name, body in bodies.items():
            self.write(name, script(before=f"f() {{ {body}; }}; export -f f; f"))
        options = self.unprivileged()
        for path, count in (("call.sh", 1), (".", len(bodies))):
            for has_threads in (True, False):
                done = self.trainplan("check", path, status=2, preexec_fn=limited(256 << 10, has_threads), **options)
                self.assertEqual(done.stderr.count("nest deeper than the limit"), count, done.stderr)

    @unittest.skipUnless(os.path.exists(PROGRAM + "-verify"), "trainplan-verify is not built")
    def test_verify_says_that_it_needs_threads(self):
        shutil.copy(PROGRAM + "-verify", self.folder)
        done = self.trainplan("verify", "--backend", "cpu", shutil.copy(COMPRESSING, self.folder), status=2,
                              preexec_fn=limited(has_threads=False), **self.unprivileged())
        self.assertIn("cannot start a thread", done.stderr)

    def test_a_folder_is_checked_without_threads(self):
        for name in "abc":
            self.write(f"{name}.sh", script())
        self.assertEqual(self.report(".", preexec_fn=limited(has_threads=False), **self.unprivileged()),
                         self.report("."))


if __name__ == "__main__":
    unittest.main()
