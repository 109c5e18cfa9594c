# SPDX-License-Identifier: MIT
"""The package against the module, as root in a guest."""

import contextlib
import copy
import ctypes
import errno
import fcntl
import gc
import json
import mmap
import os
import pickle
import random
import select
import signal
import struct
import subprocess
import sys
import threading
import time
import unittest
import weakref
from pathlib import Path

import devmempool as dmp
import edu
import numpy as np
import tap

KIB, MIB = 1 << 10, 1 << 20


def open_clients():
    return sum(os.path.realpath(fd) == "/dev/devmempool" for fd in Path("/proc/self/fd").iterdir())


def reload_module(params):
    # A worker may drop the last reference.
    for _ in range(100):
        subprocess.run(["rmmod", "devmempool"], capture_output=True)
        if not os.path.exists("/sys/module/devmempool"):
            break
        time.sleep(0.2)
    if params is not None:
        subprocess.run(["insmod", os.environ["DEVMEMPOOL_KO"], params], check=True)


def ioctl(file, letter, number, layout, *fields, direction=3):
    request = direction << 30 | struct.calcsize(layout) << 16 | ord(letter) << 8 | number
    return struct.unpack(layout, fcntl.ioctl(file, request, struct.pack(layout, *fields)))


def whois(dev):
    return json.loads(subprocess.check_output(["devmempoolctl", "whois", "--json", hex(dev)]))


class Case(unittest.TestCase):
    def setUp(self):
        self.pool = dmp.Pool()
        self.stream = self.pool.stream()

    def tearDown(self):
        self.pool.close()
        self.assertEqual(open_clients(), 0)
        # Some tests leave work in flight.
        with dmp.Pool() as pool:
            pool.release()

    def live(self):
        return self.pool.client.figures().blocks

    @contextlib.contextmanager
    def module(self, params):
        """The module with other parameters; or, for None, no module."""
        self.pool.close()
        reload_module(params)
        try:
            yield
        finally:
            reload_module(os.environ["DEVMEMPOOL_PARAMS"])

    def in_child(self, action):
        """Whether action returned, in a forked child."""
        if not (child := os.fork()):
            try:
                action()
                os._exit(0)
            except BaseException as problem:
                print(f"# {problem!r}", flush=True)
            os._exit(1)
        return os.waitpid(child, 0)[1] == 0


class Views(Case):
    def test_the_device_reads_and_writes_arrays(self):
        with self.stream.alloc(4000) as source, self.stream.alloc(4000, zero=True) as target:
            result = np.from_dlpack(target)
            source.numpy("float32", (10, 100))[:] = np.arange(1000).reshape(10, 100)
            source.sync_to_device()
            target.sync_to_device()
            point = self.stream.submit()
            edu.copy(target.dev, source.dev, 4000)
            self.stream.complete(point)
            target.sync_from_device()
        self.assertEqual(result.view("float32").tolist(), list(range(1000)))

    def test_every_kind_of_view_shares_the_block_and_keeps_it_alive(self):
        for make in (dmp.Block.numpy, dmp.Block.view, np.asarray, np.from_dlpack,
                     lambda block: np.from_dlpack(block.numpy()[::1]),
                     lambda block: block.view()[:]):
            with self.stream.alloc(1000) as block:
                view = make(block)
                self.assertEqual(np.asarray(view).ctypes.data, block.cpu)
                block.view()[:] = b"\7" * 1000
            self.assertTrue(block.closed)
            with self.stream.alloc(1000, zero=True):
                self.assertEqual(bytes(view), b"\7" * 1000)
            self.assertEqual(self.live(), 1)
            del view
            self.assertEqual(self.live(), 0)

    def test_views_are_writable_but_for_dlpack_in_an_older_numpy(self):
        makers = [dmp.Block.numpy, dmp.Block.view, np.asarray]
        with self.stream.alloc(8, zero=True) as block:
            tensor = np.from_dlpack(block)
            self.assertEqual(tensor.flags.writeable, np.lib.NumpyVersion(np.__version__) >= "2.2.5")
            for number, make in enumerate(makers + [np.from_dlpack] * tensor.flags.writeable, 1):
                make(block)[3] = number
                self.assertEqual(tensor[3], number)

    def test_an_unconsumed_capsule_lets_go(self):
        capsule = self.stream.alloc(8).__dlpack__()
        self.assertEqual(self.live(), 1)
        del capsule
        self.assertEqual(self.live(), 0)

    def test_a_view_outlives_its_stream_and_pool(self):
        with dmp.Pool() as pool, pool.stream() as stream:
            array = stream.alloc(MIB).numpy("int32")
            other = stream.alloc(MIB)
        self.assertTrue(other.closed)
        del pool, stream, other
        array[:] = 3
        self.assertEqual(array.sum(), 3 * MIB // 4)
        self.assertEqual((open_clients(), self.pool.region_figures().blocks), (2, 1))
        del array
        self.assertEqual(open_clients(), 1)

    def test_shapes_and_offsets(self):
        block = self.stream.alloc(100)
        self.assertEqual(block.numpy("int64").shape, (12,))
        self.assertEqual(block.numpy("int16", (5, -1, 2)).shape, (5, 5, 2))
        self.assertEqual(block.numpy("int16", np.int64(3)).shape, (3,))
        self.assertEqual(block.numpy("int16", ()).shape, ())
        self.assertEqual(block.numpy(shape=(0, 4)).shape, (0, 4))
        self.assertEqual(block.numpy(offset=96).ctypes.data, block.cpu + 96)
        self.assertEqual((len(block.view(90)), len(block.view(100))), (10, 0))
        self.assertNotEqual(np.array(block).ctypes.data, block.cpu)
        for wrong in ({"shape": 101}, {"shape": (-1, -1)}, {"shape": -2}, {"shape": (0, -1)},
                      {"offset": 101}, {"offset": -1}, {"dtype": object}, {"dtype": "S"},
                      {"dtype": [("a", object)]}, {"dtype": "int64", "shape": (2**62, 4)}):
            with self.subTest(wrong), self.assertRaises(dmp.InvalidError):
                block.numpy(**wrong)

    def test_no_view_without_a_mapping(self):
        with dmp.Pool(mapped=False) as pool, pool.stream().alloc(8) as block:
            self.assertIsNone(block.cpu)
            self.assertRaisesRegex(dmp.UnsupportedError, "no CPU pointer", block.numpy)

    def test_a_pool_can_map_only_its_blocks(self):
        def mapped():
            lines = Path("/proc/self/maps").read_text().splitlines()
            return sum(int(end, 16) - int(start, 16) for start, end in
                       (line.split()[0].split("-") for line in lines if "/dev/devmempool" in line))

        before = mapped()
        with dmp.Pool(map_blocks=True) as pool, pool.stream().alloc(MIB) as block:
            block.numpy()[:] = 1
            self.assertIn(mapped() - before, range(MIB, 2 * MIB))

    def test_an_interpreter_exits_quietly_with_views_and_no_numpy(self):
        program = """if True:
            import atexit, sys
            sys.modules["numpy"] = None
            atexit.register(lambda: print(view[0]))
            import devmempool
            block = devmempool.Pool().stream().alloc(8, session=1)
            view = block.view()
            view[0] = 42
            try:
                block.numpy()
            except ImportError as error:
                print(error)"""
        done = subprocess.run([sys.executable, "-BSc", program], capture_output=True, text=True,
                              cwd=Path(dmp.__path__[0]).parent)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertRegex(done.stdout, r"need NumPy.*\n42\n")


class Lifetimes(Case):
    def test_what_is_closed_refuses_use_and_closes_again(self):
        block = self.stream.alloc(8)
        self.pool.close()
        for use in (block.view, block.extents, block.sync_to_device, lambda: block.dev,
                    block.__enter__, self.stream.submit, lambda: self.stream.alloc(8),
                    self.pool.stream, self.pool.info, lambda: self.pool.client):
            self.assertRaises(dmp.ClosedError, use)
        block.free(point=1)
        self.stream.close()
        self.assertIn("freed", repr(block))

    def test_forgotten_objects_end(self):
        self.stream.alloc(8)
        self.assertEqual(self.live(), 0)
        dmp.Pool().stream().alloc(8)
        self.assertEqual(open_clients(), 1)
        dmp.Pool().stream().alloc(8, session=1)
        gc.collect()
        self.assertEqual(open_clients(), 1)

    def test_a_stream_frees_its_blocks_but_not_promoted_ones(self):
        lost, kept = self.stream.alloc_batch([8, 8])
        kept.view()[0] = 9
        kept.promote()
        self.stream.close()
        self.assertEqual((lost.closed, kept.view()[0], kept.stream.id), (True, 9, 0))
        self.assertEqual(self.live(), 1)
        self.assertRaises(dmp.InvalidError, self.pool.client.close)

    def test_a_busy_stream_stays_open_and_hides_no_exception(self):
        block = self.stream.alloc(8)
        point = self.stream.submit()
        self.assertRaisesRegex(dmp.BusyError, "0 of 1", self.stream.close)
        self.assertFalse(block.closed)
        with self.assertRaises(KeyError), self.pool.stream() as other:
            other.submit()
            raise KeyError
        self.stream.complete(point)
        self.stream.close()

    def test_a_session_keeps_its_blocks_and_spares_their_views(self):
        self.stream.alloc(8, session=5)
        self.stream.alloc_arena(4 * KIB, session=5)
        self.stream.alloc(8, session=5).free()
        view = self.stream.alloc(8, session=5).view()
        self.assertEqual(self.live(), 3)
        self.assertEqual(self.pool.free_session(5), 3)
        self.assertEqual(self.live(), 1)
        del view
        self.assertEqual(self.live(), 0)
        self.assertRaises(dmp.NotFoundError, self.pool.free_session, 5)

    def test_nothing_is_copied_or_pickled(self):
        for thing in (self.pool, self.stream, self.stream.alloc(8)):
            self.assertRaises(TypeError, copy.copy, thing)
            self.assertRaises(TypeError, pickle.dumps, thing)

    def test_a_child_shares_arrays_and_cannot_harm_its_parent(self):
        block = self.stream.alloc(8, zero=True)
        view = block.view()

        def child():
            view[0] = 1
            with self.assertRaises(dmp.Error) as caught:
                self.stream.alloc(8)
            self.assertEqual(caught.exception.errno, errno.ECHILD)
            view.release()
            self.pool.close()
            dmp.Pool().stream().alloc(8)

        self.assertTrue(self.in_child(child))
        self.assertEqual((view[0], self.live()), (1, 1))

    def test_closing_races_with_threads(self):
        seed = int(os.environ.get("DMP_SEED") or random.randrange(1 << 32))
        print(f"# DMP_SEED={seed}")
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        problems, progress = [], threading.Semaphore(0)

        def work(stream, mark):
            try:
                while True:
                    with stream.alloc(512, session=mark % 2) as block:
                        view = block.view()
                    view[:] = bytes([mark]) * 512
                    progress.release()
                    stream.complete(stream.submit())
                    self.assertEqual(view, bytes([mark]) * 512)
                    del view
            except dmp.ClosedError:
                pass
            except Exception as problem:
                problems.append(problem)
                progress.release(100)

        for steps in random.Random(seed).choices(range(30), k=10):
            with dmp.Pool() as pool:
                stream = pool.stream()
                threads = [threading.Thread(target=work, args=(stream, n)) for n in range(3)]
                for thread in threads:
                    thread.start()
                for _ in range(steps):
                    progress.acquire()
            for thread in threads:
                thread.join()
            while progress.acquire(blocking=False):
                pass
        self.assertEqual(problems, [])


class Timelines(Case):
    def pending(self):
        return self.stream.figures().bytes[dmp.State.PENDING]

    def test_a_free_is_ordered_by_the_stream(self):
        late, early = self.stream.alloc_batch([4 * KIB, 8 * KIB])
        first, second = self.stream.submit(), self.stream.submit()
        self.assertRaises(dmp.InvalidError, early.free, second + 1)
        early.free(first)
        late.free()
        self.assertEqual(self.pending(), 12 * KIB)
        self.stream.complete(first)
        self.assertEqual(self.pending(), 4 * KIB)
        self.assertEqual((self.stream.submitted, self.stream.completed), (2, 1))
        self.stream.complete(second)
        self.assertEqual(self.pending(), 0)

    def test_a_free_waits_for_other_users(self):
        other = self.pool.stream()
        with self.stream.alloc(4 * KIB) as block:
            block.use(other)
            point = other.submit()
        self.assertEqual(self.pool.client.figures().bytes[dmp.State.PENDING], 4 * KIB)
        other.complete(point)
        self.assertEqual(self.pool.client.figures().bytes[dmp.State.PENDING], 0)

    def test_waiting_lets_other_threads_run(self):
        point = self.stream.submit()
        for timeout in (0, 0.01):
            self.assertRaises(TimeoutError, self.stream.wait, point, timeout)
        timer = threading.Timer(0.05, self.stream.complete, [point])
        timer.start()
        self.stream.wait(timeout=float("inf"))
        self.assertEqual(self.stream.completed, point)
        timer.join()

    def test_a_signal_ends_a_wait_only_if_its_handler_raises(self):
        self.stream.submit()
        ticks = []

        def handler(number, frame):
            if frame.f_code.co_name == "wait":
                ticks.append(number)
                if len(ticks) == 3:
                    raise KeyboardInterrupt

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, handler))
        self.addCleanup(signal.setitimer, signal.ITIMER_REAL, 0)
        with self.assertRaises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            self.stream.wait()

    def test_select_sees_a_watched_point(self):
        point = self.stream.submit()
        self.stream.watch(point)
        self.assertEqual(select.select([self.pool], [], [], 0)[0], [])
        self.stream.complete(point)
        self.assertEqual(select.select([self.pool], [], [], 60)[0], [self.pool])

    def test_held_memory_waits_for_release(self):
        with dmp.Pool(shared_page=False) as pool:
            client, stream = pool.info().client, pool.stream()
            pool.hold()
            with stream.alloc(MIB):
                stream.submit()
        self.assertGreaterEqual(self.pool.region_figures().bytes[dmp.State.HELD], MIB)
        self.assertGreaterEqual(self.pool.release(client), MIB)

    def test_a_stated_longest_job_ends_the_hold(self):
        self.assertIsNone(self.pool.info().grace_ms)
        for grace_ms, held in (0, 0), (None, MIB):
            with dmp.Pool(shared_page=False) as pool:
                stream = pool.stream()
                pool.set_grace_ms(1)
                pool.set_grace_ms(grace_ms)
                for absurd in -1, 600001, 2**32 - 1:
                    self.assertRaises(dmp.InvalidError, pool.set_grace_ms, absurd)
                with stream.alloc(MIB):
                    stream.submit()
            self.assertEqual(self.pool.release(), held)


class Unordered(Case):
    def setUp(self):
        self.pool = dmp.Pool()
        self.stream = self.pool.stream(unordered=True)

    def pending(self):
        return self.stream.figures().bytes[dmp.State.PENDING]

    def fence(self):
        """A sync_file from vgem, and the call that signals it."""
        subprocess.run(["modprobe", "vgem"], check=True)
        card = next(Path("/sys/devices").glob("*/vgem/drm/card*")).name
        vgem = os.open(f"/dev/dri/{card}", os.O_RDWR)
        handle = ioctl(vgem, "d", 0xb2, "6IQ", 1, 1024, 32, 0, 0, 0, 0)[4]  # CREATE_DUMB
        dmabuf = ioctl(vgem, "d", 0x2d, "IIi", handle, 0, 0)[2]  # PRIME_HANDLE_TO_FD
        fence = ioctl(vgem, "d", 0x41, "4I", handle, 1, 0, 0)[2]  # VGEM_FENCE_ATTACH
        sync_file = ioctl(dmabuf, "b", 2, "Ii", 3, 0)[1]  # EXPORT_SYNC_FILE
        for fd in (vgem, dmabuf, sync_file):
            self.addCleanup(os.close, fd)
        return sync_file, lambda: ioctl(vgem, "d", 0x42, "II", fence, 0, direction=1)

    def test_a_free_at_an_unordered_point_waits_for_it_alone(self):
        self.assertEqual((self.stream.unordered, self.pool.stream().unordered), (True, False))
        slow, quick, plain = self.stream.alloc_batch([4 * KIB, 8 * KIB, 16 * KIB])
        first, second = self.stream.submit(), self.stream.submit()
        slow.free_at(first)
        quick.free_at(second)
        plain.free()
        self.stream.complete(second)
        self.assertEqual((self.pending(), self.stream.completed), (20 * KIB, 0))
        self.assertRaises(dmp.BusyError, self.stream.close)
        self.stream.complete(first)
        self.assertEqual((self.pending(), self.stream.completed), (0, second))
        self.stream.close()

    def test_an_unordered_point_completes_once(self):
        self.stream.submit()
        self.stream.complete(point := self.stream.submit())
        self.assertRaises(dmp.AlreadyCompleteError, self.stream.complete, point)
        self.assertRaises(dmp.InvalidError, self.stream.complete, point + 1)
        self.assertEqual(self.stream.completed, 0)

    def test_waiting_for_all_unordered_points_misses_none(self):
        points = [self.stream.submit() for _ in range(4)]
        for point in (points[3], points[0], points[2]):
            self.stream.complete(point)
            self.stream.wait(point, 0)
            self.assertRaises(TimeoutError, self.stream.wait, timeout=0.01)
        timer = threading.Timer(0.05, self.stream.complete, [points[1]])
        timer.start()
        self.stream.wait()
        self.assertEqual(self.stream.completed, 4)
        timer.join()

    def test_select_sees_only_the_watched_unordered_point(self):
        _, watched, last = (self.stream.submit() for _ in range(3))
        self.stream.watch(watched)
        self.stream.complete(last)
        self.assertEqual(select.select([self.pool], [], [], 0)[0], [])
        self.stream.complete(watched)
        self.assertEqual(select.select([self.pool], [], [], 60)[0], [self.pool])

    def test_a_fence_completes_only_its_unordered_point(self):
        first, second = self.stream.submit(), self.stream.submit()
        (slow, signal_slow), (quick, signal_quick) = self.fence(), self.fence()
        self.stream.attach_fence(second, quick)
        self.stream.attach_fence(first, slow)
        self.assertRaises(dmp.InvalidError, self.stream.attach_fence, second, slow)
        signal_quick()
        self.stream.wait(second, 60)
        self.assertRaises(TimeoutError, self.stream.wait, first, 0)
        signal_slow()
        self.stream.wait(timeout=60)


class Addresses(Case):
    def test_a_fixed_pool_has_a_range_and_takes_an_address(self):
        self.assertRaises(dmp.InvalidError, self.stream.fixed_range)
        self.assertRaises(dmp.InvalidError, self.stream.set_address, 1 << 40)
        self.stream.fix(MIB)
        own = self.stream.fixed_range()
        for wrong in (100, -1, 1 << 63):
            self.assertRaises(dmp.InvalidError, self.stream.set_address, wrong)
        self.stream.set_address(1 << 40)
        self.assertEqual(self.stream.fixed_range(),
                         dmp.FixedRange(own.cpu, 1 << 40, MIB, own.offset))
        with self.stream.alloc(100), self.stream.alloc(100, label="named") as block:
            self.assertEqual(block.dev - (1 << 40), block.cpu - own.cpu)
            self.assertEqual(block.extents()[0].dev, block.dev)
            self.assertEqual(self.pool.lookup(block.cpu + 5), (block, block.dev + 5))
            self.assertRaises(dmp.BusyError, self.stream.set_address, 0)
        self.stream.set_address(0)
        with self.stream.alloc(100) as block:
            self.assertEqual(block.dev - own.dev, block.cpu - own.cpu)

    def test_the_streams_of_a_fixed_client_share_its_address(self):
        client = self.pool.client
        client.fix(MIB)
        client.set_address(1 << 40)
        for stream in (self.stream, self.pool.stream(unordered=True)):
            block = stream.alloc(100)
            self.assertEqual(block.dev - (1 << 40), block.cpu - client.fixed_range().cpu)

    def test_leased_blocks_follow_the_named_address(self):
        self.stream.fix(MIB)
        for dev in (1 << 40, 2 << 40):
            self.stream.set_address(dev)
            cpu = self.stream.fixed_range().cpu
            for _ in range(200):
                with self.stream.alloc(512) as block:
                    self.assertEqual(block.dev - dev, block.cpu - cpu)

    def test_no_block_crosses_its_boundary(self):
        options = {"boundary": 16 * KIB}
        self.stream.fix(MIB)
        blocks = [self.stream.alloc(12 * KIB, **options) for _ in range(3)]
        blocks += self.stream.alloc_batch([12 * KIB] * 3, **options)
        blocks += [self.stream.alloc_windowed(4 * KIB, 3, **options) for _ in range(3)]
        starts = [block.dev for block in blocks]
        starts += [self.pool.lookup(self.stream.malloc(12 * KIB, **options))[1] for _ in range(3)]
        self.assertLessEqual(max(dev % (16 * KIB) for dev in starts), 4 * KIB)
        for wrong in (12 * KIB, 4 * KIB, -1):
            self.assertRaises(dmp.InvalidError, self.stream.alloc, 8 * KIB, boundary=wrong)

    def test_no_block_lies_above_its_highest_address(self):
        stream = self.stream
        stream.fix(MIB)
        start = stream.fixed_range().dev
        highest = start + 64 * KIB - 1
        block = stream.alloc(64 * KIB, highest=highest)
        self.assertEqual(block.dev, start)
        arena = stream.alloc_arena(4 * KIB, highest=highest)
        self.assertRaises(dmp.AllocationError, arena.take, 8)
        for make, *sizes in ((stream.alloc, 8), (stream.alloc_batch, [8]), (stream.malloc, 8),
                             (stream.alloc_windowed, 8, 2), (stream.alloc_expandable, 8, MIB)):
            with self.subTest(make.__name__):
                self.assertRaises(dmp.AllocationError, make, *sizes, highest=highest)
                make(*sizes, highest=start + MIB - 1)

    def test_without_a_lease_each_block_is_a_system_call(self):
        def system_calls(**options):
            with dmp.Pool(**options) as pool, pool.stream() as stream:
                for _ in range(200):
                    stream.alloc(512)
                # With its descriptor swapped, only a lease can serve.
                saved = os.dup(fd := pool.fileno())
                with open("/dev/null") as null:
                    os.dup2(null.fileno(), fd)
                try:
                    return stream.alloc(512).closed
                except dmp.Error:
                    return True
                finally:
                    os.dup2(saved, fd)
                    os.close(saved)

        self.assertEqual((system_calls(), system_calls(lease=False)), (False, True))


class Kinds(Case):
    def test_options_reach_the_module(self):
        with self.stream.alloc(100) as block:
            block.numpy()[:] = 1
        self.assertFalse(self.stream.alloc(100, zero=True, prefault=True).numpy().any())
        block = self.stream.alloc(100, alignment=64 * KIB, label="größe")
        self.assertEqual((block.dev % (64 * KIB), block.size, block.length), (0, 100, 512))
        self.assertEqual(block.extents(), [dmp.Extent(block.dev, 512, 0)])
        self.assertEqual(block.label, "größe")
        self.assertEqual(self.stream.alloc_batch([]), [])

    def test_slots(self):
        block = self.stream.alloc_windowed(1000, 3, alignment=4 * KIB, zero=True)
        slot = block.slot(4)
        self.assertEqual((slot.dev, slot.size), (block.dev + 4 * KIB, 1000))
        slot.numpy()[:] = 1
        slot.sync_to_device(10, 990)
        self.assertRaises(dmp.InvalidError, slot.sync_to_device, 10, 991)
        self.assertEqual(block.numpy().nonzero()[0].tolist(), list(range(4096, 5096)))
        self.assertRaises(dmp.InvalidError, self.stream.alloc(8).slot, 0)

    def test_an_expandable_block_grows_under_a_view_but_does_not_shrink(self):
        block = self.stream.alloc_expandable(4 * KIB, 16 * MIB)
        array = block.numpy()
        array[:] = 1
        block.resize(MIB, zero=True)
        self.assertEqual((block.cpu, block.numpy().sum()), (array.ctypes.data, 4 * KIB))
        self.assertEqual(sum(extent.length for extent in block.extents()), MIB)
        self.assertRaises(dmp.BusyError, block.resize, 0)
        self.assertRaises(dmp.InvalidError, block.resize, 17 * MIB)
        del array
        block.resize(0)
        self.assertEqual((block.numpy().size, block.extents()), (0, []))

    def test_an_arena_is_not_released_under_a_view(self):
        with self.stream.alloc_arena(4 * KIB) as arena:
            first, second = arena.take(10), arena.take(600)
            self.assertEqual((second.dev - first.dev, arena.figures().occupied), (512, 1536))
            view = second.view()
            self.assertRaises(dmp.BusyError, arena.release)
            del view
            arena.release()
            self.assertRaises(dmp.ClosedError, first.view)
            view = arena.take(10).view()
        self.assertEqual((bytes(view), self.live()), (bytes(10), 1))

    def test_export_and_import(self):
        with self.stream.alloc(4 * KIB, exportable=True) as block:
            block.view()[:2] = b"hi"
            dmabuf, dev = block.export(read_only=True), block.dev
        self.addCleanup(os.close, dmabuf)
        with mmap.mmap(dmabuf, 4 * KIB, prot=mmap.PROT_READ) as mapping:
            self.assertEqual(mapping[:2], b"hi")
        with self.stream.import_dmabuf(dmabuf, read_only=True) as imported:
            self.assertEqual((imported.kind, imported.dev), (dmp.Kind.IMPORTED, dev))
            self.assertRaises(dmp.UnsupportedError, imported.view)

    def test_a_mapped_import_has_views_that_write_only_if_it_may(self):
        block = self.stream.alloc(4 * KIB, exportable=True, zero=True)
        self.addCleanup(os.close, dmabuf := block.export())
        with self.stream.import_dmabuf(dmabuf, mapped=True) as imported:
            imported.numpy()[5] = 7
        self.assertEqual(block.view()[5], 7)
        with self.stream.import_dmabuf(dmabuf, mapped=True, read_only=True) as imported:
            array, view = imported.numpy(), imported.ref().view()
        self.assertEqual((array.flags.writeable, view.readonly), (False, True))
        self.assertEqual(view[5], 7)
        del view
        self.assertEqual((array[5], self.live()), (7, 2))
        del array
        self.assertEqual(self.live(), 1)

    def test_a_region_that_grows_reports_what_is_absent(self):
        with self.module("size=4M max_size=32M"), dmp.Pool() as pool:
            info = pool.info()
            self.assertIn(dmp.Capability.GROWS, info.capabilities)
            self.assertEqual((info.least_size, info.present_size, info.size),
                             (4 * MIB, 4 * MIB, 32 * MIB))
            self.assertEqual(pool.region_figures().bytes[dmp.State.ABSENT], 28 * MIB)
            with pool.stream().alloc(8 * MIB, scatter=True):
                self.assertGreaterEqual(pool.info().present_size, 8 * MIB)

    def test_reports_and_settings(self):
        info = self.pool.info()
        self.assertEqual((info.name, info.backing), ("default", dmp.Backing.SYSTEM))
        self.assertIn(dmp.Capability.CPU, info.capabilities)
        self.assertEqual(sum(segment.length for segment in self.pool.segments()), info.size)
        self.assertEqual(sum(self.pool.region_figures().bytes.values()), info.size)
        self.assertIsNone(self.stream.get_setting(dmp.Setting.LIMIT))
        self.stream.set_setting(dmp.Setting.UNIT, 2048)
        self.assertEqual(self.stream.alloc(1).length, 2048)
        self.stream.recycle()
        self.assertEqual(self.stream.figures().held, 0)

    def test_peaks_start_again(self):
        self.stream.alloc(MIB)
        self.stream.reset_peaks()
        self.stream.alloc(KIB)
        self.assertEqual(self.stream.figures().peak_requested, KIB)


class Pointers(Case):
    def label_at(self, dev):
        return whois(dev)["matches"][0]["label"]

    def test_lookup_finds_the_block_and_the_address_of_any_byte(self):
        block, arena = self.stream.alloc(4000), self.stream.alloc_arena(64 * KIB)
        item, tail, dev = arena.take(100), block.numpy()[1000:], block.dev
        self.assertEqual(self.pool.lookup(tail.ctypes.data), (block, dev + 1000))
        self.assertEqual(self.pool.lookup(item.cpu + 5), (arena, item.dev + 5))
        block.free()
        self.assertEqual(self.pool.lookup(tail.ctypes.data), (None, dev + 1000))
        self.assertRaises(dmp.NotFoundError, self.pool.lookup, np.ones(1).ctypes.data)
        self.assertRaises(dmp.InvalidError, self.pool.lookup, -1)

    def test_a_block_lasts_until_its_last_reference(self):
        block = self.stream.alloc(4000, label="shared")
        other, cpu = block.ref(), block.cpu
        block.numpy()[:] = 5
        block.free()
        block.free()
        self.assertRaises(dmp.ClosedError, block.ref)
        self.assertEqual((self.live(), other.label, other.numpy().min()), (1, "shared", 5))
        self.assertIs(self.pool.lookup(cpu)[0], other)
        del other
        self.assertEqual(self.live(), 0)

    def test_references_share_their_views_shape_and_stream(self):
        block, arena = self.stream.alloc(4000), self.stream.alloc_arena(64 * KIB)
        other, view = block.ref(), block.ref().view()
        self.assertRaises(dmp.BusyError, block.resize, 100)
        del view
        block.resize(100)
        item = arena.take(8)
        arena.ref().release()
        self.assertRaises(dmp.ClosedError, item.view)
        block.promote()
        self.stream.close()
        self.assertEqual((other.size, other.stream.id, other.closed), (100, 0, False))

    def test_free_at_waits_only_for_its_point(self):
        early, late = self.stream.alloc(4 * KIB), self.stream.alloc(8 * KIB)
        first, second = self.stream.submit(), self.stream.submit()
        self.assertRaises(dmp.InvalidError, early.free_at, second + 1)
        self.assertRaises(TypeError, early.free_at, None)
        early.free_at(first)
        late.free_at(second)
        self.stream.complete(first)
        self.assertEqual(self.stream.figures().bytes[dmp.State.PENDING], 8 * KIB)

    def test_malloc_takes_options_and_frees_only_its_own(self):
        self.stream.alloc(100).numpy()[:] = 1
        pointer = self.stream.malloc(100, zero=True, alignment=4 * KIB, label="raw")
        block, dev = self.pool.lookup(pointer)
        self.assertEqual((block, dev % (4 * KIB), self.label_at(dev)), (None, 0, "raw"))
        self.assertEqual(ctypes.string_at(pointer, 100), bytes(100))
        with self.stream.alloc(100) as block:
            self.assertRaises(dmp.NotFoundError, self.stream.free_pointer, block.cpu)
        self.pool.client.free_pointer(pointer)
        self.assertRaises(dmp.NotFoundError, self.stream.free_pointer, pointer)
        self.assertEqual(self.live(), 0)
        self.assertRaises(dmp.AllocationError, self.stream.malloc, 1 << 30)

    def test_a_streams_label_stands_in_and_a_long_one_is_shortened(self):
        self.stream.set_label("cache")
        plain, long = self.stream.alloc(100), self.stream.alloc(100, label="x" * 100)
        self.assertEqual(self.label_at(plain.dev), "cache")
        self.assertEqual(self.label_at(long.dev), "~" + "x" * 30)
        self.assertRaises(dmp.InvalidError, self.stream.set_label, "a\0b")


class Failures(Case):
    def refused(self, size, **options):
        with self.assertRaises(dmp.AllocationError) as caught:
            self.stream.alloc(size, **options)
        problem = caught.exception
        self.assertIn(problem.reason.value, str(problem))
        return type(problem), problem.largest

    def test_not_now(self):
        self.stream.fix(MIB)
        with self.stream.alloc(MIB):
            point = self.stream.submit()
        self.assertEqual(self.refused(MIB), (dmp.NotNowError, 0))
        self.stream.alloc(MIB, device_only=True)
        timer = threading.Timer(0.05, self.stream.complete, [point])
        timer.start()
        self.stream.alloc(MIB, timeout=None)
        timer.join()

    def test_fragmented(self):
        self.stream.fix(MIB)
        blocks = sorted(self.stream.alloc_batch([256 * KIB] * 4), key=lambda block: block.dev)
        del blocks[::2]
        self.assertEqual(self.refused(512 * KIB), (dmp.FragmentedError, 256 * KIB))

    def test_over_the_limit(self):
        self.stream.set_setting(dmp.Setting.LIMIT, MIB)
        self.assertEqual(self.refused(2 * MIB)[0], dmp.OverLimitError)

    def test_full(self):
        self.assertEqual(self.refused(2 * self.pool.info().size)[0], dmp.FullError)

    def test_an_exception_crosses_processes_whole(self):
        with self.assertRaises(dmp.FullError) as caught:
            self.stream.alloc(1 << 40)
        sent = caught.exception
        got = pickle.loads(pickle.dumps(sent))
        self.assertEqual((type(got), got.errno, got.largest, str(got)),
                         (dmp.FullError, errno.ENOSPC, sent.largest, str(sent)))

    def test_bad_arguments_allocate_nothing(self):
        for expected, size, options in (
            (ValueError, 0, {}), (ValueError, -1, {}), (ValueError, 2**64 + 8, {}),
            (ValueError, 2**64 - 1, {}), (TypeError, 8.0, {}), (TypeError, "8", {}),
            (ValueError, 8, {"alignment": 3}),
            (ValueError, 8, {"label": "a\0b"}), (TypeError, 8, {"label": b"a"}),
            (ValueError, 8, {"timeout": -1}), (ValueError, 8, {"timeout": float("nan")}),
            (ValueError, 8, {"max_extents": 2**32}),
        ):
            with self.subTest(size=size, **options), self.assertRaises(expected):
                self.stream.alloc(size, **options)
        self.assertEqual(self.stream.figures().allocations, 0)
        self.assertRaises(dmp.InvalidError, self.stream.complete, 1)
        point = self.stream.submit()
        with open("/dev/null") as null:
            self.assertRaises(dmp.InvalidError, self.stream.import_dmabuf, null)
            self.assertRaises(dmp.InvalidError, self.stream.attach_fence, point, null)

    def test_opening_by_name_and_path(self):
        for region in ("default", "/dev/devmempool", Path("/dev/devmempool")):
            self.assertEqual(dmp.Pool(region).info().name, "default")
        self.assertRaisesRegex(dmp.NotFoundError, "nowhere", dmp.Pool, "nowhere")
        self.assertRaises(dmp.InvalidError, dmp.Pool, "/dev/null")
        self.assertRaises(dmp.InvalidError, dmp.Pool, "default\0x")

    def test_no_permission_names_the_group(self):
        def stranger():
            os.setuid(65534)
            self.assertRaisesRegex(PermissionError, "group", dmp.Pool)

        self.assertTrue(self.in_child(stranger))

    def test_no_module_says_to_load_it(self):
        with self.module(None):
            self.assertRaisesRegex(dmp.NoDeviceError, "modprobe", dmp.Pool)


class Sharing(Case):
    def attach(self):
        self.stream.fix(64 * KIB)
        reader = self.enterContext(dmp.Pool())
        dmabuf = self.stream.export_fixed(read_only=True)
        attachment = reader.stream().import_dmabuf(dmabuf, read_only=True, mapped=True)
        os.close(dmabuf)
        with self.stream.alloc(64 * KIB) as frame:
            frame.numpy()[:] = 7
            return attachment, frame.grant(attachment.handle)

    def tearDown(self):
        self.doCleanups()
        super().tearDown()

    def test_a_view_of_a_granted_block_keeps_it_and_its_attachment(self):
        attachment, grant = self.attach()
        frame = attachment.accept(grant)
        self.assertIs(frame.stream, attachment.stream)
        self.assertRaises(dmp.NotFoundError, attachment.accept, grant)
        self.assertRaises(dmp.InvalidError, frame.promote)
        self.assertRaises(dmp.InvalidError, attachment.promote)
        array = frame.numpy()
        self.assertFalse(array.flags.writeable)
        attachment.stream.pool.close()
        self.assertTrue(frame.closed)
        self.assertRaises(dmp.AllocationError, self.stream.alloc, KIB)
        self.assertEqual(array.sum(), 7 * 64 * KIB)
        del array
        self.stream.alloc(64 * KIB, timeout=60)

    def test_a_readers_grants_can_be_taken_back(self):
        attachment, grant = self.attach()
        frame = attachment.accept(grant)
        self.pool.revoke(attachment.handle)
        self.stream.alloc(64 * KIB, timeout=60)
        with self.assertRaises(dmp.Error) as caught:
            frame.sync_from_device()
        self.assertEqual(caught.exception.errno, errno.ESTALE)

    def test_a_file_is_one_read_only_block_for_all(self):
        with open("/bin/sh", "rb") as file, dmp.Pool() as other:
            model = self.stream.load(file, 1, 3)
            self.assertEqual(bytes(model.view()), b"ELF")
            self.assertTrue(model.view().readonly)
            self.assertEqual(other.stream().load(file, 1, 3).dev, model.dev)
            dmabuf = other.export_file(file, 1, 3)
            with mmap.mmap(dmabuf, 3, prot=mmap.PROT_READ) as mapping:
                self.assertEqual(mapping[:], b"ELF")
            os.close(dmabuf)
            self.assertRaises(dmp.InvalidError, self.stream.load, file, 1 << 40)

    def test_a_waiter_is_pressure(self):
        size = self.pool.info().largest_segment // 4 * 3
        model = self.stream.alloc(size)
        self.assertEqual(self.pool.pressure(), 0)
        with dmp.Pool() as other:
            waiter = threading.Thread(target=other.stream().alloc, args=[size],
                                      kwargs={"timeout": 60})
            waiter.start()
            self.assertEqual(select.select([], [], [self.pool], 60)[2], [self.pool])
            self.assertGreater(self.pool.pressure(), 0)
            model.free()
            waiter.join()


class Garbage(Case):
    def setUp(self):
        super().setUp()
        gc.disable()
        self.addCleanup(gc.enable)

    def tearDown(self):
        gc.collect()
        super().tearDown()

    def litter(self, size):
        cycle = [self.stream.alloc(size).numpy()]
        cycle.append(cycle)

    def collections(self):
        return gc.get_stats()[2]["collections"]

    def test_garbage_is_collected_before_the_region_is_full(self):
        for _ in range(5):
            self.litter(self.pool.info().size // 2 + MIB)

    def test_every_request_collects_before_it_fails_or_waits(self):
        stream = self.stream
        stream.set_setting(dmp.Setting.LIMIT, MIB)
        for request in (lambda: stream.alloc(MIB), lambda: stream.alloc(MIB, timeout=None),
                        lambda: stream.alloc_batch([MIB]), lambda: stream.alloc_windowed(KIB, 600),
                        lambda: stream.free_pointer(stream.malloc(MIB)),
                        lambda: stream.alloc_expandable(0, MIB).resize(MIB),
                        lambda: stream.alloc_arena(MIB).take(8)):
            self.litter(MIB)
            request()

    def test_a_refusal_collects_once_and_not_now_never(self):
        before = self.collections()
        self.assertRaises(dmp.FullError, self.stream.alloc, 1 << 40, timeout=None)
        self.assertEqual(self.collections(), before + 1)
        self.stream.fix(MIB)
        with self.stream.alloc(MIB):
            self.stream.submit()
        self.assertRaises(dmp.NotNowError, self.stream.alloc, MIB, timeout=0.01)
        self.assertEqual(self.collections(), before + 1)


class Meddling(Case):
    """Python code that runs in the middle of a call."""

    def in_next_collection(self, action):
        gc.disable()
        self.addCleanup(gc.enable)
        cycle = type("Cycle", (), {"__del__": lambda _: action()})()
        cycle.itself = cycle

    def test_an_argument_frees_its_block(self):
        class Eight:
            def __index__(self):
                block.free()
                return 8

        for name, options in (("view", {"offset": Eight()}), ("view", {"length": Eight()}),
                              ("numpy", {"shape": [Eight()]}), ("numpy", {"offset": Eight()}),
                              ("sync_to_device", {"offset": Eight()}),
                              ("resize", {"size": Eight()})):
            block = self.stream.alloc(100)
            self.assertRaises(dmp.ClosedError, getattr(block, name), **options)
        self.assertEqual(self.live(), 0)

    def test_a_block_that_is_being_collected_is_not_found(self):
        block = self.stream.alloc(8)
        cpu, found = block.cpu, []
        weakref.finalize(block, lambda: (found.append(self.pool.lookup(cpu)[0]), self.pool.close()))
        del block
        self.assertEqual(found, [None])

    def test_a_finalizer_closes_the_pool_under_an_allocation(self):
        self.stream.set_setting(dmp.Setting.LIMIT, MIB)
        held = self.stream.alloc(MIB)
        self.in_next_collection(self.pool.close)
        self.assertEqual((self.stream.alloc(MIB).closed, held.closed), (True, True))

    def test_a_finalizer_cannot_turn_growing_into_shrinking(self):
        self.stream.set_setting(dmp.Setting.LIMIT, MIB)
        block, other = self.stream.alloc_expandable(0, MIB, granule=4 * KIB), self.stream.alloc(MIB)

        def meddle():
            other.free()
            with contextlib.suppress(dmp.BusyError):
                block.resize(MIB)
                views.append(block.view())

        views = []
        self.in_next_collection(meddle)
        block.resize(4 * KIB)
        self.assertEqual((len(views), block.size, other.closed), (0, 4 * KIB, True))

    def test_a_failed_shrink_keeps_the_size(self):
        block = self.stream.alloc(4 * KIB, exportable=True)
        self.addCleanup(os.close, block.export())
        self.assertRaises(dmp.BusyError, block.resize, 8)
        self.assertEqual(len(block.view()), 4 * KIB)

    def test_a_consumer_that_keeps_no_buffer_keeps_the_block(self):
        with self.stream.alloc(8) as block:
            self.assertRaises(TypeError, memoryview, block)
            array = np.ndarray(8, "uint8", block.view())
        self.assertEqual((array.size, self.live()), (8, 1))

    def test_objects_that_were_never_opened_refuse_everything(self):
        self.assertRaises(dmp.InvalidError, self.pool.__init__)
        self.assertRaises(TypeError, object.__new__, dmp.Part)
        for kind in (dmp.Pool, dmp.Stream, dmp.Block, dmp.Arena):
            thing = kind.__new__(kind)
            self.assertRaises(dmp.ClosedError, thing.__enter__)
            for name in dir(kind):
                for arguments in ((), (8,), (8, 8), (self.stream,)) * (not name.startswith("__")):
                    with contextlib.suppress(dmp.Error, TypeError, ValueError, AttributeError):
                        getattr(thing, name)(*arguments)
        self.assertEqual(self.live(), 0)

    def test_alloc_takes_only_its_own_keywords(self):
        self.assertEqual(self.stream.alloc(**{"".join("size"): 8}).size, 8)
        for sizes, options in (((), {}), ((8, 8), {}), ((8,), {"size": 8}), ((8,), {"mapped": 1})):
            self.assertRaises(TypeError, self.stream.alloc, *sizes, **options)

    def test_threads_do_anything_and_no_view_loses_its_bytes(self):
        seed = int(os.environ.get("DMP_SEED") or random.randrange(1 << 32))
        print(f"# DMP_SEED={seed}")
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        streams, shared, problems, checked = [self.stream], [None] * 3, [], []

        def work(mark):
            rng, views = random.Random(seed + mark), []

            def keep(memory):
                views.append(view := memory.view(mark, 1))
                view[0] = mark

            def make(stream):
                shared[rng.randrange(3)] = rng.choice((
                    lambda: stream.alloc(4 * KIB, zero=True, session=rng.randrange(2)),
                    lambda: stream.alloc_expandable(4 * KIB, MIB, zero=True, granule=4 * KIB),
                    lambda: stream.alloc_arena(4 * KIB), lambda: rng.choice(shared).ref()))()

            steps = [lambda _: make(streams[0])] * 4 + [keep, lambda it: keep(it.take(8))] * 2 + [
                lambda it: it.free(), lambda it: it.promote(), lambda it: it.release(),
                lambda it: it.resize(rng.choice((0, 8, 9000)), zero=True),
                lambda it: self.pool.lookup(it.cpu or 0), lambda _: self.pool.free_session(1),
                lambda _: (streams.append(self.pool.stream()), streams.pop(0).close())]
            try:
                for _ in range(1000):
                    with contextlib.suppress(dmp.Error, AttributeError):
                        rng.choice(steps)(rng.choice(shared))
                    if len(views) > 2:
                        checked.append(views.pop(0)[0] == mark)
            except Exception as problem:
                problems.append(problem)

        threads = [threading.Thread(target=work, args=(mark,)) for mark in (1, 2, 3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual((problems, set(checked)), ([], {True}))


tap.main()
