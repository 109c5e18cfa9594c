# SPDX-License-Identifier: MIT
"""Have edu copy one array to another, with the installed package."""

import devmempool
import edu
import numpy as np

assert devmempool.__file__.startswith("/usr/")
with devmempool.Pool() as pool, pool.stream() as stream:
    source, target = stream.alloc_batch([4000, 4000], zero=True)
    source.numpy("float32")[:] = np.arange(1000)
    source.sync_to_device()
    target.sync_to_device()
    point = stream.submit()
    edu.copy(target.dev, source.dev, 4000)
    stream.complete(point)
    target.sync_from_device()
    assert target.numpy("float32").tolist() == list(range(1000))
