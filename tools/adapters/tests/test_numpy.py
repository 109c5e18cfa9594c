# SPDX-License-Identifier: MIT
"""The NumPy adapter, as root in a guest."""

import threading
import unittest

import devmempool_adapters as adapters
import edu
import numpy as np
import tap
from common import FORK, figures, label_of, stderr_with_no_module

inherited = {}


def workload():
    matrix = np.sin(np.arange(48 * 48.0)).reshape(48, 48)
    grown = np.fromiter((i * i for i in range(3000)), "int64")
    grown.resize(5000, refcheck=False)
    return [matrix @ matrix.T, np.sort(matrix, axis=None), np.linalg.inv(matrix + 9 * np.eye(48)),
            grown, np.zeros(5000), np.empty((0, 3))]


def work(number):
    array = inherited["array"]
    before = int(array[number])
    array[number] = -1
    own = np.full(1000, number)
    return before, int(own.sum()), bool(adapters.device_address(own))


class NumPy(unittest.TestCase):
    def test_a_workload_gives_the_same_on_the_pool(self):
        off, before = workload(), figures().requested
        with adapters.numpy_allocator():
            np.full(5000, 7.0)  # for zeros() to reuse
            on = workload()
        self.assertEqual([array.tobytes() for array in on], [array.tobytes() for array in off])
        self.assertGreaterEqual(figures().requested - before, sum(array.nbytes for array in on))
        self.assertEqual(label_of(on[0]), "numpy")
        del on
        self.assertEqual(figures().requested, before)

    def test_the_device_copies_between_views(self):
        with adapters.numpy_allocator():
            source, target = np.arange(2000, dtype="int32"), np.zeros((4, 500), "int32")
        adapters.sync_to_device(source[::-1])
        adapters.sync_to_device(target)
        point = adapters.submit()
        edu.copy(adapters.device_address(target[2]), adapters.device_address(source[700:]), 2000)
        adapters.complete(point)
        adapters.sync_from_device(target[2])
        self.assertEqual(target.ravel().tolist(), [0] * 1000 + [*range(700, 1200)] + [0] * 500)

    def test_memory_is_not_reused_while_the_device_has_it(self):
        with adapters.numpy_allocator():
            array = np.empty(1000)
            dev, point = adapters.device_address(array), adapters.submit()
            del array
            others = [np.empty(1000) for _ in range(20)]
        adapters.complete(point)
        self.assertTrue(all(abs(adapters.device_address(other) - dev) >= 8000 for other in others))
        self.assertRaises(OSError, adapters.complete, point + 1)

    def test_blocks_nest_and_cover_only_their_thread(self):
        outside = [np.ones(9)]
        with adapters.numpy_allocator():
            with adapters.numpy_allocator("model.layers.10.self_attn.q_proj.weight"):
                inner = np.ones(9)
            outer = np.ones(9)
            thread = threading.Thread(target=lambda: outside.append(np.ones(9)))
            thread.start()
            thread.join()
        self.assertEqual(label_of(inner), "~ers.10.self_attn.q_proj.weight")
        self.assertEqual(label_of(outer), "numpy")
        for array in (outside[0], outside[1], np.ones(9)):
            self.assertRaisesRegex(ValueError, "not in the pool", adapters.device_address, array)

    def test_bad_arguments(self):
        for expected, label in ((TypeError, b"a"), (ValueError, ""), (ValueError, "a\0b")):
            self.assertRaises(expected, adapters.numpy_allocator(label).__enter__)
        for thing in (4096, np.float32(1)):
            self.assertRaises(TypeError, adapters.device_address, thing)

    def test_workers_allocate_and_have_their_own_copy(self):
        with adapters.numpy_allocator():
            array = inherited["array"] = np.arange(5000)
            with FORK.Pool(2) as pool:
                array += 100
                results = pool.map(work, range(4))
        self.assertEqual(results, [(number, 1000 * number, True) for number in range(4)])
        self.assertEqual(inherited.pop("array").tolist(), list(range(100, 5100)))

    def test_with_no_module_it_says_so_once_and_raises_memory_error(self):
        def allocate():
            with adapters.numpy_allocator():
                for _ in range(3):
                    self.assertRaises(MemoryError, np.empty, 10)

        self.assertEqual(stderr_with_no_module(allocate).count("module is not loaded"), 1)


tap.main()
