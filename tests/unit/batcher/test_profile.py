from baton.batcher.profile import StepProfile
from baton.protocol.messages import Chunk, Step, StepResult


def test_a_steps_time_is_shared_out_between_kernels_python_and_the_bus():
    profile, reports = StepProfile(), []
    chunk = Chunk(slot=0, position=0, tokens=(1, 2, 3), pages=(0,), wanted=1)
    for number in range(4):
        assert profile.sent(Step(number=number, chunks=(chunk,)), number).kernels == {}
        result = StepResult(number=number, outcomes=(), busy=(0.15, 0.05), kernels={"products": 0.125})
        reports.append(profile.returned(result, number + 0.25))
    means = {"step_ms": 250, "products_ms": 125, "python_ms": 75, "bus_ms": 50}
    assert reports == [[], [], [], [{"steps": 4, "rows": 3, **means}]]
