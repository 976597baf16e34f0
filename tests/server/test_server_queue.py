import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx2
import pytest
from server_kit import (
    PATIENCE,
    assert_answers,
    assert_refused,
    client_of,
    encoded,
    half_sent,
    held,
    photo_in,
    wait_until,
)

from det_lynx.server.batching import MAX_BATCH, Batcher
from det_lynx.server.serving import serving


@pytest.fixture
def submitted(monkeypatch):
    """The future of each job that a server queues."""
    futures, submit = [], Batcher.submit

    def recording(*arguments):
        futures.append(future := submit(*arguments))
        return future

    monkeypatch.setattr(Batcher, "submit", recording)
    return futures


def test_batches_hold_equal_options_and_a_failure_stays_alone():
    batches, started, released = [], Event(), Event()

    def divide(items, dividend):
        batches.append(items)
        started.set()
        released.wait(PATIENCE)
        return (dividend / item for item in items)

    batcher = Batcher(divide)
    batcher.submit(1, 1)
    started.wait(PATIENCE)
    futures = [
        batcher.submit(*job) for job in [(2, 8), (1, 9), (5, 8), (0, 8), (4, 8), *[(1, 9)] * MAX_BATCH]
    ]
    futures.pop(2).cancel()
    released.set()
    batcher.close()
    assert batches == [[1], [2, 0, 4], [0], [4], [1] * MAX_BATCH, [1]]
    assert isinstance(futures.pop(2).exception(), ZeroDivisionError)
    assert [future.result() for future in futures] == [4, 9, 2, *[9] * MAX_BATCH]


def test_waiting_requests_run_together_and_each_gets_its_own_answer(model, squares, submitted):
    photos = [photo_in(squares, number) for number in range(5)]
    expected = model.predict(photos, threshold=0)
    with client_of(model, queue=6) as client, ThreadPoolExecutor(6) as pool:
        submitted.clear()
        with held(model) as calls:
            answers = [pool.submit(client.post, "/v1/detect?threshold=0", content=photos[0])]
            wait_until(lambda: calls)
            answers += [
                pool.submit(client.post, "/v1/detect?threshold=0", content=one)
                for one in [*photos[1:], photos[0][:999]]
            ]
            wait_until(lambda: len(submitted) == 6)
            with half_sent(client, 10) as late:  # refused before its body is sent
                refusal = late.recv(999)
            assert b" 429 " in refusal
            assert b"retry-after: 1" in refusal
            assert client.get("/health").is_success
        assert_refused(answers.pop().result(), 422, "cut short")
        for answer, result in zip(answers, expected, strict=True):
            assert_answers(answer.result(), result)
        assert list(map(len, calls)) == [1, 5]
        assert client.post("/v1/detect", content=photos[0]).is_success


def test_the_image_of_a_client_that_left_is_not_run(model, squares, submitted):
    photo = photo_in(squares)
    with client_of(model) as client, ThreadPoolExecutor(1) as pool:
        submitted.clear()
        with held(model) as calls:
            first = pool.submit(client.post, "/v1/detect", content=photo)
            wait_until(lambda: calls)
            with half_sent(client, len(photo), photo):
                wait_until(lambda: len(submitted) == 2)
            wait_until(submitted[1].cancelled)
        assert first.result().is_success
    assert len(calls) == 1


def test_limits_refuse_before_the_work_and_give_the_place_back(model):
    with client_of(model, queue=1, pixels=10_000, body_bytes=5000, upload_seconds=0.2) as client:
        with half_sent(client, 5001) as connection:
            assert b" 413 " in connection.recv(999)
        with half_sent(client, 10) as connection:
            assert b" 408 " in connection.recv(999)
        assert_refused(client.post("/v1/detect", content=iter([bytes(5001)])), 413, "0.005 MB")
        header_alone = encoded((101, 100))[:50]
        assert_refused(client.post("/v1/detect", content=header_alone), 413, "101 × 100")
        assert client.post("/v1/detect", content=encoded((100, 100))).is_success


def test_probes_while_the_model_loads(model, squares):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = serving(model, host="127.0.0.1", port=port)
    with (
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            with held(model) as calls:
                loading = pool.submit(server.__enter__)
                wait_until(lambda: calls)
                assert client.get("/health").is_success
                assert_refused(client.get("/ready"), 503, "loading")
                assert_refused(client.post("/v1/detect", content=photo_in(squares)), 503, "loading")
            loading.result()
            assert client.get("/ready").is_success
        finally:
            loading.result()
            server.__exit__(None, None, None)
