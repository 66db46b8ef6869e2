"""What the options that write do to the file that is there."""

import os
import resource
import shutil
import stat
import subprocess
import time
import unittest
from pathlib import Path

from harness import PROGRAM, CommandTest, script

NOBODY = 65534
IS_ROOT = os.geteuid() == 0
WRITERS = ["check --format json -o", "check --write-baseline", "plan -o", "plan --format shell -o",
           "fit --device H100 --top 1 --format json -o", "diff --format json a.sh -o"]
if Path(PROGRAM).with_name("trainplan-verify").exists():
    WRITERS.append("verify --format json -o")


class OutputTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("a.sh", script())

    def write_to(self, path, writer="plan -o", source="a.sh", **options):
        return self.trainplan(*writer.split(), path, source, **options)

    def text(self, name):
        return (self.folder / name).read_text()

    def assert_kept(self, name, words, reason="would overwrite"):
        before = self.text(name)
        self.assertIn(reason, self.trainplan(*words.split(), status=2).stderr)
        self.assertEqual(self.text(name), before, words)


class Streams(OutputTest):
    def test_standard_output_is_added_to(self):
        os.symlink("/dev/stdout", self.folder / "link")
        paths = ["/dev/fd/1", "/proc/self/fd/1", "link", "log"]
        for writer, path in [(writer, "/dev/stdout") for writer in WRITERS] + [("plan -o", path) for path in paths]:
            self.write("log", "before\n")
            with open(self.folder / "log", "a") as log:
                self.write_to(path, writer, stdout=log)
                log.write("after\n")
            self.assertRegex(self.text("log"), r"(?s)^before\n.{40,}\nafter\n$", f"{writer} {path}")

    def test_another_descriptor_is_written_where_it_stands(self):
        with open(self.folder / "log", "w", buffering=1) as log:
            log.write("before\n")
            self.write_to(f"/dev/fd/{log.fileno()}", pass_fds=[log.fileno()])
            log.write("after\n")
        self.assertRegex(self.text("log"), r"(?s)^before\n\{.*\}\nafter\n$")

    def test_a_descriptor_that_is_not_open_for_writing_is_refused(self):
        for writer in WRITERS:
            self.write_to("/dev/fd/3", writer, status=2)
        with open(self.folder / self.write("notes", "mine")) as notes:
            self.write_to(f"/dev/fd/{notes.fileno()}", pass_fds=[notes.fileno()], status=2)
        self.assertEqual(self.text("notes"), "mine")

    def test_a_named_pipe_waits_briefly_for_its_reader(self):
        os.mkfifo(self.folder / "pipe")
        with subprocess.Popen([PROGRAM, "plan", "-o", "pipe", "a.sh"], cwd=self.folder) as writer:
            time.sleep(0.5)
            self.assertIn("schema_version", self.text("pipe"))
        self.assertEqual(writer.returncode, 0)
        self.assertIn("nothing reads from it", self.write_to("pipe", status=2).stderr)
        self.assertTrue((self.folder / "pipe").is_fifo())


class Files(OutputTest):
    def test_a_hard_link_sees_the_new_content(self):
        for old in ("short", "long" * 100_000):
            self.write("one", old)
            (self.folder / "two").unlink(missing_ok=True)
            os.link(self.folder / "one", self.folder / "two")
            self.write_to("one")
            self.assertEqual(self.text("two"), self.trainplan("plan", "a.sh").stdout)

    def test_a_linked_file_stays_whole_when_there_is_no_room(self):
        os.link(self.folder / self.write("one", "old"), self.folder / "two")
        self.write_to("one", status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
        self.assertEqual(self.text("one"), "old")
        self.assertEqual(sorted(os.listdir(self.folder)), ["a.sh", "one", "two"])

    def test_a_new_file_is_made_behind_a_link_with_the_umask(self):
        os.symlink("new", self.folder / "link")
        self.write_to("link", umask=0o027)
        self.assertEqual(stat.S_IMODE((self.folder / "new").lstat().st_mode), 0o640)

    def test_attributes_stay(self):
        path = self.folder / self.write("out", "old")
        try:
            os.setxattr(path, "user.team", b"speech")
        except OSError:
            self.skipTest("the file system has no attributes")
        self.write_to("out")
        self.assertEqual(os.getxattr(path, "user.team"), b"speech")

    def test_a_read_only_file_is_refused(self):
        (self.folder / self.write("out", '{"findings": []}')).chmod(0o444)
        for writer in WRITERS:
            self.assert_kept("out", f"{writer} out a.sh", "read-only")

    @unittest.skipUnless(IS_ROOT, "only root can give a file away")
    def test_the_owner_and_the_mode_stay(self):
        path = self.folder / self.write("out", "old")
        os.chown(path, NOBODY, NOBODY)
        path.chmod(0o2664)
        self.write_to("out")
        after = path.stat()
        self.assertEqual((after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)), (NOBODY, NOBODY, 0o2664))

    @unittest.skipUnless(IS_ROOT, "only root can be another user")
    def test_another_user_may_write_what_the_shell_would_let_them(self):
        as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": [],
                     "executable": shutil.copy(PROGRAM, self.folder)}
        for folder_mode in (0o777, 0o755):
            self.folder.chmod(folder_mode)
            (self.folder / self.write("private", "old")).chmod(0o644)
            self.assertIn("Permission denied", self.write_to("private", status=2, **as_nobody).stderr)
            self.assertEqual(self.text("private"), "old")
            (self.folder / self.write("shared", "old")).chmod(0o666)
            self.write_to("shared", **as_nobody)
            self.assertIn("schema_version", self.text("shared"))
            self.assertEqual((self.folder / "shared").stat().st_uid, 0)


class Inputs(OutputTest):
    def test_a_pattern_after_the_option_costs_no_file(self):
        self.write("env.sh", "export A=1\nexport B=2\n")
        self.write("b.sh", script())
        for writer in WRITERS:
            for first in ("b.sh", "env.sh"):
                self.assert_kept(first, f"{writer} {first} a.sh")
        self.write("deepspeed.json", '{"zero_optimization": {}}')
        self.assert_kept("deepspeed.json", "plan -o deepspeed.json " + self.write("job.json", '{"num_layers": 2}'))
        self.assert_kept("job.json", "plan -o job.json a.sh")

    def test_a_launch_is_kept_under_any_ending(self):
        body = script().partition("\n")[2]
        self.assert_kept(self.write("a.txt", body), "check -o a.txt " + self.write("b.txt", body))
        self.assert_kept(self.write("b.pbs", script()), "check -o b.pbs a.sh")
        self.write("b.txt", body.replace("--bf16", "--seed x"))
        for form in ("text", "text", "junit", "line", "github", "json", "text"):
            self.trainplan("check", "--format", form, "-o", "report.txt", "b.txt", status=1)

    def test_a_script_of_the_users_is_not_taken_for_a_planned_one(self):
        for text in (script(before="# trainplan: ignore-file flag-repeated"),
                     script().replace("bash", "sh").replace("torchrun", "exec torchrun")):
            self.assert_kept(self.write("0.sh", text), "plan --format shell -o 0.sh a.sh")

    def test_a_file_that_a_search_read_or_skipped_is_kept(self):
        self.write_to("plan.json")
        self.trainplan("check", "--write-baseline", "known.json", ".")
        others = {"data.json": "[1]", "huge.json": "[" + "0," * (3 << 20) + "0]", "ci.yaml": "on: push\n",
                  "setup": "#!/bin/sh\necho\n"}
        for name in ["plan.json", "known.json", *(self.write(*file) for file in others.items())]:
            self.assert_kept(name, f"check --format json -o {name} .")

    def test_an_input_is_known_by_any_name(self):
        os.link(self.folder / "a.sh", self.folder / "hard")
        os.symlink("a.sh", self.folder / "soft")
        for name in ("hard", "soft"):
            self.assert_kept("a.sh", f"plan -o {name} a.sh")

    def test_the_file_on_standard_input_is_kept(self):
        self.write("job.txt", script())
        for writer in WRITERS:
            with open(self.folder / "job.txt") as source:
                done = subprocess.run([PROGRAM, *writer.split(), "job.txt", "-"], cwd=self.folder, stdin=source,
                                      capture_output=True)
            self.assertEqual((done.returncode, self.text("job.txt")), (2, script()), writer)

    def test_a_file_that_a_flag_names_is_kept(self):
        self.write("nccl.txt", "tp: {}")
        self.assert_kept("nccl.txt", "check --check-paths -o nccl.txt a.sh -- --nccl-communicator-config-path nccl.txt")

    def test_the_report_cannot_go_where_the_baseline_does(self):
        self.trainplan("check", "--write-baseline", "known.json", "-o", "./known.json", "a.sh", status=2)
        self.assertFalse((self.folder / "known.json").exists())

    def test_each_command_replaces_its_own_earlier_output(self):
        for index, writer in enumerate(WRITERS):
            name = f"out{index}.sh" if "shell" in writer else f"out{index}.json"
            for _ in range(2):
                self.write_to(name, writer)


if __name__ == "__main__":
    unittest.main()
