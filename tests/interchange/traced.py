"""Usage: traced.py FAMILY OUT SCRIPT [ARGUMENT...]

Runs a Python script under real instrumentations. Spans and log records go to OUT as OTLP JSON lines.
"""

import importlib
import runpy
import sys

from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.json.file._log_exporter import FileLogExporter
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

FAMILIES = {
    "official": [
        "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
        "opentelemetry.instrumentation.genai.anthropic:AnthropicInstrumentor",
        "opentelemetry.instrumentation.genai.bedrock:BedrockInstrumentor",
        "opentelemetry.instrumentation.google_genai:GoogleGenAiSdkInstrumentor",
    ],
    "openai-v2": ["opentelemetry.instrumentation.openai_v2:OpenAIInstrumentor"],
    "openllmetry": [
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
        "opentelemetry.instrumentation.anthropic:AnthropicInstrumentor",
    ],
    "openinference": ["openinference.instrumentation.openai:OpenAIInstrumentor"],
}
SDKS = {"anthropic": "anthropic", "bedrock": "bedrock", "google_genai": "gemini"}
"""These are slow to load, so each is instrumented only if the script's arguments have its word."""

family, out, *sys.argv = sys.argv[1:]
with open(out, "w", encoding="utf-8") as file:
    trace.set_tracer_provider(tracers := TracerProvider())
    tracers.add_span_processor(SimpleSpanProcessor(FileSpanExporter(stream=file)))
    _logs.set_logger_provider(loggers := LoggerProvider())
    loggers.add_log_record_processor(SimpleLogRecordProcessor(FileLogExporter(stream=file)))
    for name in FAMILIES[family]:
        module, _, instrumentor = name.partition(":")
        if "openai" in module or SDKS[module.rpartition(".")[2]] in " ".join(sys.argv):
            getattr(importlib.import_module(module), instrumentor)().instrument()
    runpy.run_path(sys.argv[0], run_name="__main__")
    tracers.shutdown()
    loggers.shutdown()
