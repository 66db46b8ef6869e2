"""Transformer Engine's attention and rotary embedding, on whole or packed sequences."""

from __future__ import annotations

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import operators
from .engine_layers import Base, Exchange, gathered, scattered
from .errors import NoStandIn


def own_tokens(ends: Tensor, total: int, size: int, rank: int) -> Tensor:
    """A context-parallel rank has two chunks of each document, one from either end."""
    documents = [torch.arange(start, end) for start, end in itertools.pairwise(ends.tolist())]
    if size > 1:
        documents = [tokens.reshape(2 * size, len(tokens) // (2 * size))[[rank, -1 - rank]] for tokens in documents]
    return torch.cat([tokens.flatten() for tokens in documents])


def _document_of(tokens: Tensor, ends: Tensor) -> Tensor:
    return torch.searchsorted(ends.long(), tokens, right=True) - 1


class DotProductAttention(Base):
    """Every kind of context parallelism is done by gathering the keys and values."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.scale, self.window_size = options.get("softmax_scale"), options.get("window_size")
        self.cp_group, self.cp_comm_type = options.get("cp_group"), options.get("cp_comm_type")
        if isinstance(self.cp_group, list) or options.get("softmax_type") or options.get("return_max_logit"):
            raise NoStandIn("hierarchical context parallelism, attention sinks and the largest logit")

    def set_context_parallel_group(self, group: Any, *rest: Any) -> None:
        self.cp_group = group

    def _seen(self, rows: Tensor, columns: Tensor, ends: Tensor, mask_type: str) -> Tensor:
        ahead = columns - rows[:, None]
        seen = _document_of(columns, ends) == _document_of(rows, ends)[:, None]
        before, after = self.window_size or (-1, -1)
        if "causal" in mask_type:
            after = 0
        return seen & ((ahead >= -before) | (before < 0)) & ((ahead <= after) | (after < 0))

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Any, attn_mask_type: str, qkv_format: str | None = None,
                cu_seqlens_q: Any = None, cu_seqlens_q_padded: Any = None, **more: Any) -> Tensor:
        layout = qkv_format or self.qkv_format
        if "core_attention_bias" in more or attn_mask_type == "arbitrary" or not q.dtype == k.dtype == v.dtype:
            raise NoStandIn("engine attention with a bias, an arbitrary mask or mixed types")
        if {q.dim(), k.dim(), v.dim()} != {len(layout)}:
            raise NoStandIn(f"engine attention in layout {layout} on a tensor of shape {list(q.shape)}")
        q, k, v = (x[:, None] if layout == "thd" else x.transpose(0, 1) if layout == "bshd" else x for x in (q, k, v))
        size, rank = (self.cp_group.size(), self.cp_group.rank()) if self.cp_group else (1, 0)
        ends = cu_seqlens_q if cu_seqlens_q_padded is None else cu_seqlens_q_padded
        if layout != "thd":
            ends = torch.tensor([0, len(q) * size])
        rows = columns = own_tokens(ends, len(q) * size, size, rank)
        if size > 1:
            columns = gathered(rows, self.cp_group)
            k, v = (Exchange.apply(x, self.cp_group, gathered, scattered) for x in (k, v))
        heads_first = (x.permute(1, 2, 0, 3).float() for x in (q, k, v))
        seen = self._seen(rows, columns, ends, attn_mask_type)
        out = F.scaled_dot_product_attention(*heads_first, seen, scale=self.scale, enable_gqa=True).to(q.dtype)
        out = out.permute(*(0, 2, 1, 3) if layout == "bshd" else (2, 0, 1, 3)).flatten(2).contiguous()
        return out[:, 0] if layout == "thd" else out


def _for_tokens(table: Tensor, count: int, ends: Tensor | None, rank: int, size: int) -> Tensor:
    """The rows of a table of positions that go with a whole or a packed sequence."""
    if ends is None:
        return table[:count]
    tokens = own_tokens(ends, count * size, size, rank)
    return table[tokens - ends[_document_of(tokens, ends)], 0]


def rotary(x: Tensor, angles: Tensor, tensor_format: str, interleaved: bool = False, cu_seqlens: Any = None,
           cp_size: int = 1, cp_rank: int = 0, **more: Any) -> Tensor:
    if tensor_format == "bshd":
        raise NoStandIn(f"fused rotary embedding in {tensor_format}")
    angles, width = _for_tokens(angles, len(x), cu_seqlens, cp_rank, cp_size), angles.shape[-1]
    return torch.cat([operators.rotary(x[..., :width], angles.cos(), angles.sin(), interleaved), x[..., width:]], -1)


def _latent_rotary(x: Tensor, cos: Tensor, sin: Tensor, ends: Tensor | None = None, rank: int = 0, size: int = 1,
                   interleaved: bool = False) -> Tensor:
    if interleaved or x.shape[-1] % 4:
        raise NoStandIn("latent attention's fused rotary embedding, outside its own limits")
    cos, sin = (_for_tokens(table, len(x), ends, rank, size) for table in (cos, sin))
    return operators.rotary(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)


def latent_query(q: Tensor, cos: Tensor, sin: Tensor, plain: int, turned: int, *packing: Any) -> Tensor:
    content, position = q.split([plain, turned], -1)
    return torch.cat([content, _latent_rotary(position, cos, sin, *packing)], -1)


def latent_key_and_value(kv: Tensor, position: Tensor, cos: Tensor, sin: Tensor, turned: int, key_width: int,
                         value_width: int, *packing: Any) -> tuple[Tensor, Tensor]:
    key, value = kv.split([key_width, value_width], -1)
    position = _latent_rotary(position, cos, sin, *packing).expand(*key.shape[:-1], turned)
    return torch.cat([key, position], -1), value.contiguous()
