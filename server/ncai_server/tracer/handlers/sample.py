from ncai_protocol.errors import Code, RpcError
from ncai_server import arch
from ncai_server.tracer import frames
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads

_MOST_IN_A_REPLY = 50_000


@reads("stack.unwindSample")
def unwind_sample(request: Query) -> Result:
    # Few sessions are ever given a sample.
    from ncai_server.stacks.sampled import SampledStack
    from ncai_server.unwind.samples import Sample

    params, survey = request.params, request.subject.survey()
    cpu = survey.view.machine
    if "arch" in params and (given := arch.find(params["arch"]).name) != cpu.arch.name:
        raise RpcError(
            Code.ILLEGAL_ARGUMENT,
            f"the sample is from {given}, but this session's modules are for {cpu.arch.name}",
        )
    registers = cpu.arch.from_perf(params["mask"], params["registers"])
    stack = SampledStack(survey, Sample(cpu, registers, params["stack"]))
    result = frames.page(stack, 0, _MOST_IN_A_REPLY)
    result.pop("next", None)
    return result
