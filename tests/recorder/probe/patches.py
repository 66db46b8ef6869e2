"""Loads MindSpeed's patches, and steps over the two defects that would stop every use of a feature."""

from __future__ import annotations

import argparse
import os
import sys
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from probe.stand_ins import module, returning

PATCHED_PACKAGES = ("megatron", "mindspeed", "apex", "transformer_engine", "pretrain", "amp_C", "fused_")
# These check that a path exists, and every path is taken to.
PATH_CHECKERS = ("mindspeed.features_manager.tokenizer.build_tokenizer",
                 "mindspeed_llm.features_manager.inference.inference")


class PatchedModules(dict[str, ModuleType]):
    """sys.modules for the patcher, which goes through a copy of it for every patch."""

    def copy(self) -> dict[str, ModuleType]:
        return {name: held for name, held in sys.modules.items()
                if name.startswith(PATCHED_PACKAGES) or name in ("torch", "torch.distributed", "importlib.metadata")}

    def __getitem__(self, name: str) -> ModuleType:
        return sys.modules[name]

    def __setitem__(self, name: str, held: ModuleType) -> None:
        sys.modules[name] = held


def calling_feature() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and not hasattr(frame.f_locals.get("self"), "feature_name"):
        frame = frame.f_back
    return str(frame.f_locals["self"].feature_name) if frame else ""


class Patches:
    def __init__(self, is_llm: bool) -> None:
        """Imports the stack, which patches Megatron-LM for the flags in sys.argv."""
        self.is_llm = is_llm
        # The features that registered a patch.
        self.features: set[str] = set()
        # The flags that met a defect.
        self.stepped_over: set[str] = set()
        utils = module("mindspeed.patch_utils")
        utils.sys = SimpleNamespace(modules=PatchedModules())
        self.manager = utils.MindSpeedPatchesManager
        self.watch_registration()
        module("mindspeed_llm" if is_llm else "mindspeed.megatron_adaptor")
        module("megatron.training.arguments")
        paths = SimpleNamespace(realpath=str, exists=returning(True), isdir=returning(True), join=os.path.join,
                                dirname=os.path.dirname)
        for name in sys.modules.keys() & PATH_CHECKERS:
            module(name).os = SimpleNamespace(path=paths)
        if not is_llm and (compress := sys.modules.get("mindspeed.features_manager.compress.compress")):
            self.validate_once(compress.CompressActivationFeature)

    def watch_registration(self) -> None:
        real = self.manager.register_patch

        def register(name: str, new_func: object = None, force_patch: bool = False, create_dummy: bool = False) -> None:
            feature = calling_feature()
            self.features.add(feature)
            is_second = getattr(self.manager.patches_info.get(name), "patch_func", None) and not force_patch
            if (is_second and feature == "context_parallel_size" and name.endswith(".TEDotProductAttention")
                    and "--tp-2d" in sys.argv):
                self.stepped_over.add("--tp-2d")
                force_patch = True
            real(name, new_func, force_patch, create_dummy)

        self.manager.register_patch = staticmethod(register)

    def validate_once(self, compression: Any) -> None:
        real = compression.validate_args

        def validate(feature: object, args: argparse.Namespace) -> None:
            if isinstance(args.compress_activation, list):
                self.stepped_over.add("--compress-activation")
            else:
                real(feature, args)

        compression.validate_args = validate

    def all_features(self) -> list[Any]:
        return list(module("mindspeed.features_manager").MindSpeedFeaturesManager.FEATURES_LIST)

    def renew(self) -> None:
        """Registers the patches for a new sys.argv, and applies those that the import did not."""
        module("mindspeed.args_utils")._MINDSPEED_ARGS = None
        if self.is_llm:
            adaptor = module("mindspeed_llm.tasks.megatron_adaptor_v2").FeatureAdaptor
            adaptor._args = None
            args = adaptor.get_mindspeed_llm_args()
        else:
            args = module("mindspeed.args_utils").get_mindspeed_args()
        applied, self.manager.patches_info = self.manager.patches_info, {}
        self.features.clear()
        for hook in ("pre_register_patches", "register_patches"):
            for feature in self.all_features():
                if feature.is_need_apply(args):
                    getattr(feature, hook)(self.manager, args)
        for name, patch in self.manager.patches_info.items():
            if name in applied:
                # Of a function that is patched already, only new wrappers that hold checks matter.
                patch.wrappers = [wrapper for wrapper in patch.wrappers if wrapper not in applied[name].wrappers]
                if not patch.wrappers or not ("__post_init__" in name or "initialize_model_parallel" in name):
                    continue
                patch.patch_func = None
            patch.apply_patch()
