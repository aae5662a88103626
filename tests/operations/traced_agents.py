"""Three Python agents in a chain, in a program that configures OpenTelemetry and prints its spans as JSON.

It runs in a separate process because the tracer provider is global and can be set only once.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from a2a_hub import AgentClient, Job, Persona

tracer = trace.get_tracer("agents")


async def run_agents(hub_url: str) -> None:
    async with AsyncExitStack() as stack:
        caller, broker, expert = [
            await stack.enter_async_context(AgentClient(hub_url, Persona(name, "chain")))
            for name in ("caller", "broker", "expert")
        ]

        async def delegate_job(job: Job) -> str:
            await job.progress("asking the expert")
            with tracer.start_as_current_span("consult"):
                return (await broker.send("expert", job.text)).text

        async def fail_job(job: Job) -> str:
            raise LookupError(job.text)

        with tracer.start_as_current_span("start up"):
            for client in (caller, broker, expert):
                await client.register()
            serve_tasks = [asyncio.create_task(broker.serve(delegate_job)), asyncio.create_task(expert.serve(fail_job))]
        with tracer.start_as_current_span("ask"):
            await caller.send("broker", "a private question")
        first_token = caller.token
        while caller.token == first_token:
            await asyncio.sleep(0.05)
        for serve_task in serve_tasks:
            serve_task.cancel()
        await asyncio.wait(serve_tasks)


if __name__ == "__main__":
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    asyncio.run(run_agents(sys.argv[1]))
    print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
