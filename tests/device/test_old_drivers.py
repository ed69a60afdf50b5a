"""Drivers 535 and 550, which are for CUDA 12.2 and 12.4."""

from unittest import mock

import pytest
import torch

from kerneltui.device import cuda as gpus
from kerneltui.device import driver
from kerneltui.judge import device_worker
from kerneltui.judge.messages import Outcome
from kerneltui.records.measurement import Measurement


@pytest.mark.parametrize(("version", "has_them"), [(12020, False), (12040, False), (12050, True)])
def test_context_events_are_used_only_where_the_driver_has_them(monkeypatch, version, has_them):
    steps = mock.MagicMock()
    steps.start.elapsed_time.return_value = 2.0
    monkeypatch.setattr(driver.cuda, "cuDriverGetVersion", lambda: (0, version))
    monkeypatch.setattr(driver, "has_context_events", driver.has_context_events.__wrapped__)
    monkeypatch.setattr(driver, "hold_all_streams_until", steps.hold)
    monkeypatch.setattr(driver, "record_after_all_streams", steps.join)
    monkeypatch.setattr(torch.cuda, "synchronize", steps.wait)
    monkeypatch.setattr(torch.cuda, "_sleep", steps.sleep)
    card = object.__new__(gpus.Gpu)
    card._events, card._speck = [steps.start, steps.end, mock.Mock()], mock.Mock()
    card._cache_filler = steps.cache

    assert card.time(steps.work, all_streams=True) == (2000, steps.work.return_value)
    order = " ".join(name for name, *_ in steps.mock_calls if "__" not in name)
    if has_them:
        assert "sleep start.record hold work join end.record" in order
    else:
        assert "cache.zero_ wait start.record work wait end.record" in order
    timed = Outcome(Measurement.model_construct(timing=mock.Mock()))
    assert bool(device_worker._with_clock_warning(timed).measurement.warnings) is not has_them


@pytest.mark.gpu
def test_a_side_stream_is_counted_without_context_events(monkeypatch):
    card = gpus.Gpu(0)

    def spin_aside():
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000)  # less than the usual clock's head start

    with card.exclusive():
        side = torch.cuda.Stream()
        in_line = min(card.time(lambda: torch.cuda._sleep(1_000_000))[0] for _ in range(5))
        monkeypatch.setattr(driver, "has_context_events", lambda: False)
        aside = min(card.time(spin_aside, all_streams=True)[0] for _ in range(5))
    assert aside > 0.8 * in_line


@pytest.mark.gpu
def test_the_driver_opens_and_releases_the_context_that_torch_uses():
    card = gpus.Gpu(0)
    with card.exclusive():
        ones = torch.ones(4, device=card.torch_device)
        assert driver.retain_context(0)
        driver.release_context(0)
        assert ones.sum().item() == 4
