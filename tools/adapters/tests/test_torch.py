# SPDX-License-Identifier: MIT
"""The PyTorch adapter, as root in a guest."""

import unittest

import devmempool_adapters as adapters
import edu
import numpy as np
import tap
import torch
from common import figures, label_of, stderr_with_no_module
from torch import nn


def train():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    images, classes = torch.randn(16, 1, 8, 8), torch.randint(10, (16,))
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), classes).backward()
        optimizer.step()
    return [model(images).detach(), *(parameter.detach() for parameter in model.parameters())]


class Rows(torch.utils.data.Dataset):
    """Doubles each row, and then spoils it."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        doubled = self.rows[index] * 2
        assert adapters.device_address(doubled)
        self.rows[index] = -1
        return doubled


class Torch(unittest.TestCase):
    def test_a_model_trains_the_same_on_the_pool(self):
        off, before = train(), figures().requested
        with adapters.torch_allocator():
            on = train()
        self.assertTrue(all(map(torch.equal, on, off)))
        self.assertGreaterEqual(figures().requested - before,
                                sum(4 * tensor.numel() for tensor in on))
        self.assertTrue(all(map(adapters.device_address, on)))
        del on
        self.assertEqual(figures().requested, before)

    def test_parameters_and_results_have_addresses(self):
        with adapters.torch_allocator():
            model = nn.Linear(64, 10)
            scores = model(torch.ones(8, 64))
        self.assertEqual([label_of(model.weight), label_of(scores)], ["torch"] * 2)

    def test_the_device_copies_between_views(self):
        with adapters.torch_allocator():
            source = torch.arange(2000.0)
            with adapters.torch_allocator("target"):
                target = torch.zeros(4, 500)
        adapters.sync_to_device(source)
        adapters.sync_to_device(target.T)
        edu.copy(adapters.device_address(target[2]), adapters.device_address(source[700:]), 2000)
        adapters.sync_from_device(target[2])
        self.assertEqual(target.ravel().tolist(), [0] * 1000 + [*range(700, 1200)] + [0] * 500)
        self.assertEqual(label_of(target), "target")
        self.assertRaisesRegex(ValueError, "not in the pool", adapters.device_address, source + 1)

    def test_memory_is_shared_with_the_numpy_adapter(self):
        with adapters.numpy_allocator():
            array = np.ones(10)
        self.assertEqual(adapters.device_address(torch.from_numpy(array)[1:]),
                         adapters.device_address(array) + 8)

    def test_onednn_frees_on_either_side_of_the_block(self):
        if not torch.backends.mkldnn.is_available():
            self.skipTest("this PyTorch has no oneDNN")
        before, outside = figures().requested, torch.ones(64, 64).to_mkldnn()
        with adapters.torch_allocator():
            inside = torch.ones(64, 64).to_mkldnn()
            del outside
        self.assertGreater(figures().requested, before)
        del inside
        self.assertEqual(figures().requested, before)

    def test_the_profiler_still_sees_memory(self):
        with adapters.torch_allocator(), \
                torch.autograd.profiler.profile(profile_memory=True) as profile:
            torch.empty(1000)
        self.assertIn(4000, [event.cpu_memory_usage for event in profile.function_events])

    def test_workers_allocate_and_have_their_own_copy(self):
        with adapters.torch_allocator():
            rows = torch.arange(8 * 600.0).reshape(8, 600)
            loader = torch.utils.data.DataLoader(Rows(rows), batch_size=2, num_workers=2,
                                                 multiprocessing_context="fork")
            loaded = torch.cat(list(loader))
        self.assertTrue(torch.equal(rows.ravel(), torch.arange(8 * 600.0)))
        self.assertTrue(torch.equal(loaded, 2 * rows))

    def test_with_no_module_it_says_so_once_and_raises(self):
        def allocate():
            with adapters.torch_allocator():
                for _ in range(3):
                    self.assertRaisesRegex(RuntimeError, "module is not loaded", torch.empty, 10)

        self.assertEqual(stderr_with_no_module(allocate).count("module is not loaded"), 1)


tap.main()
