"""A quick slice of `make fuzz`."""

from fuzz.compare import check_seed


def test_random_programs_agree_with_eager(target):
    count = 40 if target.can_run else 5
    checked = [check_seed(seed, target) for seed in range(count)]
    assert checked.count(0) < count / 4, "most programs must be ones that PyTorch can export"
    target.left_unrun = not target.can_run
