from retape import client
from retape.matching.report import ABSENT, Difference, Divergence, Reason, Report
from retape.store.events import Kind, Source


def test_the_clients_types_name_the_fields_that_a_report_has():
    divergence = Divergence(1, Kind.TOOL, "GET /", Source.LIVE, Reason.CHANGED, [Difference(("body",), 1, ABSENT)])
    report = Report("run", divergences=[divergence]).to_json()
    assert report.keys() == client.Report.__annotations__.keys()
    assert report["firstDivergence"].keys() == client.Divergence.__annotations__.keys()
    assert report["firstDivergence"]["differences"][0].keys() == client.Difference.__annotations__.keys()
