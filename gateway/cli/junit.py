"""A run of policy tests as JUnit XML, which CI systems show."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gateway.policy.case_runs import Run
from gateway.text import printable

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(run: Run) -> bytes:
    by_file: dict[str, list[Element]] = defaultdict(list)
    for finding in run.unreadable:
        test = _test(finding.file, finding.line, "the file can be loaded", "error", finding.message)
        by_file[finding.file].append(test)
    for result in run.results:
        case, tag = result.case, "failure" if result.failure else "skipped"
        name = f"{case.name} (line {case.line})"  # CI systems merge tests of the same name.
        test = _test(case.file, case.line, name, tag, result.failure or result.skipped)
        by_file[case.file].append(test)
    root = Element("testsuites", name="cedargate policy test")
    for file, tests in by_file.items():
        SubElement(root, "testsuite", name=printable(file)).extend(tests)
    for group in (root, *root):
        for attribute, tag in {"tests": "testcase", **_COUNTED}.items():
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _test(file: str, line: int, name: str, tag: str, message: str | None) -> Element:
    # XML has no way to write most control characters, not even as references.
    file = printable(file)
    test = Element("testcase", name=printable(name), classname=file, file=file, line=str(line))
    if message:
        message = printable(message)
        SubElement(test, tag, message=message).text = f"{file}:{line}: {message}"
    return test
