# SPDX-License-Identifier: MIT
"""When the library's objects end.

Each pool, stream and block has a Resource. Closing one closes its children and refuses new uses
at once, but the library's object ends only with its last user: a call in progress, a child or a
view. So no order of closing, on any thread, leaves a pointer dangling.
"""

import errno
import os
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ._errors import ClosedError

# Reentrant, because the garbage collector can close things in the middle of anything.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release,
                    after_in_child=LOCK.release)


class Resource:
    """As a context manager, it is in use and gives the value for the library's calls."""

    def __init__(self, value: Any, end: Callable[[Any], object], parent: "Resource | None",
                 closed_text: str) -> None:
        """The caller is using parent."""
        self.value = value
        self.end = end
        self.on_close: Callable[[], None] | None = None
        self.closed = False
        self.views = 0
        self._closed_text = closed_text
        self._users = 1
        self._children: set[Resource] = set()
        self._parent: Resource | None = None
        self._lock = LOCK  # module globals may be gone when the interpreter's exit closes this
        if parent:
            self.move_to(parent)

    def __enter__(self) -> Any:
        with self._lock:
            if self.closed:
                raise ClosedError(errno.EBADF, self._closed_text)
            self._users += 1
        return self.value

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            last = not self._users
        if last:
            self.end(self.value)
            self._leave(self._parent)

    def _leave(self, parent: "Resource | None") -> None:
        if parent:
            parent._children.discard(self)
            parent.__exit__()

    def move_to(self, parent: "Resource") -> None:
        """The caller is using parent, which another thread may have closed meanwhile."""
        with self._lock:
            old, self._parent = self._parent, parent
            if old is parent:
                return
            parent._users += 1
            parent._children.add(self)
        self._leave(old)
        if parent.closed:
            self.close()

    def close(self) -> None:
        with self._lock:
            if self.closed:
                return
            self.closed = True
            children = self._children.copy()
            on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()
        for child in children:
            child.close()
        self.__exit__()


class Pin:
    """Keeps a resource from ending for as long as this exists. A view holds one."""

    _resource: Resource | None = None

    def __init__(self, resource: Resource) -> None:
        with resource._lock:
            resource.__enter__()
            resource.views += 1
            self._resource = resource

    def __del__(self) -> None:
        if resource := self._resource:
            with resource._lock:
                resource.views -= 1
            resource.__exit__()


_Self = TypeVar("_Self", bound="Owner")


class Owner:
    """Closes its resource at the end of a with block, or else when it is collected."""

    _resource: Resource

    @property
    def closed(self) -> bool:
        return self._resource.closed

    def __enter__(self: _Self) -> _Self:
        with self._resource:
            return self

    def __exit__(self, *_: object) -> None:
        self._resource.close()

    def __del__(self) -> None:
        if hasattr(self, "_resource"):
            self._resource.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; "
                        "to share a block with another process, export() it")
