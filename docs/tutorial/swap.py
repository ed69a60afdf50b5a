"""Swaps the exported kernel into the embedder, and compares the outputs and the times."""

import copy
import statistics
import time
import warnings

import embedder
import fast_rotary
import torch


def median_ms(models, ids, repeats=50):
    """Of a whole call, as its caller waits for it. The models take turns."""
    times = [[] for _ in models]
    for _ in range(repeats):
        for model, own in zip(models, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            model(ids)
            torch.cuda.synchronize()
            own.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def swapped(model):
    model = copy.deepcopy(model)
    for block in model.blocks:
        block.attention.rotary = fast_rotary.ModelNew.from_module(block.attention.rotary)
    return model


def difference(got, expected):
    return ((got.double() - expected.double()).norm() / expected.double().norm()).item()


@torch.no_grad()
def main():
    warnings.simplefilter("error", fast_rotary.FallbackWarning)  # the kernel must really run
    torch.manual_seed(0)
    with torch.device("cuda"):
        before, (ids,) = embedder.Model(), embedder.get_inputs()
    after = swapped(before)

    calls = []
    rotary = before.blocks[0].attention.rotary
    with rotary.register_forward_hook(lambda _, inputs, outputs: calls.append((inputs, outputs))):
        expected = before(ids)
    [(inputs, outputs)] = calls
    for name, got, own in zip(
        "qk", after.blocks[0].attention.rotary(*inputs), outputs, strict=True
    ):
        torch.testing.assert_close(got, own)
        print(f"block, {name}: {(got == own).double().mean():.4%} of the values are identical")

    # Six layers spread a last bit far, so the measure is how far bfloat16 is from float32.
    exact = copy.deepcopy(before).float()(ids)
    change, rounding = difference(after(ids), expected), difference(expected, exact)
    print(f"embeddings: {change:.1e} from the original, which is {rounding:.1e} from float32")
    assert change < rounding

    slow, fast = median_ms([before, after], ids)
    print(f"{torch.cuda.get_device_name()}: {slow:.2f} ms before, {fast:.2f} ms after")
    print(f"{slow / fast:.2f} times as fast, end to end")


if __name__ == "__main__":
    main()
