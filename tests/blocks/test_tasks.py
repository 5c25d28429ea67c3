import gc
import operator

from gum_dask.blocks import compute, literal, persist, task


def test_lists_and_single_arguments_keep_their_places():
    call = task(lambda *given: given, literal(1), [literal(2), 3], [], (literal(4),), [[literal(5)]])
    assert compute(call) == (1, [2, 3], [], (4,), [[5]])


def test_a_task_holds_on_to_the_kept_results_in_its_list(on_cluster):
    with on_cluster() as client:
        total = task(sum, [persist(task(operator.neg, number)) for number in range(3)])
        gc.collect()
        client.submit(int).result()  # any release has reached the scheduler by now
        assert compute(total) == -3


def test_the_inputs_of_a_kept_result_may_be_dropped_at_once(on_cluster):
    with on_cluster():
        kept = persist(literal(0))
        for _ in range(15):
            kept = persist(task(operator.add, kept, 1))
        assert compute(kept) == 15
