"""mitmproxy's flow files."""

from __future__ import annotations

from retape.interchange.capture import ImportedCall, ImportedRun, as_recorded, ending_of, protocol_of, seconds
from retape.interchange.source import Malformed, SourceFile
from retape.proxy.flows import Flow, read_flows
from retape.terminal import plural


def read_flow_file(source: SourceFile) -> ImportedRun:
    try:
        flows = read_flows(source.data)
    except ValueError as error:
        raise Malformed(str(error)) from None
    calls = [as_recorded(_call(flow, f"flow {number}"), source) for number, flow in enumerate(flows, 1) if flow]
    capture = ImportedRun.timed("mitmproxy", calls)
    if others := len(flows) - len(calls):
        capture.warnings.append(f"left out {plural(others, 'flow')} of TCP, UDP, DNS or a bare CONNECT.")
    return capture


def _call(flow: Flow, place: str) -> ImportedCall:
    call = ImportedCall(flow.request, flow.response, seconds(flow.start, place), seconds(flow.end, place))
    call.protocol = protocol_of(flow.version)
    call.messages = [message._replace(at=seconds(message.at, place)) for message in flow.messages]
    if flow.response is not None:
        flow.response.at = seconds(flow.response.at, place)
        if not 100 <= flow.response.status <= 999:
            raise Malformed(f"{place} has a status that is not HTTP's")
    if flow.error or flow.response is None:
        call.ending, call.detail = ending_of(str(flow.error)), str(flow.error)
    if not flow.has_bodies or (flow.error and flow.response and not flow.response.body.size):
        call.lacks = "body"
    return call
