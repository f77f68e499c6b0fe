import asyncio
import unittest
from unittest.mock import Mock

from toolgate._relay import Kind, Outbox
from toolgate._streams import Stream


def sent(*runs):
    outbox = Outbox()
    for kind, message, count in runs:
        for _ in range(count):
            outbox.put(kind, message)
    outbox.close(discard=False)
    return b"".join(iter(outbox.take, None))


class Order(unittest.TestCase):
    def test_a_flood_of_small_results_does_not_starve_a_large_one(self):
        order = sent((Kind.LARGE, b"L", 2), (Kind.MESSAGE, b"s", 130))
        self.assertEqual(order, (b"s" * 64 + b"L") * 2 + b"ss")

    def test_a_large_result_does_not_pass_the_logs_before_it(self):
        order = sent((Kind.REPORT, b"r", 100), (Kind.LARGE, b"L", 1), (Kind.MESSAGE, b"s", 1))
        self.assertEqual(order, b"r" * 100 + b"Ls")

    def test_reports_are_dropped_only_behind_small_messages(self):
        order = sent((Kind.LARGE, b"L", 2048), (Kind.REPORT, b"r", 20_000))
        self.assertEqual((order.count(b"L"), order.count(b"r")), (2048, 16_321))

    def test_a_pipe_that_is_full_of_results_takes_reports_up_to_a_bound(self):
        pipe = Mock(**{"is_closing.return_value": False})
        pipe.transport.get_write_buffer_size.return_value = 128 << 20
        stream = Stream(0, pipe, print, Mock(asyncio.Future, **{"done.return_value": False}))
        for _ in range(20):
            stream.send(Kind.REPORT, bytes(1 << 20))
        self.assertEqual(pipe.write.call_count, 15)
