# RUN: %python %s %t
"""An embedding's gradient crosses between shards as rows, where that is less than its table."""

from datasets import run_cases
from embedding_nets import assert_alike, step_of, train, write_model


def sends_rows(flags):
    step = step_of(flags)
    pads = sum("PadRows(" in line for line in step)
    sends_table = any(
        " table_grad" in line and ("Allreduce(" in line or "ReduceScatter(" in line) for line in map(" {}".format, step)
    )
    assert (pads, sends_table) in ((2, False), (0, True)), step
    return pads == 2


def test_rows_and_indices_are_weighed_against_the_table():
    """60 rows of 28 bytes and their indices of 8 are 2,160 bytes."""
    write_model(77, tied=False)
    assert not sends_rows("--shards=2")
    write_model(78, tied=False)
    assert sends_rows("--shards=2")
    for flags in "--shards=2 --accumulate=2", "--shards=2 --shard-optimizer", "--shards=2 -O0", "--devices=2":
        assert not sends_rows(flags), flags


def test_a_tied_table_crosses_whole():
    write_model(400)
    assert not sends_rows("--shards=2")


def test_the_result_is_one_device_s_and_repeats():
    write_model(400, tied=False)
    for solver, topology in [
        ("", "--devices=2 --shards=2"),
        ("--accumulate=2 --clip-gradients=0.1", "--shards=3"),
        ("--optimizer=adamw", "--shards=2 --shard-weights"),
    ]:
        assert sends_rows(f"{solver} {topology}")
        found = train(f"{solver} {topology}")
        assert_alike(found, train(solver))
    assert found["table"].tobytes() == train(f"{solver} {topology}")["table"].tobytes()


run_cases(globals())
