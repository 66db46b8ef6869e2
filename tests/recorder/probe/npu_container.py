"""What MindSpeed and MindSpeed-LLM find installed around them, on an Ascend 910B."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from unittest.mock import MagicMock

from probe import device
from probe.device import WORLD, torch
from probe.stand_ins import Packages, module

DEVICE = "Ascend910B1"
MOCKED = """torch_npu acl bitsandbytes ray torchair mindio_ttp word2number latex2sympy2 mistral_common codetiming
    tensordict sqlalchemy sklearn triton""".split()
# These are slow to load, and must not see the mocks as they do.
LIBRARIES = "transformers datasets peft scipy pandas tiktoken einops".split()
LAZY_CLASSES = "AutoTokenizer AutoConfig AutoModelForCausalLM PreTrainedTokenizerBase DataCollatorForSeq2Seq".split()


def install_apex() -> None:
    """Only the optimizers, since MindSpeed patches in the rest where it finds none."""
    for name in ("apex", "apex.optimizers"):
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        sys.modules[name].__file__ = "apex.py"
    optimizers = module("apex").optimizers = module("apex.optimizers")
    optimizers.FusedAdam = type("FusedAdam", (torch.optim.AdamW,), {})
    optimizers.FusedSGD = type("FusedSGD", (torch.optim.SGD,), {})


def install(has_apex: bool) -> None:
    for name in LIBRARIES:
        module(name)
    for name in LAZY_CLASSES:
        getattr(module("transformers"), name)
    device.install(DEVICE, 64)
    WORLD.device = "meta"
    vars(torch.cuda).update(dict.fromkeys(["Stream", "Event", "current_stream", "default_stream"], MagicMock()))
    os.environ.setdefault("ASCEND_HOME_PATH", "absent")
    Packages(MOCKED, lambda name: MagicMock(name=name)).install()
    module("torch_npu.npu").get_device_name = torch.cuda.get_device_name
    torch.npu = MagicMock(name="torch.npu", get_device_name=torch.cuda.get_device_name,
                          current_device=torch.cuda.current_device, device_count=torch.cuda.device_count)
    torch.Tensor.npu = torch.Tensor.cuda
    vars(module("torch_npu")).update(__version__="2.7.1", __file__="torch_npu/__init__.py", npu=torch.npu)
    if has_apex:
        install_apex()
