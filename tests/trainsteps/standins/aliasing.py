"""The C++ extensions that point one tensor's storage into another's."""

from __future__ import annotations

import ctypes

from torch import Tensor, UntypedStorage

from .errors import NoStandIn, Refused

_POINTER_OFFSET = 16
"""Where a c10::StorageImpl has its data: after the virtual table and the reference counts."""

_lenders: list[UntypedStorage] = []


def reuse_data_ptr(borrower: Tensor, lender: Tensor, offset: int) -> None:
    """All views of the borrower must follow, so the storage itself is changed, which Python has no call for."""
    if offset < 0 or offset * borrower.element_size() + borrower.nbytes > lender.nbytes:
        raise Refused(f"reuse_data_ptr: {borrower.nbytes} bytes at element {offset} do not fit in {lender.nbytes}")
    storage = borrower.untyped_storage()
    pointer = ctypes.c_void_p.from_address(storage._cdata + _POINTER_OFFSET)
    if (pointer.value or 0) != storage.data_ptr():
        raise NoStandIn("reuse_data_ptr on this build of PyTorch")
    _lenders.append(lender.untyped_storage())
    pointer.value = _lenders[-1].data_ptr() + offset * borrower.element_size()


def share_storage(emptied: Tensor, source: Tensor) -> None:
    """Megatron only reads the two afterwards, so a copy will do."""
    emptied.untyped_storage().resize_(source.untyped_storage().nbytes())
    emptied.untyped_storage().copy_(source.untyped_storage())
