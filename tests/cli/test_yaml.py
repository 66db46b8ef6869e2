"""Configs in every style that YAML has must give the words that PyYAML reads in them."""

import random
import unittest

import yaml
from harness import FLAGS, CommandTest

TEXT_FLAGS = ["--save", "--wandb-exp-name", "--wandb-project", "--tensorboard-dir", "--data-cache-path"]
PIECES = ["run", "a b", "a: b", "#1", "it's", '"q"', "\\n", "[x]", "{y},", "层", "\U0001F680", "&a", "*", "?", "x\ny",
          "long " * 8]


def scalar(rng, text):
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=rng.choice([None, None, "'", '"', "|", ">"]))


def group(rng, pairs):
    if len(pairs) > 3 and rng.random() < 0.7:
        cut = rng.randrange(1, len(pairs))
        name = yaml.ScalarNode("tag:yaml.org,2002:merge", "<<") if rng.random() < 0.3 else scalar(rng, f"g{len(pairs)}")
        pairs = [*pairs[:cut], (name, group(rng, pairs[cut:]))]
    return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=rng.random() < 0.3)


def document(rng):
    """PyYAML writes an anchor for a node that is used twice, and `?` before a key in block style."""
    values = [scalar(rng, "v" + "".join(rng.choices(PIECES, k=rng.randrange(4))) + "z") for _ in range(3)]
    pairs = [(scalar(rng, flag[2:].replace("-", "_")), rng.choice(values)) for flag in TEXT_FLAGS]
    for flag in f" {FLAGS} --save-interval 5".split(" --")[1:]:
        name, _, value = flag.partition(" ")
        pairs.append((scalar(rng, name), scalar(rng, value or "true")))
    rng.shuffle(pairs)
    return yaml.serialize(group(rng, pairs), canonical=rng.random() < 0.15, indent=rng.randrange(2, 6),
                          width=rng.choice([12, 80]), allow_unicode=rng.random() < 0.5,
                          line_break=rng.choice(["\n", "\r\n"]), explicit_start=rng.random() < 0.3)


def leaves(value):
    for key, item in value.items():
        yield from leaves(item) if isinstance(item, dict) else [("--" + key.replace("_", "-"), item)]


class Styles(CommandTest):
    def test_generated_configs_read_as_in_python(self):
        rng = random.Random(1)
        for _ in range(40):
            text = document(rng)
            with self.subTest(text):
                plan = self.plan("--stack", "megatron", "--world-size", "8", self.write("job.yaml", text))
                words = plan["launch"]["argv"]
                got = {word: "true" if after.startswith("--") else after
                       for word, after in zip(words, [*words[1:], "--"]) if word.startswith("--")}
                self.assertEqual(got, dict(leaves(yaml.safe_load(text))))


if __name__ == "__main__":
    unittest.main()
