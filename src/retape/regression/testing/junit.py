"""A test report as JUnit XML, which CI systems display."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from retape.regression.testing.report import Report
from retape.terminal import printable

_NOT_XML = re.compile("[\ufffe\uffff]")


def junit(report: Report) -> str:
    cases = report["cases"]
    errors = sum(case["status"] == "error" for case in cases)
    counts = {"tests": len(cases), "failures": report["failed"] - errors, "errors": errors, "time": report["duration"]}
    totals = {name: str(value) for name, value in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="retape", skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="liveCalls", value=str(report["liveCalls"]))
    for case in cases:
        name = _text(case["name"])
        classname = ".".join(["retape", *name.split("/")[:-1]])
        element = ElementTree.SubElement(suite, "testcase", name=name, classname=classname, time=str(case["duration"]))
        if not case["passed"]:
            tag = "error" if case["status"] == "error" else "failure"
            failure = ElementTree.SubElement(element, tag, message=_text(case["cause"] or ""), type=case["status"])
            failure.text = _text("\n".join(case["failures"]))
        for tag, lines in (("system-out", [*case["notes"], case["stdout"]]), ("system-err", [case["stderr"]])):
            if any(lines):
                ElementTree.SubElement(element, tag).text = _text("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _text(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return _NOT_XML.sub("\ufffd", printable(text))
