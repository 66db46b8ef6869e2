"""--check-paths on files of real sizes, and the epochs in the plan."""

import struct
import unittest

from harness import CommandTest, script

DOCUMENTS = 2**32


class PathsTest(CommandTest):
    def write_job(self, data):
        return self.write("a.sh", script(data).replace("--mock-data", ""))

    def write_dataset(self, prefix, documents, length):
        """Sparse files, with only the entries of the last document filled in."""
        with open(self.folder / f"{prefix}.idx", "wb") as index:
            index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1))
            for place, layout, number in ((4 * documents - 4, "<i", length),
                                          (12 * documents - 8, "<q", 2 * length * (documents - 1)),
                                          (20 * documents, "<q", documents)):
                index.seek(34 + place)
                index.write(struct.pack(layout, number))
        with open(self.folder / f"{prefix}.bin", "wb") as tokens:
            tokens.truncate(2 * length * documents)

    def test_an_index_of_80_gib_is_not_read_whole(self):
        self.write_dataset("web", DOCUMENTS, 10)
        job = self.write_job("--data-path web --split 1")
        data = self.plan("--check-paths", job)["data"]
        self.assertEqual((data["documents"], data["tokens"]), (DOCUMENTS, 10 * DOCUMENTS))
        self.assertAlmostEqual(data["epochs"], 100 * 32 * 4096 / (10 * DOCUMENTS))
        self.assertIsNone(self.plan(job)["data"])

    def test_the_text_names_the_dataset_that_is_repeated_most(self):
        self.write_dataset("web", 3000, 4096)
        self.write_dataset("books", 200, 4096)
        job = self.write_job("--data-path 3 web 1 books --split 1")
        self.assertIn("  data      1 epoch of 13,107,200 tokens in 3,200 documents; 4 epochs of books\n",
                      self.trainplan("plan", "--format", "text", "--check-paths", job).stdout)

    def test_thousands_of_missing_datasets_are_one_finding(self):
        self.write("blend.txt", "".join(f"1 part{index}\n" for index in range(3000)))
        job = self.write_job("--data-args-path blend.txt --split 1")
        self.assertEqual(self.rules("--stack", "megatron", "--check-paths", job, status=1), ["dataset-not-found"])

    def test_a_blend_file_past_the_limit_is_refused(self):
        self.write("blend.txt", "a " * 200_001)
        job = self.write_job("--data-args-path blend.txt --split 1")
        done = self.trainplan("check", "--check-paths", job, status=2)
        self.assertIn("more than the limit of 200000 words", done.stdout + done.stderr)


if __name__ == "__main__":
    unittest.main()
